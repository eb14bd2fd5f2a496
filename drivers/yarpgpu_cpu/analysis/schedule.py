"""Works out the order in which basic blocks run when the lanes of a slice take different paths.

Each block has a mask of the lanes that wait for it, and the earliest block with any runs next. All edges but
back edges lead forward, so lanes join again as early as they can. For each block, this module finds the other
blocks for which lanes may be waiting meanwhile. The emitter tests only their masks, and the analyses learn
where lanes from different paths meet. A branch that all lanes take alike stays a plain jump.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection

from yarpgpu.ptx.graphs import reachable
from yarpgpu_cpu.graph import BasicBlock, FlowGraph, predecessors
from yarpgpu_cpu.plan import CodeRegion, Schedule


def earliest(blocks: Collection[BasicBlock]) -> BasicBlock:
    return min(blocks, key=lambda block: block.index)


def make_schedule(kernel: FlowGraph, divergent: set[BasicBlock]) -> Schedule:
    suspensions = [block for block in kernel.blocks if block.suspends]
    entries = [kernel.blocks[0], *(block.successors[0] for block in suspensions)]
    regions = [_region(kernel, divergent, entry) for entry in entries]
    visits = [visit for region in regions for visit in region.waiting.items()]
    edges = [(b, s, others) for b, others in visits if not b.suspends for s in b.successors]
    merges = {target: set[BasicBlock]() for _, target, others in edges if target in others}
    for block, target, others in edges:
        if target in merges and (block in divergent or (others and earliest(others).index <= target.index)):
            merges[target].add(block)
    will_suspend = reachable(suspensions, predecessors(kernel.blocks).__getitem__).keys()
    lockstep = all(will_suspend.isdisjoint(others) for block, others in visits if block.suspends)
    all_arrive = not any(
        others if block.suspends else block.exit == "return" and not will_suspend.isdisjoint(others)
        for block, others in visits
    )
    return Schedule(divergent, regions, merges, lockstep, all_arrive)


def _region(kernel: FlowGraph, divergent: set[BasicBlock], entry: BasicBlock) -> CodeRegion:
    region = CodeRegion(entry, {entry: frozenset()})
    work = [entry.index]

    def hand_over(pending: frozenset[BasicBlock], certain: BasicBlock | None = None) -> None:
        if not pending:
            return
        block = earliest(pending)
        before = region.waiting.get(block), block in region.tested
        region.waiting[block] = region.waiting.get(block, frozenset()) | pending - {block}
        if block is not certain:
            region.tested.add(block)
        if before != (region.waiting[block], block in region.tested) and block.index not in work:
            heapq.heappush(work, block.index)

    while work:
        block = kernel.blocks[heapq.heappop(work)]
        others = region.waiting[block]
        if block in region.tested or block.exit == "return" or block.suspends:
            hand_over(others)
        if block in divergent:
            hand_over(others.union(block.successors))
        elif not block.suspends:
            for successor in block.successors:
                hand_over(others | {successor}, successor)
    return region
