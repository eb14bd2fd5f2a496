"""Runs the passes, and holds all that the emitter needs to know about the result."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from yarpgpu.program.ptx.syntax import Instruction, Module
from yarpgpu_cpu.binary import Variant
from yarpgpu_cpu.compiler import affine
from yarpgpu_cpu.compiler.geometry import Geometry
from yarpgpu_cpu.compiler.group_loads import group_loads
from yarpgpu_cpu.compiler.independence import find_meetings, find_polls, make_independent
from yarpgpu_cpu.compiler.ir import Block, Const, Operand, Var
from yarpgpu_cpu.compiler.liveness import live_in
from yarpgpu_cpu.compiler.merge_stores import merge_stores
from yarpgpu_cpu.compiler.roots import find_roots
from yarpgpu_cpu.compiler.shapes import UNIFORM, VARYING, Shapes, across_lanes, across_slices
from yarpgpu_cpu.compiler.simplify import simplify
from yarpgpu_cpu.compiler.ssa import to_ssa
from yarpgpu_cpu.compiler.structure import structure
from yarpgpu_cpu.compiler.sums import Sums
from yarpgpu_cpu.compiler.thread_edges import thread_edges
from yarpgpu_cpu.compiler.translate import translate

_MAX_OPS_TO_COPY = 4000
_MAX_GATHERED_LANES = 1600
_MAX_LAZY_OPS = 16
_MAX_RECOMPUTED_OPS = 24


class Plan:
    def __init__(self, module: Module, variant: Variant) -> None:
        self.module = module
        self.variant = variant
        self._run_passes(None)
        waits = find_polls(self.kernel) | find_meetings(self.kernel, self.shapes.schedule)
        self.independent = bool(waits)
        if self.independent:
            self._run_passes(waits)
        self.roots = find_roots(self.kernel, variant.pointers) if variant.fast else {}
        merge_stores(self.kernel, self.shapes, self.roots, distinct=variant.distinct)

        sums = Sums(self.shapes, self.geometry.lanes)
        blocks = self.kernel.blocks if sum(1 for _ in self.kernel.ops()) <= _MAX_OPS_TO_COPY else []
        self.load_groups = defaultdict(
            list, {b: group_loads(b, self.shapes, self.roots, sums) for b in blocks}
        )

        self._lazy_leaves: dict[Operand, list[Var]] = {}
        self._invariant_cost: dict[Operand, int] = {}
        self._classify_values()
        self.live: dict[Block, dict[Var, None]] = live_in(
            self.kernel.blocks,
            self._needs,
            lambda b: (v for group in self.load_groups[b] for v in group.assumes),
        )

    def _run_passes(self, waits: set[Instruction | None] | None) -> None:
        self.kernel = kernel = translate(self.module, self.module.functions[self.variant.kernel])
        if waits is not None:
            make_independent(kernel, waits)
        structure(kernel)
        to_ssa(kernel)
        self.geometry = Geometry.choose(kernel, self.variant.block)
        simplify(kernel, self.geometry, canonical=self.variant.fast)
        if self.variant.fast:
            thread_edges(kernel)
        self.shapes = across_lanes(kernel, self.geometry.lanes, fast=self.variant.fast)

    def _classify_values(self) -> None:
        lazy_cost: dict[Operand, int] = {}
        for op in filter(lambda op: op.is_pure, self.kernel.ops()):
            values = [arg for arg in op.args if not isinstance(arg, Const)]
            if all(value in self._invariant_cost for value in values):
                cost = 1 + sum(self._invariant_cost[value] for value in values)
                self._invariant_cost |= dict.fromkeys(op.results, min(cost, _MAX_RECOMPUTED_OPS + 1))
            cost = 1 + sum(lazy_cost.get(value, 0) for value in values)
            if (
                self.shapes[op.results[0]].guarded
                and op.kind not in affine.DIVISIONS
                and cost <= _MAX_LAZY_OPS
            ):
                lazy_cost |= dict.fromkeys(op.results, cost)
                leaves = list(dict.fromkeys(leaf for value in values for leaf in self._needs(value)))
                self._lazy_leaves |= dict.fromkeys(op.results, leaves)

    def _needs(self, value: Operand) -> list[Var]:
        return [] if isinstance(value, Const) else [value, *self._lazy_leaves.get(value, ())]

    def is_lazy(self, value: Var) -> bool:
        """A guarded value whose vector is computed from its operands wherever the guard turns out to fail.

        Any other guarded value is *anchored*: if its guard fails, its vector is put in memory at once.
        """
        return value in self._lazy_leaves

    @cached_property
    def inlines_gathers(self) -> bool:
        """A gather is a few instructions for each lane. Hundreds take seconds to compile; calls do not."""
        accesses = (op for op in self.kernel.ops() if op.kind in ("load", "store"))
        gathers = sum(op.detail.count for op in accesses if self.shapes[op.args[0]] == VARYING)
        return gathers * self.geometry.lanes <= _MAX_GATHERED_LANES

    @cached_property
    def across_slices(self) -> Shapes:
        return across_slices(self.kernel)

    @cached_property
    def in_step(self) -> bool:
        """All threads of a block that are still running always wait at the same barrier."""
        if len(self.shapes.schedule.regions) == 1:
            return True
        return self.shapes.schedule.lockstep and self.across_slices.schedule.lockstep and not self.independent

    def past_barrier(self, value: Var) -> str:
        """How a value outlives a barrier: "recomputed", "shared" by all slices, or "spilled" for each."""
        shape, cost = self.shapes[value], self._invariant_cost.get(value)
        if cost and shape != VARYING and (cost <= _MAX_RECOMPUTED_OPS or not self.shapes.schedule.lockstep):
            return "recomputed"
        if self.in_step and shape == UNIFORM and self.across_slices[value] == UNIFORM:
            return "shared"
        return "spilled"
