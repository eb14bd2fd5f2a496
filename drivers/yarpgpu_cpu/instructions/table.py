"""The table of pure instructions: those whose results depend on their operands alone.

Memory, control flow and whatever involves other threads are irregular, and have code of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from yarpgpu_cpu.llvm import Builder, Value


class Unsupported(Exception):
    """The driver has no lowering for a spelling. The message, if any, says which part and why."""


@dataclass(frozen=True, eq=False)
class Lowering:
    """The meaning of one spelling, such as `mad.lo.s32`.

    `emit(builder, *operands)` gets integers as wide as its PTX operand types (i1 for pred; floats as their
    bits), either all scalars or all vectors, and returns its results in the same form. It also runs on
    lanes that are switched off, so it must neither trap nor make poison, whatever the operands.

    The compiler fits registers and literals to these types, applies `!` and guards, and drops results that
    the instruction leaves out or sends to `_`. Braces and `|` are flattened in the order written.
    """

    opcode: str
    modifiers: tuple[str, ...]
    results: tuple[str, ...]
    operands: tuple[str, ...]
    emit: Callable[..., Value | Sequence[Value]]
    reads_carry: bool = False
    """The carry flag follows the operands, as an i1."""
    writes_carry: bool = False
    """The carry flag follows the results, as an i1."""

    def apply(self, builder: Builder, operands: Sequence[Value]) -> Sequence[Value]:
        results = self.emit(builder, *operands)
        return (results,) if isinstance(results, Value) else results
