"""Runs a flattened kernel. Of the threads that can run, those at the earliest instruction go first."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.contract import Dim3
from yarpgpu.ptx.operands import CallOperands, names_in, sources, spaces
from yarpgpu.ptx.syntax import Function, Instruction, Label, Module, Symbol
from yarpgpu.rehearsal import trial as trials
from yarpgpu.rehearsal.outline import Outline
from yarpgpu.rehearsal.ptx.arithmetic import DTYPES
from yarpgpu.rehearsal.ptx.memory import Region
from yarpgpu.rehearsal.ptx.steps import MEMORY, Step, depends, step
from yarpgpu.rehearsal.ptx.threads import DATA, FIRST_PARAMETER, TABLES, VARIABLES, Threads, reader
from yarpgpu.rehearsal.trial import Footprint, Memory, StructOfPointers, Trial, Unfinished

_PATIENCE = 6000
"""Steps, after which a loop that writes nothing is left at its first chance. It can only refine a value."""
_MOST_THREADS = 1 << 25
_MEETINGS = {"shfl": 0, "vote": 0, "match": 0, "redux": 0, "bar": 1, "barrier": 1}
"""Where threads wait for each other. Those of a warp go on before those of a block."""
_NOTHING = np.zeros(0, np.uint8)


class Machine:
    """A `Stage`."""

    def __init__(
        self,
        module: Module,
        kernel: Function,
        names: Sequence[str],
        outline: Outline | None,
        variable: Callable[[str], Array | None],
    ) -> None:
        """`names` are what messages call the parameters. `variable` gives a module variable's bytes."""
        self._kernel, self._names, self._variable = kernel, names, variable
        self._stored, self._steered = (outline.stored, outline.steered) if outline else ((), ())
        self._declared = module.variables | kernel.variables
        self._code: list[Instruction] = []
        self._labels: dict[str, int] = {}
        for statement in kernel.body or ():
            if isinstance(statement, Label):
                self._labels[statement.name] = len(self._code)
            else:
                self._code.append(statement)
        self._code.append(Instruction("ret", (), (), None, 0))
        self._used = {name.name for each in self._code for name in names_in((*sources(each), each.guard))}
        self._steps: dict[int, Step] = {}
        self._guards = {
            position: (reader(each.guard, DTYPES["pred"]), depends([each.guard]))
            for position, each in enumerate(self._code)
            if each.guard
        }
        self._exits = self._ways_out()

    def run(self, grid: Dim3, block: Dim3, arguments: Sequence[bytes | Memory], most_work: int) -> Trial:
        if np.prod((*grid, *block), dtype=float) > min(_MOST_THREADS, 5 * most_work):
            raise Unfinished
        trial, was_blind = self._rehearse(grid, block, arguments, most_work, 0x01)
        if was_blind and trial.is_comparable and not trial.flaw:
            other, _ = self._rehearse(grid, block, arguments, most_work, 0x7E)
            trial.work += other.work
            trial.is_blind = any(
                not np.array_equal(one.data, two.data)
                for one, two in zip(trial.footprints.values(), other.footprints.values(), strict=True)
            )
        gaps = [
            index
            for index, seen in trial.footprints.items()
            if index in self._steered
            and arguments[index][0] == "output"
            and not seen.is_scattered
            and not (seen.written.size and seen.written.all())
        ]
        if gaps and not trial.flaw:
            with contextlib.suppress(Unfinished):
                other, _ = self._rehearse(grid, block, arguments, most_work // 2, 0x01, tosses_coins=True)
                trial.work += other.work
                for index in gaps:
                    trial.footprints[index] = _widened(trial.footprints[index], other.footprints[index])
        return trial

    def _rehearse(
        self,
        grid: Dim3,
        block: Dim3,
        arguments: Sequence[bytes | Memory],
        most_work: int,
        fill: int,
        *,
        tosses_coins: bool = False,
    ) -> tuple[Trial, bool]:
        """Shared memory starts as `fill`. Also returns whether any was read before it was written."""
        threads = Threads(grid, block, partial(self._find, fill))
        threads.tosses_coins = tosses_coins
        memories = {}
        for index, (parameter, given) in enumerate(zip(self._kernel.parameters, arguments, strict=False)):
            if isinstance(given, Memory):
                memories[index] = region = Region(
                    self._names[index], given.contents, grows=given.kind != "frame"
                )
                region.sources, region.is_watched = TABLES if given.kind == "table" else DATA, True
                region.may_be_written = index in self._stored
                given = threads.space.add(region, is_near=False).start.to_bytes(8, "little")
            slot = threads.space.add(Region(parameter.name, np.frombuffer(given, np.uint8)), is_near=True)
            if index not in memories:
                slot.sources = FIRST_PARAMETER << index | TABLES * isinstance(given, StructOfPointers)
            threads.regions[parameter.name] = slot
        with np.errstate(all="ignore"):
            self._run(threads, most_work)

        trial = threads.trial
        for region in memories.values():  # With atomics that give results, threads may agree on an order.
            if (
                trial.is_comparable
                and not trial.race
                and region.is_overtaken(threads.count, threads.per_block)
            ):
                trial.race = f"has threads that read {region.name} while others change it"
        trial.footprints = {index: region.finish() for index, region in memories.items()}
        trial.placing, trial.guarding = map(
            partial(_parameters, len(arguments)), (threads.placing, threads.guarding)
        )
        shared = [
            (self._declared[name], region)
            for name, region in threads.regions.items()
            if region and name in self._declared and self._declared[name].space == "shared"
        ]
        if static := [region for variable, region in shared if not variable.is_extern]:
            trial.shared_use *= sum(map(Region.share_written, static)) / max(
                1, sum(each.size for each in static)
            )
        trial.dynamic_shared = max(
            (region.size for variable, region in shared if variable.is_extern), default=0
        )
        return trial, any(region.was_read_unwritten for _, region in shared)

    def _run(self, threads: Threads, most_work: int) -> None:
        code, trial = self._code, threads.trial
        waiting: dict[int, Array] = {0: threads.mask}
        meeting: tuple[dict[int, Array], ...] = ({}, {})
        cost, steps, decided_by = 4 + threads.count // 700, 0, 0

        def park(where: dict[int, Array], position: int, mask: Array) -> None:
            if code[position].opcode not in ("ret", "exit") or code[position].guard:
                where[position] = where[position] | mask if position in where else mask

        while waiting or any(meeting):
            has_met = not waiting
            if has_met:
                met = next(filter(None, meeting))
                threads.phase += threads.count * (met is meeting[1])
                position = min(met)
                threads.select(met.pop(position))
            else:
                position = min(waiting)
                threads.select(waiting.pop(position))
            while True:
                if position in waiting:
                    threads.select(threads.mask | waiting.pop(position))
                threads.others_wait = bool(waiting or meeting[0] or meeting[1])
                instruction, mask = code[position], threads.mask
                opcode = instruction.opcode
                if opcode in _MEETINGS and not has_met:
                    park(meeting[_MEETINGS[opcode] and "warp" not in instruction.modifiers], position, mask)
                    break
                has_met, steps = False, steps + 1
                trial.work += cost * (8 if opcode in MEMORY else 1)
                if trial.work > most_work:
                    raise Unfinished
                taken, rest = mask, None
                if instruction.guard:
                    read, union = self._guards[position]
                    holds, decided_by = read(threads), union(threads)
                    threads.guarding |= 0 if decided_by & DATA else decided_by
                    if steps > _PATIENCE and position in self._exits:
                        holds, trial.is_comparable = np.array([self._exits[position]]), False
                    taken = mask & holds
                    if not (count := np.count_nonzero(taken)):
                        position += 1
                        continue
                    rest = mask ^ taken if count < len(threads.lanes) else None
                if opcode in ("bra", "brx", "ret", "exit", "trap") or _is_assertion(instruction):
                    if rest is not None:
                        park(waiting, position + 1, rest)
                    if opcode == "bra":
                        park(waiting, self._target(instruction), taken)
                    elif opcode == "brx":
                        index = reader(instruction.operands[0], DTYPES["u32"])(threads)
                        table = self._kernel.branch_targets[getattr(instruction.operands[1], "name", "")]
                        for number, label in enumerate(table):
                            if (chosen := taken & (index == number)).any():
                                park(waiting, self._labels[label], chosen)
                    elif opcode not in ("ret", "exit") and not decided_by & DATA:
                        trial.fault, trial.faults = trial.fault or "fails an assertion", trial.faults + 1
                    break
                if position not in self._steps:
                    self._steps[position] = step(instruction, self._used)
                if rest is None:
                    self._steps[position](threads)
                else:
                    threads.select(taken)
                    threads.others_wait = True
                    self._steps[position](threads)
                    threads.select(mask)
                position += 1

    def _target(self, branch: Instruction) -> int:
        target = branch.operands[0]
        return self._labels[target.name] if isinstance(target, Symbol) else len(self._code) - 1

    def _ways_out(self) -> dict[int, bool]:
        """For each branch that can leave a loop which writes only local memory: whether taking it does."""
        writes = np.cumsum(
            [0, *(each.opcode in ("st", "atom", "red") and spaces(each) != ["local"] for each in self._code)]
        )
        branches = {at: self._target(each) for at, each in enumerate(self._code) if each.opcode == "bra"}
        exits = {}
        for last, first in branches.items():
            if first <= last and writes[last] == writes[first]:
                if self._code[last].guard:
                    exits[last] = False
                else:
                    exits |= {
                        at: True for at in range(first, last) if not first <= branches.get(at, at) <= last
                    }
        return exits

    def _find(self, fill: int, threads: Threads, name: str) -> Region | None:
        variable = self._declared.get(name)
        if name == "%envreg2":  # The low half of the address at which NVIDIA's `grid.sync()` counts blocks.
            return threads.space.add(Region("the grid's barrier", np.zeros(8, np.uint8)), is_near=True)
        if variable is None:
            return None
        zeros = np.zeros(variable.size, np.uint8)
        copies = {"shared": threads.count // threads.per_block, "local": threads.count}.get(variable.space, 1)
        threads.trial.work += copies * variable.size // 30
        if copies * variable.size > 1 << 28:
            raise Unfinished
        if variable.space == "shared" and variable.is_extern:  # All such variables start at one place.
            if (region := threads.regions.get("")) is None:
                region = Region("its shared memory", _NOTHING, grows=True, copies=threads.block_of, fill=fill)
                threads.regions[""] = threads.space.add(region, is_near=True)
            return region
        if variable.space == "shared":
            region = Region("a shared array", zeros, copies=threads.block_of, fill=fill)
        elif variable.space in ("local", "param"):
            region = Region("a local array", zeros, copies=threads.all)
            region.is_local = True
        else:
            contents = self._variable(name)
            region = Region(name, zeros if contents is None else contents)
            region.sources = VARIABLES
        return threads.space.add(region, is_near=variable.space != "global")


def _widened(seen: Footprint, possible: Footprint) -> Footprint:
    """With the places that other data would have it write."""
    more = len(possible.written) - len(seen.written)
    if possible.is_scattered or more < 0:
        return seen
    data, written = np.pad(seen.data, (0, more)), np.pad(seen.written, (0, more))
    return replace(
        possible,
        data=data,
        written=written | possible.written,
        is_reread=seen.is_reread,
        is_lowered=seen.is_lowered,
    )


def _is_assertion(instruction: Instruction) -> bool:
    return instruction.opcode == "call" and CallOperands.of(instruction).name == "__assertfail"


def _parameters(count: int, bits: int) -> frozenset[int]:
    found = {index for index in range(count) if bits & FIRST_PARAMETER << index}
    return frozenset(found | {trials.VARIABLES} if bits & VARIABLES else found)
