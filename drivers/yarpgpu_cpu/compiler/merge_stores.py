"""Pass: merge strided stores that together leave no gaps, such as a pixel's three bytes, into one.

A strided store cannot be a wide one, since the gaps may belong to other threads. The merged store stands where
the last of its parts did, so none may be moved past an access that could touch the same bytes. Whether the
parts really are adjacent is tested at run time.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple, TypeAlias

from yarpgpu_cpu.compiler.ir import Access, Block, Const, Kernel, Op, Operand, Window, to_signed
from yarpgpu_cpu.compiler.roots import Root
from yarpgpu_cpu.compiler.shapes import Shapes

MAX_STRIDE = 64
_MAX_DEPTH = 12

_Terms: TypeAlias = frozenset[tuple[Operand, int]]


class _Sum(NamedTuple):
    """Values times coefficients, plus a constant. Widths are ignored, so it is exact in the low 8 bits only."""

    terms: _Terms
    constant: int


class _Group(NamedTuple):
    root: Root | None
    terms: _Terms
    access: Access


def merge_stores(kernel: Kernel, shapes: Shapes, roots: dict[Operand, Root], *, distinct: bool) -> None:
    """`distinct`: no two pointer arguments or module variables share memory."""

    @cache
    def as_sum(value: Operand, depth: int = _MAX_DEPTH) -> _Sum:
        if isinstance(value, Const):
            return _Sum(frozenset(), value.signed)
        op, weights = value.op, None
        if op and depth and min(value.bits, *(arg.bits for arg in op.args), 8) == 8:
            match op.kind, op.args:
                case ("add" | "sub" | "sext" | "zext" | "trunc", _):
                    weights = [1, -1 if op.kind == "sub" else 1]
                case ("mul", [_, Const() as factor]):
                    weights = [factor.signed]
                case ("shl", [_, Const() as amount]):
                    weights = [1 << amount.value]
                case ("or", [other, Const() as low]) if low.value < 256:
                    terms, constant = as_sum(other, depth - 1)
                    if all(n % (1 << low.value.bit_length()) == 0 for n in (constant, *dict(terms).values())):
                        weights = [1, 1]
        if op is None or weights is None:
            return _Sum(frozenset([(value, 1)]), 0)
        total: dict[Operand, int] = {}
        parts = [(as_sum(arg, depth - 1), weight) for arg, weight in zip(op.args, weights, strict=False)]
        for part, weight in parts:
            for term, coefficient in part.terms:
                total[term] = total.get(term, 0) + weight * coefficient
        return _Sum(frozenset(total.items()), sum(part.constant * weight for part, weight in parts))

    def apart(group: _Group, offsets: dict[int, Op], op: Op) -> bool:
        """`op` cannot touch what the group's stores at `offsets` do."""
        if op.kind not in ("load", "store") or op.detail.volatile:
            return False
        root, (terms, offset) = roots.get(op.args[0]), as_sum(op.args[0])
        if root and group.root and root != group.root:
            return distinct or isinstance(root, Window) or isinstance(group.root, Window)
        gaps = (to_signed(offset - other, 8) for other in offsets)
        return terms == group.terms and all(not -op.detail.total < gap < group.access.total for gap in gaps)

    def merge_in(block: Block) -> None:
        groups: dict[_Group, dict[int, Op]] = {}
        absorbed: set[Op] = set()
        for position, op in enumerate(block.ops):
            if op.is_pure:
                continue
            groups = {group: offsets for group, offsets in groups.items() if apart(group, offsets, op)}
            if op.kind != "store" or op.detail.volatile or op.detail.space == "local":
                continue
            stride, size = shapes[op.args[0]].stride or 0, op.detail.total
            if not size < stride <= MAX_STRIDE or stride % size:
                continue
            terms, offset = as_sum(op.args[0])
            offsets = groups.setdefault(_Group(roots.get(op.args[0]), terms, op.detail), {})
            offsets[offset] = op
            for start in range(offset - stride + size, offset + 1, size):
                run = range(start, start + stride, size)
                if all(at in offsets and shapes[offsets[at].args[0]].stride == stride for at in run):
                    parts = [offsets.pop(at) for at in run]
                    absorbed.update(parts)
                    args = [arg for part in parts for arg in part.args]
                    block.ops[position] = Op("stores", [], args, op.detail, parts[0].origin)
                    break
        block.ops = [op for op in block.ops if op not in absorbed]

    for block in kernel.blocks:
        merge_in(block)
