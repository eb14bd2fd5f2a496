"""Where a module's `__device__` and `__constant__` variables lie: those of each space share one buffer."""

from __future__ import annotations

from typing import NamedTuple

from yarpgpu.ptx.syntax import TYPE_BITS, Float, Integer, Module, Operand, Symbol, Variable, lay_out
from yarpgpu_opencl.translate.host import SPACES


class Placed(NamedTuple):
    space: str
    offset: int
    size: int
    initial: bytes
    """It may be shorter than `size`. The rest is zero."""


def place_variables(module: Module) -> dict[str, Placed]:
    placed = {}
    for space in SPACES:
        variables = tuple(each for each in module.variables.values() if each.space == space)
        for variable, offset in zip(variables, lay_out(variables), strict=True):
            placed[variable.name] = Placed(space, offset, variable.size, initial_bytes(module, variable))
    return placed


def function_address(module: Module, name: str) -> int:
    return 16 * (
        1 + module.function_numbers[name]
    )  # C++ marks a pointer to a virtual member by an odd value.


def initial_bytes(module: Module, variable: Variable) -> bytes:
    """Another variable's address is left as zero, and a kernel that could read it is refused."""
    size = TYPE_BITS.get(variable.type, 64) // 8
    values = (_value(module, each) or 0 for each in variable.initialiser)
    return b"".join((value % 256**size).to_bytes(size, "little") for value in values)


def holds_addresses(module: Module, variable: Variable) -> bool:
    return any(_value(module, each) is None for each in variable.initialiser)


def _value(module: Module, operand: Operand) -> int | None:
    if isinstance(operand, Symbol) and operand.name in module.functions:
        return function_address(module, operand.name)
    return (
        operand.value
        if isinstance(operand, Integer)
        else operand.bits
        if isinstance(operand, Float)
        else None
    )
