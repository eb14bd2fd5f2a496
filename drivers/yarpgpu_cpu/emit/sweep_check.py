"""Writes the check of one sweep: straight scalar code, which reads only memory that cannot change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from yarpgpu_cpu.analysis import affine
from yarpgpu_cpu.emit.machine import CheckedAccess, VectorMachine
from yarpgpu_cpu.emit.memory import checked_at, extent, fits_in, place_group
from yarpgpu_cpu.emit.values import evaluate, recomputation
from yarpgpu_cpu.graph import Atom, BasicBlock, Const, Op, Var, stored
from yarpgpu_cpu.llvm import FALSE, TRUE, IrValue, constant, integer
from yarpgpu_cpu.plan import SWEEP_LANES, CodeRegion, Course, Sweeps
from yarpgpu_cpu.tuning.sweeps import stair_operands


class Stream(NamedTuple):
    """The bytes that a group of accesses walks through."""

    first: IrValue
    course: Course


class SweepCheck:
    """Whether lanes 0 to `last_lane`, counted from the machine's slice, may run as a sweep.

    `given` has the values that the whole thread block has kept across a barrier.
    """

    def __init__(
        self,
        m: VectorMachine,
        sweeps: Sweeps,
        region: CodeRegion,
        last_lane: IrValue,
        given: dict[Var, IrValue],
    ) -> None:
        self._m, self._b, self._sweeps, self._last_lane = m, m.b, sweeps, last_lane
        self._firsts = {var: value for var, value in given.items() if var in sweeps.courses}
        self._groups: list[tuple[IrValue, dict[Op, tuple[int, int]], Course]] = []
        b, groups = m.b, {next(iter(group)): group for group in sweeps.accesses[region.entry]}

        self.holds = b.all_of(*map(self._compute, recomputation(sweeps.plan, sweeps.plan.live[region.entry])))
        self.has_work = FALSE
        """Most rows end in threads that only return. LLVM also learns from this which way the others go."""
        edges: dict[BasicBlock, dict[BasicBlock, IrValue]] = {block: {} for block in region.blocks}
        """Whether the sweep may go from one block to another. Where its lanes may part, it goes both ways."""
        for block in region.blocks:
            if not (taken := edges[block]) and block is not region.entry:
                continue
            reached = b.invert(b.all_of(*map(b.invert, taken.values()))) if taken else TRUE
            if block in sweeps.plan.unreached:
                self.holds = b.all_of(self.holds, b.invert(reached))
                continue
            if block.suspends or not all(op.is_pure for op in block.ops):
                self.has_work = b.op("or", self.has_work, reached)
            for phi in block.phis:
                for source in taken if phi.result in sweeps.courses else ():
                    value = self._first(phi.incoming[source])
                    self._firsts[phi.result] = b.select(
                        taken[source], value, self._firsts.get(phi.result, value)
                    )
            tests = [self._compute(op) for op in block.ops]
            tests += (self._check_group(groups[op]) for op in block.ops if op in groups)
            self.holds = b.all_of(self.holds, b.select(reached, b.all_of(*tests), TRUE))
            ways = [TRUE, TRUE]
            if block.condition is not None and sweeps.course(block.condition) == Course(0):
                ways = [self._first(block.condition), b.invert(self._first(block.condition))]
            for successor, way in zip(() if block.suspends else block.successors, ways, strict=False):
                edges[successor][block] = b.all_of(reached, way)

    def values_at(self, lane: IrValue) -> dict[Var, IrValue]:
        """The affine values in the slice that starts at `lane`."""
        b, courses = self._b, self._sweeps.courses
        return {
            var: b.op("add", first, self._rise(courses[var], lane, var.bits))
            if courses[var].stride
            else first
            for var, first in self._firsts.items()
            if courses[var].period == 1
        }

    def places_at(self, lane: IrValue) -> dict[Op, CheckedAccess]:
        found: dict[Op, CheckedAccess] = {}
        for first, places, course in self._groups:
            found |= checked_at(self._b, self._b.offset(first, self._rise(course, lane, 64)), places, course)
        return found

    def streams(self) -> list[Stream]:
        return [Stream(first, course) for first, _, course in self._groups]

    def _rise(self, course: Course, lane: IrValue, bits: int) -> IrValue:
        b = self._b
        return b.op("mul", b.resize(b.op("udiv", lane, course.period), bits), course.stride)

    def _first(self, value: Atom) -> IrValue:
        return constant(integer(value.bits), value.value) if isinstance(value, Const) else self._firsts[value]

    def _compute(self, op: Op) -> IrValue:
        """Note the first lane of a steady operation's results, and return its guard."""
        b, m, courses = self._b, self._m, self._sweeps.courses
        if not op.results or op.results[0] not in courses:
            return TRUE
        firsts, holds = [self._first(arg) for arg in op.args], TRUE
        results: Sequence[IrValue]
        if op.kind == "load":
            bounds, size = m.bounds[m.plan.roots[op.args[0]]], op.detail.size
            holds, offset = fits_in(b, firsts[0], bounds.readable, bounds, op.detail, op.detail.total)
            pointer = b.select(holds, b.offset(bounds.host, offset), m.worker.at("sink"))
            results = [
                b.load(integer(8 * size), b.offset(pointer, at)) for at in range(0, op.detail.total, size)
            ]
        elif not op.args:
            results = [m.leaf(op)]
        else:
            period = courses[op.results[0]].period
            given = [self._sweeps.course(arg) or Course(0) for arg in op.args]
            strides = stair_operands(op, courses)[0] if period > 1 else [course.stride for course in given]
            if period > 1 and all(course.period == 1 for course in given):
                holds = b.compare("eq", b.op("and", firsts[0], strides[0] - 1), 0)
            rule = affine.rule(op, strides, SWEEP_LANES) or affine.StrideRule(0, lambda *_: FALSE)
            results = evaluate(b, op, firsts) if rule.picks is None else [firsts[rule.picks]]
            if rule.guard:
                last = b.op("udiv", self._last_lane, period)
                ramps = [affine.Ramp(*operand, last) for operand in zip(firsts, strides, strict=True)]
                holds = b.all_of(holds, rule.guard(b, ramps, lambda args: evaluate(b, op, args)[0]))
        self._firsts.update(zip(op.results, results, strict=True))
        return holds

    def _check_group(self, distances: dict[Op, int]) -> IrValue:
        b, m, lowest = self._b, self._m, next(iter(distances))
        access, first = lowest.detail, self._first(lowest.args[0])
        course, bounds = (
            self._sweeps.course(lowest.args[0]) or Course(0),
            m.bounds[m.plan.roots[lowest.args[0]]],
        )
        low, span = extent(access, course, m.lanes)
        if lowest.kind == "load":
            places, span = place_group(distances, course, m.lanes)
            others = {op.args[0]: distance for op, distance in distances.items()}
        else:
            places, span = {lowest: (0, 0)}, abs(course.stride) * m.lanes
            others = {address: n * access.total for n, (address, *_) in enumerate(stored(lowest))}
        apart = [
            b.compare("eq", b.resize(self._first(address), 64), b.op("add", b.resize(first, 64), distance))
            for address, distance in others.items()
        ]

        # The slices after the first reach this much further, upwards or downwards.
        further = self._rise(course, b.op("sub", self._last_lane, m.lanes - 1), 64)
        below = further if course.stride < 0 else constant(further.type, 0)
        start = b.op("add", b.op("add", first, low), b.resize(below, first.type.bits))
        size = bounds.readable if lowest.kind == "load" else bounds.writable
        room = b.intrinsic("usub.sat", size, b.intrinsic("abs", further, FALSE))
        fits, offset = fits_in(b, start, room, bounds, access, span)
        self._groups.append((b.offset(bounds.host, b.op("sub", offset, below)), places, course))
        return b.all_of(fits, *apart)
