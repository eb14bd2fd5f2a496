"""Pass: find the affine loads of a basic block that one bounds check at its start can cover.

The taps of a stencil and the channels of a pixel lie a constant apart. If the checks pass, the emitter runs a
copy of the block that has no branches among its loads. Assumes `find_roots` and `merge_stores`. Sets
`plan.load_groups`, whose addresses are all known at the start of their block.
"""

from __future__ import annotations

from yarpgpu_cpu.analysis.sums import Sum, Sums
from yarpgpu_cpu.graph import Atom, BasicBlock, Op, Window
from yarpgpu_cpu.plan import AddressRoot, KernelPlan, LoadGroup, Shapes

_MIN_LOADS = 3
_MAX_DISTANCE = 1 << 20


def group_loads(plan: KernelPlan) -> None:
    sums = Sums(plan.shapes, plan.slicing.lanes)
    plan.load_groups = {b: _groups_in(b, plan.shapes, plan.roots, sums) for b in plan.kernel.blocks}


def _groups_in(
    block: BasicBlock, shapes: Shapes, roots: dict[Atom, AddressRoot], sums: Sums
) -> list[LoadGroup]:
    """Empty where a second copy of the block would not pay."""
    late: set[Atom] = set()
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
        is_local = isinstance(root, Window) and root.space == "local"
        if not root or is_local or stride is None or stride % size:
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
    assumes: list[Atom] = [ordered[0].args[0]]
    if len(members) == 1:
        return LoadGroup(distances, assumes, [])
    assumes += (value for found in members.values() for value in found.assumes)
    extensions = sorted((e for found in members.values() for e in found.extensions), key=lambda e: e.constant)
    if not extensions:
        return LoadGroup(distances, assumes, [])
    (low, _, least), (high, _, most) = extensions[0], extensions[-1]
    return LoadGroup(distances, [*assumes, low, high], [(low, high, most - least)])
