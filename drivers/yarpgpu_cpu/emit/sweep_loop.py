"""Writes the loop that cuts each row of threads into sweeps, and single slices where no sweep will do."""

from __future__ import annotations

from collections.abc import Callable

from yarpgpu_cpu.emit.machine import VectorMachine
from yarpgpu_cpu.emit.sweep_check import SweepCheck
from yarpgpu_cpu.graph import Var
from yarpgpu_cpu.idioms import Cell, count, repeat
from yarpgpu_cpu.llvm import I32, I64, IrValue, constant
from yarpgpu_cpu.plan import CodeRegion, Sweeps

_BLOCK_X = "special", "ctaid.x", 32


class SweepWriter:
    def __init__(self, m: VectorMachine, sweeps: Sweeps) -> None:
        self._m, self._b, self._sweeps = m, m.b, sweeps

    def write(
        self,
        region: CodeRegion,
        blocks: IrValue,
        given: dict[Var, IrValue],
        run: Callable[[CodeRegion], None],
    ) -> None:
        """Run a region for `blocks` thread blocks side by side. `run` writes the code for one slice."""
        b, m, sweeps = self._b, self._m, self._sweeps
        plan, first_block, first_x = m.plan, m.block, m.fixed[_BLOCK_X]
        inner = next(other for other in sweeps.plan.shapes.schedule.regions if other.entry is region.entry)
        # Where a search last had to end a sweep. The next row most likely has its border there too, in this
        # call or the next. It is only a guess, so any number will do.
        per_block, usual_end = plan.slicing.slices_per_run, m.spill_array(("end", region.entry), 4)
        total = b.op("mul", blocks, per_block)
        origin = b.op("mul", first_x, per_block * sweeps.joined)

        def go_to(position: IrValue) -> None:
            ahead = b.op("udiv", position, per_block) if sweeps.joined else constant(I32, 0)
            m.block, m.fixed[_BLOCK_X] = (
                b.op("add", first_block, b.resize(ahead, 64)),
                b.op("add", first_x, ahead),
            )
            m.set_slice(b.op("add", b.op("mul", row, per_block), b.op("urem", position, per_block)))

        with count(b, constant(I32, 0), plan.slicing.slices // per_block) as row:
            done = Cell(b, I32, 0)
            with repeat(b) as while_in_row:
                position = done.get()
                go_to(position)
                left, here = b.op("sub", total, position), b.op("add", origin, position)
                usual = b.op("sub", b.load(I32, usual_end), here)
                guess = b.select(b.compare("ult", b.op("sub", usual, 1), left), usual, left)

                # Try the guess, then one slice, and then bisect. The last check is of the length that runs.
                trial, passed, failed = (
                    Cell(b, I32, guess),
                    Cell(b, I32, 0),
                    Cell(b, I32, b.op("add", guess, 1)),
                )
                with repeat(b) as while_searching:
                    length = trial.get()
                    check = SweepCheck(m, sweeps, inner, b.op("sub", b.op("mul", length, m.lanes), 1), given)
                    low = b.select(
                        check.holds, length, b.intrinsic("umin", passed.get(), b.op("sub", length, 1))
                    )
                    high = b.select(check.holds, failed.get(), length)
                    is_open = b.compare("ugt", b.op("sub", high, low), 1)
                    while_searching(
                        b.op("or", is_open, b.all_of(b.invert(check.holds), b.compare("ne", low, 0)))
                    )
                    passed.set(low)
                    failed.set(high)
                    trial.set(b.select(b.compare("eq", low, 0), 1, b.op("lshr", b.op("add", low, high), 1)))

                with b.when(b.invert(check.holds)):
                    m.is_rare = True
                    run(region)
                    m.is_rare = False
                with b.when(check.holds):
                    with b.when(b.compare("ne", length, guess)):
                        b.store(b.op("add", here, length), usual_end)
                    with b.when(check.has_work), count(b, constant(I64, 0), b.resize(length, 64)) as step:
                        go_to(b.op("add", position, b.resize(step, 32)))
                        lane = b.op("mul", step, m.lanes)
                        m.plan, m.steady, m.checked = (
                            sweeps.plan,
                            check.values_at(lane),
                            check.places_at(lane),
                        )
                        run(inner)
                        m.plan, m.steady, m.checked = plan, {}, {}
                done.set(b.op("add", position, length))
                while_in_row(b.compare("ult", done.get(), total))
        m.block, m.fixed[_BLOCK_X] = first_block, first_x
