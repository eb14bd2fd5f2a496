"""Where a module's `__device__` and `__constant__` variables lie: those of each space share one buffer."""

from __future__ import annotations

from typing import NamedTuple

from yarpgpu.ptx.syntax import TYPE_BITS, Float, Integer, Module, Variable, lay_out

SPACES = "const", "global"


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
            placed[variable.name] = Placed(space, offset, variable.size, initial_bytes(variable))
    return placed


def initial_bytes(variable: Variable) -> bytes:
    """An address is left as zero. No translated kernel follows a pointer that it reads from a variable."""
    size = TYPE_BITS.get(variable.type, 64) // 8
    values = (
        each.value if isinstance(each, Integer) else each.bits if isinstance(each, Float) else 0
        for each in variable.initialiser
    )
    return b"".join((value % 256**size).to_bytes(size, "little") for value in values)
