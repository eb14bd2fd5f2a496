"""Lists a module's parameters and variables, at load."""

from __future__ import annotations

from yarpgpu.driver import ProgramError
from yarpgpu.ptx import syntax
from yarpgpu_cpu import addresses
from yarpgpu_cpu.binary import Global, Manifest
from yarpgpu_cpu.runtime.grid import WORKSPACE
from yarpgpu_cpu.translate.frames import literal, variable_key


def parameter_layout(kernel: syntax.Function) -> list[int]:
    """The parameters' offsets, and then their end."""
    offsets = syntax.lay_out(kernel.parameters)
    return [*offsets, offsets[-1] + kernel.parameters[-1].size if offsets else 0]


def survey(module: syntax.Module) -> Manifest:
    parameters = {kernel.name: parameter_layout(kernel) for kernel in module.kernels}
    declared = dict(module.variables)
    for function in module.functions.values():
        declared |= {variable_key(function, name): variable for name, variable in function.variables.items()}
    defined = {
        name: variable
        for name, variable in declared.items()
        if variable.space in ("global", "const")
        and variable.type in syntax.TYPE_BITS
        and not variable.is_extern
    }
    workspace = Global(WORKSPACE, 8, False, b"", [])
    return Manifest(parameters, [*(_global(module, defined, name) for name in defined), workspace])


def _global(module: syntax.Module, defined: dict[str, syntax.Variable], name: str) -> Global:
    variable = defined[name]
    size, data, pointers = -(-syntax.TYPE_BITS[variable.type] // 8), bytearray(), []
    for item in variable.initialiser:
        symbol, byte = (item.symbol, item.index) if isinstance(item, syntax.ByteOf) else (item, 0)
        value = 0
        if isinstance(symbol, syntax.Integer | syntax.Float):
            value = literal(symbol, variable.type).value
        elif isinstance(symbol, syntax.Symbol) and symbol.name in module.functions:
            value = addresses.function_address(module.function_numbers[symbol.name]) >> 8 * byte
        elif isinstance(symbol, syntax.Symbol) and symbol.name in defined:
            pointers.append((len(data), symbol.name, symbol.offset, byte, size))
        else:
            raise ProgramError(
                f"{module.name}:{variable.line}: the initial value of {name} names something that this file "
                "does not define, and the cpu driver does not link."
            )
        data += (value % (1 << 8 * size)).to_bytes(size, "little")
    return Global(name, variable.size, variable.space == "const", bytes(data), pointers)
