"""Pass, for the few kernels that need it: let the threads of a block wait for one another, as on sm_70 and later.

Lanes normally run in lockstep and slices one after another. That would hang a thread that spins on a lock or
flag which its neighbour holds, and would miss a shuffle whose partner is in the other arm of a branch. In such
a kernel each polling access first yields, and each warp operation becomes a rendezvous of the lanes it names.
"""

from __future__ import annotations

from functools import cache

from yarpgpu.program.ptx.syntax import Instruction
from yarpgpu_cpu.compiler.graphs import reachable
from yarpgpu_cpu.compiler.ir import Block, Const, Kernel, Loop, Op, Operand, Var
from yarpgpu_cpu.compiler.schedule import Schedule
from yarpgpu_cpu.compiler.simplify import inputs
from yarpgpu_cpu.compiler.structure import all_blocks


def find_polls(kernel: Kernel) -> set[Instruction | None]:
    """Accesses that a loop repeats unchanged and branches on: only another thread can end such a loop.

    A compare-and-swap retry changes its operands, and makes progress by itself. Assumes `simplify`.
    """
    sources, polls = inputs(kernel), set()
    for block in kernel.blocks:
        loop = block.loop
        for op in block.ops if loop else ():
            if not (loop and op.kind in ("load", "atomic") and op.detail.volatile and op.results):
                continue
            counts = op.detail.update[:3] in ("add", "inc", "dec") and op.args[1] != Const(op.args[1].bits, 0)
            feeds = (value for value in reachable(op.args, sources) if isinstance(value, Var))
            changes = any(v.block and v.block in loop and not (v.op and v.op.is_pure) for v in feeds)
            overwritten = op.kind == "load" and any(
                o.kind == "store" and o.args[0] == op.args[0] for o in block.ops
            )
            tested = reachable((b.condition for b in loop.blocks if b.condition is not None), sources)
            if not (counts or changes or overwritten) and any(result in tested for result in op.results):
                polls.add(op.origin)
    return polls


def warp_meets_across_arms(schedule: Schedule) -> bool:
    """Whether like warp operations stand in two arms of a branch at which lanes may part."""

    @cache
    def reach(start: Block, around: Loop | None) -> dict[Block, None]:
        """What follows `start` within one round of `around`."""
        return reachable(
            [start], lambda block: () if around and block is around.blocks[-1] else block.successors
        )

    def rivals(a: Block, b: Block) -> bool:
        around = a.loop
        while around and b not in around:
            around = around.parent
        return b not in reach(a, around) and a not in reach(b, around)

    def may_pair(a: Op, b: Op) -> bool:
        masks = a.args[-1], b.args[-1]
        return a.detail == b.detail and (masks[0] == masks[1] or any(isinstance(mask, Var) for mask in masks))

    for region in schedule.regions:
        ops = {block: found for block in region.waiting if (found := list(filter(_names_lanes, block.ops)))}
        for block, own in ops.items():
            elsewhere = reachable(region.waiting[block], lambda block: block.successors)
            for other in ops.keys() & elsewhere.keys():
                if any(may_pair(a, b) for a in own for b in ops[other]) and rivals(block, other):
                    return True
    return False


def _names_lanes(op: Op) -> bool:
    return op.kind == "warp" and op.detail.name != "activemask"


def make_independent(kernel: Kernel, polls: set[Instruction | None]) -> None:
    """Assumes a fresh translation."""
    for block in all_blocks(kernel):
        ops, ending = block.ops, (block.exit, block.successors, block.condition)
        block.ops = []
        for op in ops:
            if _names_lanes(op):
                mask = op.args[-1]
                if op.results:
                    block = _rendezvous(block, op, [op.args[0], mask])
                    block.ops.append(
                        Op(op.kind, op.results, op.args, op.detail._replace(exchanged=True), op.origin)
                    )
                # Nobody may offer a new value until all have read the old ones.
                block = _rendezvous(block, op, [mask])
                continue
            if op.kind in ("load", "atomic") and op.origin in polls:
                block.exit, block.successors, block.condition = "yield", [Block()], None
                block = block.successors[0]
            block.ops.append(op)
        block.exit, block.successors, block.condition = ending


def _rendezvous(block: Block, op: Op, offer: list[Operand]) -> Block:
    met, after, resumed = Var(1), Block(), Block()
    block.ops.append(Op("arrive", [], offer, origin=op.origin))
    test = Block([Op("meet", [met], [], origin=op.origin)])
    block.jump(test)
    test.branch(met, after, Block(exit="yield", successors=[resumed]))
    resumed.jump(test)
    return after
