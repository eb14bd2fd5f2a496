"""The names of one function at one place in the kernel: its registers, parameters, labels and variables."""

from __future__ import annotations

import struct
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from yarpgpu.ptx import syntax
from yarpgpu.ptx.depots import split_depot
from yarpgpu.ptx.operands import ungroup
from yarpgpu.ptx.syntax import TYPE_BITS
from yarpgpu_cpu import addresses
from yarpgpu_cpu.graph import Atom, BasicBlock, Const, Var, const
from yarpgpu_cpu.instructions import Unsupported
from yarpgpu_cpu.translate.assembler import Assembler
from yarpgpu_cpu.translate.special import special_register

_FLOAT_CODES = {32: "<f", 64: "<d"}


def literal(operand: syntax.Integer | syntax.Float, type_: str) -> Const:
    """A literal as the bits of a PTX type."""
    bits = TYPE_BITS[type_]
    if isinstance(operand, syntax.Integer):
        if type_ not in ("f32", "f64"):
            return const(bits, operand.value != 0 if type_ == "pred" else operand.value)
        number = float(operand.value)
    elif bits == operand.width or bits not in _FLOAT_CODES:
        return const(bits, operand.bits)
    else:
        data = operand.bits.to_bytes(operand.width // 8, "little")
        (number,) = struct.unpack(_FLOAT_CODES[operand.width], data)
    try:
        packed = struct.pack(_FLOAT_CODES[bits], number)
    except OverflowError:
        packed = struct.pack(_FLOAT_CODES[bits], number * float("inf"))
    return Const(bits, int.from_bytes(packed, "little"))


def element_layout(instruction: syntax.Instruction) -> tuple[str, int]:
    """The type and number of the elements that a memory instruction moves."""
    types = [modifier for modifier in instruction.modifiers if modifier in TYPE_BITS]
    if len(types) != 1 or not 8 <= TYPE_BITS[types[0]] <= 64:
        raise Unsupported("it needs one element type of 8 to 64 bits")
    counts = [int(modifier[1]) for modifier in instruction.modifiers if modifier in ("v2", "v4", "v8")]
    return types[0], counts[0] if counts else 1


class Pieces:
    """A `.param` variable of a call, held in registers.

    It is cut wherever its function's accesses start or end, so a field that both sides of a call access
    alike is a plain move, and analyses see through it.
    """

    def __init__(self, size: int, cuts: set[int]) -> None:
        edges = sorted({cut for cut in (*cuts, *range(0, size, 8), size) if 0 <= cut <= size})
        self.size = size
        self.registers = {start: Var(8 * (end - start), "param") for start, end in pairwise(edges)}
        self._starts = edges[:-1]

    def _overlapping(self, offset: int, size: int) -> list[tuple[int, Var]]:
        first, end = max(0, bisect_right(self._starts, offset) - 1), bisect_left(self._starts, offset + size)
        return [(start, self.registers[start]) for start in self._starts[first:end]]

    def read(self, code: Assembler, offset: int, size: int) -> Atom:
        fields = []
        for start, register in self._overlapping(offset, size):
            low, high = max(start, offset), min(start + register.bits // 8, offset + size)
            if low < high:
                fields.append((code.field(register, 8 * (low - start), 8 * (high - low)), 8 * (low - offset)))
        return code.pack(8 * size, fields)

    def write(self, code: Assembler, offset: int, value: Atom) -> None:
        for start, register in self._overlapping(offset, value.bits // 8):
            if offset <= start < offset + value.bits // 8:
                code.move(register, code.field(value, 8 * (start - offset), register.bits))

    def copy(self, code: Assembler, source: Pieces) -> None:
        for start, register in self.registers.items():
            code.move(register, source.read(code, start, register.bits // 8))


class CallFrame:
    """`stack` is the stack pointer if the function is recursive: its local variables then live there."""

    def __init__(self, code: Assembler, function: syntax.Function, stack: Var | None = None) -> None:
        self.code = code
        self.function = function = function if stack else _with_own_arrays(code, function)
        self.stack = stack
        self.labels: dict[str, BasicBlock] = defaultdict(BasicBlock)
        self.registers: dict[str, Var] = {}
        self.guard: Atom | None = None
        """While set, `write` changes registers only where this holds."""
        self.carry = self.registers["carry flag"] = Var(1, "carry")

        passed = passed_variables(function, code.module)
        self.variables = {variable.name: variable for variable in passed} | function.variables
        self.kernel_parameters: dict[str, int] = {}
        if function.is_kernel:
            names = (parameter.name for parameter in function.parameters)
            self.kernel_parameters = dict(zip(names, syntax.lay_out(function.parameters), strict=True))

        cuts, named = _scan_operands(code, function, self.variables)
        self.pieces = {
            name: Pieces(variable.size, cuts[name])
            for name, variable in self.variables.items()
            if variable.space == "param"
        }
        self.spilled = [v for v in passed if v.space == "param" and v.name in named]
        """Parameters whose address is taken, which therefore need a copy in local memory."""
        in_memory = (*self.spilled, *(v for v in self.variables.values() if v.space == "local"))
        offsets = syntax.lay_out(in_memory)
        self._stack_offsets = {v.name: offset for v, offset in zip(in_memory, offsets, strict=True)}
        self.stack_bytes = -(-(offsets[-1] + in_memory[-1].size) // 16) * 16 if in_memory else 0

    def register(self, register: syntax.Register) -> Var:
        if register.name not in self.registers:
            if register.type not in TYPE_BITS:
                raise Unsupported(f"{register.name} is a .{register.type}")
            self.registers[register.name] = Var(TYPE_BITS[register.type], register.name)
        return self.registers[register.name]

    def own_registers(self) -> list[Var]:
        return [*self.registers.values(), *(r for p in self.pieces.values() for r in p.registers.values())]

    def registers_of(self, passed: tuple[syntax.Variable, ...]) -> list[Var]:
        """The registers that hold these parameters or results."""
        pieces = (self.pieces[v.name] for v in passed if v.name in self.pieces)
        whole = (self.registers[v.name] for v in passed if v.name in self.registers)
        return [*(register for p in pieces for register in p.registers.values()), *whole]

    def read(self, operand: syntax.Operand, type_: str) -> Atom:
        bits, code = TYPE_BITS[type_], self.code
        match operand:
            case syntax.Register():
                return code.resize(self.register(operand), bits)
            case syntax.Integer() | syntax.Float():
                return literal(operand, type_)
            case syntax.Not() if type_ == "pred":
                return code.binary("xor", self.read(operand.operand, "pred"), 1)
            case syntax.Symbol():
                value = code.resize(self.symbol(operand.name), bits)
                return code.binary("add", value, operand.offset) if operand.offset else value
        raise Unsupported("an operand has a form that it does not take")

    def write(self, operand: syntax.Operand, value: Atom, type_: str = "b") -> None:
        """A register that is wider than the value is extended as `type_` says."""
        if isinstance(operand, syntax.Register):
            register = self.register(operand)
            self.assign(register, self.code.resize(value, register.bits, signed=type_[0] == "s"))
        elif operand != syntax.Symbol("_"):
            raise Unsupported("its destination is not a declared register")

    def write_all(self, operand: syntax.Operand, values: list[Var], types: tuple[str, ...]) -> None:
        """Results that have no destination, such as the second of `setp`, are dropped."""
        destinations = ungroup((operand,))
        if len(destinations) > len(values):
            raise Unsupported(f"it has {len(values)} results, not {len(destinations)}")
        for destination, value, type_ in zip(destinations, values, types, strict=False):
            self.write(destination, value, type_)

    def assign(self, register: Var, value: Atom) -> None:
        if self.guard is not None:
            value = self.code.value("select", register.bits, self.guard, value, register)
        self.code.move(register, value)

    def address(self, operand: syntax.Operand) -> Atom:
        """An address of 64 bits, or of 32 if its register is that narrow, as is usual for shared memory."""
        if not isinstance(operand, syntax.Address):
            raise Unsupported("it needs an address in brackets")
        narrow = isinstance(operand.base, syntax.Register) and self.register(operand.base).bits == 32
        base = self.read(operand.base, "u32" if narrow else "u64")
        return self.code.binary("add", base, operand.offset) if operand.offset else base

    def symbol(self, name: str) -> Atom:
        """The value of a special register, or the address of a variable or function."""
        code, module = self.code, self.code.module
        if name in self.kernel_parameters:
            start = code.value("window", 64, detail=code.parameters)
            return code.binary("add", start, self.kernel_parameters[name])
        if self.stack and name in self._stack_offsets:
            return code.binary("add", self.stack, self._stack_offsets[name])
        variable = self.variables.get(name) or module.variables.get(name)
        if variable is None:
            if name in module.functions:
                return Const(64, addresses.function_address(module.function_numbers[name]))
            if name.startswith(("%cluster", "%ncluster", "%is_explicit_cluster")):
                raise Unsupported("clusters need a GPU")
            return code.reserved() if name == "%reserved_smem_offset_1" else special_register(code, name)
        if variable.type not in TYPE_BITS or variable.space == "tex":
            raise Unsupported("texture and surface references need a GPU")
        if variable.space not in ("global", "const"):
            return code.storage(variable, self.function.name if name in self.variables else "")
        if variable.is_extern:
            raise Unsupported(f"{name} is defined in another file, and the cpu driver does not link")
        return code.value("variable", 64, detail=variable_key(self.function, name))


def _with_own_arrays(code: Assembler, function: syntax.Function) -> syntax.Function:
    """Give each local array a window, and so bounds, of its own, while half the local windows are free.

    An overrun still goes unseen if it ends in the array's padding, in a longer array of another scope at the
    same place, or in a later `volatile` or `-G` variable whose address is never taken. A recursive function's
    arrays and `alloca` blocks are bounded only by the thread's stack.
    """
    split = split_depot(function)
    sizes = [variable.size for variable in split.variables.values() if variable.space == "local"]
    few = len(code.kernel.windows) + len(sizes) <= addresses.WINDOW_COUNT // 4
    return split if few and sum(sizes) <= addresses.MAX_WINDOW_BYTES else function


def _scan_operands(
    code: Assembler, function: syntax.Function, variables: dict[str, syntax.Variable]
) -> tuple[dict[str, set[int]], set[str]]:
    """Where accesses cut each `.param` variable, and the symbols whose address is taken."""
    cuts: dict[str, set[int]] = defaultdict(set)
    named: set[str] = set()
    for instruction in function.instructions:
        code.origin = instruction
        for operand in instruction.operands:
            if isinstance(operand, syntax.Symbol):
                named.add(operand.name)
            elif isinstance(operand, syntax.Address) and isinstance(operand.base, syntax.Symbol):
                variable = variables.get(operand.base.name)
                if variable and variable.space == "param":
                    type_, count = element_layout(instruction)
                    size = TYPE_BITS[type_] // 8
                    cuts[variable.name].update(operand.offset + size * n for n in range(count + 1))
    return cuts, named


def passed_variables(function: syntax.Function, module: syntax.Module) -> list[syntax.Variable]:
    """The parameters and results of a function that is not a kernel."""
    passed = () if function.is_kernel else (*function.parameters, *function.results)
    return [_with_size(variable, module) for variable in passed]


def _with_size(parameter: syntax.Variable, module: syntax.Module) -> syntax.Variable:
    """The `...` of a variadic function is a byte array of no size. It gets room for any call's argument."""
    if parameter.count:
        return parameter
    sizes = (v.size for f in module.functions.values() for v in f.variables.values() if v.space == "param")
    size = max(sizes, default=0)
    return replace(parameter, count=size + -size % parameter.alignment)


def variable_key(function: syntax.Function, name: str) -> str:
    """A variable's name within the whole module. A function's own variables get its name as a prefix."""
    return f"{function.name}::{name}" if name in function.variables else name
