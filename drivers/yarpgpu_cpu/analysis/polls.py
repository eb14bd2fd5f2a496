"""Pass: find *polls*, the accesses that a loop may repeat until another thread acts.

Assumes `simplify_for_lanes`, and that `cut_turns` has not yet parted a store from the load that checks it.
Adds the polls to `plan.waits`. A missed poll may hang the kernel; a false one only slows it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache

from yarpgpu.ptx.graphs import reachable
from yarpgpu_cpu.graph import Atom, BasicBlock, Const, Loop, Op, Var, inputs
from yarpgpu_cpu.plan import KernelPlan


def find_polls(plan: KernelPlan) -> None:
    sources = inputs(plan.kernel)
    rounds = cache(lambda loop: _Rounds(loop, sources))
    for block in plan.kernel.blocks:
        for op in filter(_sees_other_threads, block.ops):
            loop = block.loop
            while loop and not rounds(loop).polls(op, block):
                loop = loop.parent
            if loop:
                plan.waits.add(op.origin)


def _sees_other_threads(op: Op | None) -> bool:
    return op is not None and op.kind in ("load", "atomic") and op.detail.volatile and bool(op.results)


def _is_choice(value: Var) -> bool:
    return not value.op or value.op.kind == "select"


class _Rounds:
    """What changes from one round of a loop to the next."""

    def __init__(self, loop: Loop, sources: Callable[[Atom], list[Atom]]) -> None:
        self._loop, self._sources = loop, sources
        self._tested = self._feeds(block.condition for block in loop.blocks)
        self._counters = set()
        """Phis of the header that move on in every round, whatever other threads do."""
        for phi in loop.header.phis:
            following = phi.incoming[loop.blocks[-1]]
            depends = any(_sees_other_threads(value.op) for value in self._feeds([following]))
            copies = self._copies(following)
            # Clang joins nested loops into one, whose counter then starts again from a value outside it.
            choices = (
                sources(copy)[-2:] if copy.op else sources(copy) for copy in copies if _is_choice(copy)
            )
            restarts = any(len(self._inside(values)) < len(values) for values in choices)
            if not (depends or restarts or phi.result in copies):
                self._counters.add(phi.result)
        exits = (block for block in loop.blocks if not all(s in loop for s in block.successors))
        self._is_counted = all(self._only_counts(block.condition) for block in exits)

    def _inside(self, values: Iterable[Atom | None]) -> list[Var]:
        return [v for v in values if isinstance(v, Var) and v.block and v.block in self._loop]

    def _feeds(self, values: Iterable[Atom | None]) -> dict[Var, None]:
        return reachable(self._inside(values), lambda value: self._inside(self._sources(value)))

    def _copies(self, value: Atom) -> dict[Var, None]:
        """The values of the loop that may arrive unchanged as `value`."""

        def chosen_from(copy: Var) -> list[Var]:
            return self._inside(self._sources(copy)) if _is_choice(copy) else []

        return reachable(self._inside([value]), chosen_from)

    def _moves_on(self, values: list[Atom]) -> bool:
        return not self._counters.isdisjoint(self._feeds(values))

    def _only_counts(self, condition: Atom | None) -> bool:
        leaves = {value for value in self._feeds([condition]) if not (value.op and value.op.is_pure)}
        return bool(leaves) and leaves <= self._counters

    def polls(self, op: Op, block: BasicBlock) -> bool:
        address, operation = op.args[0], op.detail.update.partition(".")[0]
        if self._is_counted or self._tested.keys().isdisjoint(op.results):
            return False
        if operation == "cas":
            # A retry expects what it last saw, so one of the contenders always gets through.
            seen = (value.op for value in self._copies(op.args[1]) if value.op)
            retries = any(o.kind in ("load", "atomic") and o.args[0] == address for o in seen)
            return not (retries or self._moves_on([address]))
        if operation in ("add", "inc", "dec") and op.args[1] != Const(op.args[1].bits, 0):
            # Taking a ticket is no poll. It is one if the loop may undo the update, as a semaphore does.
            others = (o for b in self._loop.blocks for o in b.ops if o.kind == "atomic" and o is not op)
            return any(o.args[0] == address and o.args[1:] != op.args[1:] for o in others)
        # Older code writes, and reads back to see which lane won. That relies on lockstep.
        reads_back = op.kind == "load" and any(o.kind == "store" and o.args[0] == address for o in block.ops)
        return not (reads_back or self._moves_on(op.args))
