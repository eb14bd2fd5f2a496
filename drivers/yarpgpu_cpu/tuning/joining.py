"""Pass: let a slice hold the same row of several narrow thread blocks, if the kernel cannot tell.

Assumes `simplify_for_lanes`, after which `threadIdx.x` is the lane if a row is one slice. Widens
`plan.slicing`. Sweeps go on from block to block under the same condition, `rows_join`.
"""

from __future__ import annotations

from dataclasses import replace

from yarpgpu_cpu.analysis.affine import linear
from yarpgpu_cpu.analysis.lanes import affordable_lanes
from yarpgpu_cpu.graph import Atom, Op, to_signed
from yarpgpu_cpu.plan import KernelPlan
from yarpgpu_cpu.tuning.ranges import Ranges


def widen_slices(plan: KernelPlan) -> None:
    slicing, lanes = plan.slicing, affordable_lanes(plan.kernel)[0]
    is_narrow = slicing.by_rows and slicing.run == slicing.lanes < lanes
    if is_narrow and may_reorder(plan) and rows_join(plan):
        plan.slicing = replace(slicing, lanes=lanes, widened=True)


def may_reorder(plan: KernelPlan) -> bool:
    """Whether slices may run in any order, and be cut in any way."""
    calls_host = any(op.kind == "host" for op in plan.kernel.ops())
    return not (plan.independent or plan.ordered or plan.observes_warps or calls_host)


def rows_join(plan: KernelPlan) -> bool:
    """Whether `blockIdx.x` and `threadIdx.x` count only as `blockIdx.x * blockDim.x + threadIdx.x`.

    A value's *drift* is how much it changes if a thread counts as a lane of the block before its own. Sums
    may drift on the way, but nothing else may use a value that does.
    """
    kernel, width, ranges = plan.kernel, plan.slicing.run, Ranges(plan)
    if any(block.suspends for block in kernel.blocks) or any(w.space == "shared" for w in kernel.windows):
        return False
    drifts: dict[Atom, int] = {}

    def cannot_wrap(value: Atom) -> bool:
        is_thread = drifts[value] == width and ranges[value].fits(16, signed=False)
        return value.bits == 32 and (is_thread or _is_block_index(getattr(value, "op", None)))

    for op in kernel.ops():
        given = [drifts.get(arg, 0) for arg in op.args]
        if op.kind == "lane" or _is_block_index(op):
            drifts[op.results[0]] = width if op.kind == "lane" else -1
        elif any(given):
            drift = given[0] if op.kind in ("sext", "zext") and cannot_wrap(op.args[0]) else linear(op, given)
            if drift is None:
                return False
            drifts[op.results[0]] = to_signed(drift, op.results[0].bits)
            if drifts[op.results[0]] and op in plan.narrowed:
                return False  # Its range holds only within one block.
    chosen = (value for block in kernel.blocks for phi in block.phis for value in phi.incoming.values())
    conditions = (block.condition for block in kernel.blocks if block.condition)
    return not any(map(drifts.get, (*chosen, *conditions)))


def _is_block_index(op: Op | None) -> bool:
    return op is not None and (op.kind, op.detail) == ("special", "ctaid.x")
