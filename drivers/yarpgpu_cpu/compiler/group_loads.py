"""Analysis: the affine loads of a block that can be checked together, before the block runs.

The taps of a stencil or the channels of a pixel lie a constant apart, so one bounds check covers them all. If
the checks at its start pass, a copy of the block runs that has no other branch among its loads.
"""

from __future__ import annotations

from typing import NamedTuple

from yarpgpu_cpu.compiler.ir import Block, Op, Operand, Var, Window
from yarpgpu_cpu.compiler.roots import Root
from yarpgpu_cpu.compiler.shapes import Shapes
from yarpgpu_cpu.compiler.sums import Sum, Sums

_MIN_LOADS = 3
_MAX_DISTANCE = 1 << 20


class LoadGroup(NamedTuple):
    distances: dict[Op, int]
    """Each load's address less that of the first, which is the lowest."""
    assumes: list[Operand]
    """The values whose guards must hold."""
    spans: list[tuple[Var, Var, int]]
    """(low, high, difference): if two extended indices differ as their sums do, none between wraps."""


def group_loads(block: Block, shapes: Shapes, roots: dict[Operand, Root], sums: Sums) -> list[LoadGroup]:
    """Empty where a second copy of the block would not pay."""
    late: set[Operand] = set()
    candidates: dict[object, dict[Op, Sum]] = {}
    for op in block.ops:
        if op.kind == "host":
            return []  # `free` changes bounds
        known_early = late.isdisjoint(op.args)
        if not (op.is_pure and known_early):
            late.update(op.results)
        if op.kind != "load" or not known_early or op.detail.volatile:
            continue
        address, size = op.args[0], op.detail.total
        root, stride, found = roots.get(address), shapes[address].stride, sums.of(address)
        if (
            not root
            or (isinstance(root, Window) and root.space == "local")
            or stride is None
            or stride % size
        ):
            continue
        # With several extensions, the sum does not tell which of them a constant came through.
        alone = len(found.extensions) > 1 or abs(found.constant) > _MAX_DISTANCE
        index = op if alone else tuple(extension.terms for extension in found.extensions)
        candidates.setdefault((root, stride, size, found.constant % size, found.terms, index), {})[op] = found

    # LLVM can often prove by itself that an access to a window is in bounds.
    loads = (op for members in candidates.values() for op in members)
    if sum(not isinstance(roots[op.args[0]], Window) for op in loads) < _MIN_LOADS:
        return []
    return [_group(members) for members in candidates.values()]


def _group(members: dict[Op, Sum]) -> LoadGroup:
    ordered = sorted(members, key=lambda op: members[op].constant)
    distances = {op: members[op].constant - members[ordered[0]].constant for op in ordered}
    assumes: list[Operand] = [ordered[0].args[0]]
    if len(members) == 1:
        return LoadGroup(distances, assumes, [])
    assumes += (value for found in members.values() for value in found.assumes)
    extensions = sorted((e for found in members.values() for e in found.extensions), key=lambda e: e.constant)
    if not extensions:
        return LoadGroup(distances, assumes, [])
    (low, _, least), (high, _, most) = extensions[0], extensions[-1]
    return LoadGroup(distances, [*assumes, low, high], [(low, high, most - least)])
