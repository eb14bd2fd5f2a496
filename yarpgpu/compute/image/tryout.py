"""A rehearsal's stage for code that cannot be read: the device, with scratch memory between guard bands.

Runs over differently filled outputs show what was written. One more, over differently filled bands, shows
whether a result came from outside the frames.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.compute.launch.entry import Entry
from yarpgpu.compute.session.module import LoadedModule
from yarpgpu.contract import Argument, Dim3, Span
from yarpgpu.errors import ArgumentError, DeviceError, KernelFault, ProgramError
from yarpgpu.rehearsal.trial import (
    MOST_OUTPUT,
    MOST_TABLE,
    Footprint,
    Memory,
    StructOfPointers,
    Trial,
    Unfinished,
)
from yarpgpu.rehearsal.verdicts.fitting import reach

_BAND = 1 << 16
_WORK = 5000
_MARGIN = 1 << 26
"""Unwatched bytes before the arrays, and three times as many behind. A wrong guess of the sizes can send a
kernel far: as far as the cube of a stand-in's side."""


class Tryout:
    """Needs the session's lock, and `close`."""

    def __init__(self, entry: Entry, names: Sequence[str]) -> None:
        self._entry, self._names, self._session = entry, names, entry.session
        self._scratch: Span | None = None

    def close(self) -> None:
        scratch, self._scratch = self._scratch, None
        if scratch and not self._session.driver.has_failed():
            self._session.driver.free(scratch.buffer)

    def run(self, grid: Dim3, block: Dim3, arguments: Sequence[bytes | Memory], most_work: int) -> Trial:
        entry, threads = self._twin, math.prod((*grid, *block))
        if entry.info.indexing and entry.info.indexing.exact and not entry.info.required_block:
            # It knows nothing of blocks, and a driver may compile it again for each.
            grid, block = (grid[0] * block[0], grid[1] * block[1], grid[2] * block[2]), (1, 1, 1)
        if threads > 20 * most_work or not entry.geometry.allows(grid, block):
            raise Unfinished
        if any(isinstance(each, StructOfPointers) for each in arguments):
            return Trial(fault="would reach the arrays in its struct", faults=1)
        frame = max(len(each.contents) for each in arguments if isinstance(each, Memory))
        room = 16 * frame + 8 * threads
        try:
            while True:
                trial = self._observe(grid, block, arguments, room)
                if room > MOST_OUTPUT or not any(len(f.data) > room // 2 for f in trial.footprints.values()):
                    return trial
                room *= 4
        except (ArgumentError, KernelFault) as refusal:
            if self._session.driver.has_failed():
                raise
            return Trial(fault=f"fails ({refusal})", faults=1, work=_WORK + room // 40)

    @cached_property
    def _twin(self) -> Entry:
        """A second copy of the code, where the first has variables that a kernel could change."""
        entry, driver = self._entry, self._session.driver
        executable = entry.module.executable
        if not executable.is_cuda:
            return entry
        module = LoadedModule(self._session, executable)
        for variable in executable.variables:
            with contextlib.suppress(DeviceError, ProgramError):
                driver.copy(
                    *(driver.variable(each.handle, variable.symbol) for each in (module, entry.module))
                )
        return Entry(module, entry.info)

    def _observe(self, grid: Dim3, block: Dim3, arguments: Sequence[bytes | Memory], room: int) -> Trial:
        memories = {index: each for index, each in enumerate(arguments) if isinstance(each, Memory)}
        # Nothing checks the reads of machine code later, so its tables have to end here where they really do.
        is_blind = self._entry.info.indexing is None
        bounded = {
            i
            for i, m in memories.items()
            if m.kind == "frame" or (is_blind and 0 < len(m.contents) < MOST_TABLE)
        }
        sizes = {
            i: len(m.contents) if i in bounded else -(-max(room, len(m.contents)) // 16) * 16
            for i, m in memories.items()
        }

        def run(fill: int, band: int) -> dict[int, tuple[Array, Array]]:
            before = {}
            for index, memory in memories.items():
                before[index] = np.full(2 * _BAND + sizes[index], band * (index in bounded), np.uint8)
                before[index][_BAND:-_BAND] = fill * (memory.kind == "output")
                before[index][_BAND:][: len(memory.contents)] = memory.contents
            return self._launch(grid, block, arguments, before)

        zeros, ones, banded = run(0, 0), run(0xFF, 0), run(0, 0xFE)
        trial = Trial(work=_WORK + sum(sizes.values()) // 40)
        if any((zeros[i][1] != banded[i][1])[_BAND:-_BAND].any() for i in memories):
            again = run(0, 0)
            trial.is_comparable = all(np.array_equal(zeros[i][1], again[i][1]) for i in memories)
        for index, memory in memories.items():
            first, second, third = (each[index][1][_BAND:-_BAND] for each in (zeros, ones, banded))
            changed = np.logical_or.reduce([np.not_equal(*each[index]) for each in (zeros, ones, banded)])
            written, leaks = changed[_BAND:-_BAND], (first != third) & trial.is_comparable
            if strays := np.count_nonzero(changed) - np.count_nonzero(written):
                trial.fault = trial.fault or f"writes outside {self._names[index]}"
            elif leaks.any():
                trial.fault = trial.fault or "reads outside its input"
            trial.faults += int(strays + np.count_nonzero(leaks))
            written &= ~leaks
            end = len(first) if memory.kind == "frame" else reach(written)
            is_reread = bool((written & (first != second)).any()) and trial.is_comparable
            trial.footprints[index] = Footprint(first[:end], written[:end], None, is_reread=is_reread)
        return trial

    def _launch(
        self, grid: Dim3, block: Dim3, arguments: Sequence[Any], before: dict[int, Array]
    ) -> dict[int, tuple[Array, Array]]:
        """Each array with its bands, before and after."""
        driver, entry = self._session.driver, self._twin
        # A gap as long as the array keeps most overruns out of the next one.
        steps = (-(-len(contents) // _BAND) * 2 * _BAND for contents in before.values())
        *starts, end = itertools.accumulate(steps, initial=_MARGIN)
        if self._scratch is None or self._scratch.nbytes < end + 2 * _MARGIN:
            self.close()
            size = end + 3 * _MARGIN
            self._scratch = Span(self._session.with_room(partial(driver.allocate, size)), 0, size)
        given: list[Argument] = list(arguments)
        spans = {
            i: Span(self._scratch.buffer, start, len(before[i]))
            for i, start in zip(before, starts, strict=True)
        }
        for index, span in spans.items():
            driver.upload(span, before[index])
            given[index] = Span(span.buffer, span.offset + _BAND, span.nbytes - 2 * _BAND)
        driver.launch(entry.handle, grid, block, entry.geometry.usual_shared, given)
        results = {index: (contents, np.empty_like(contents)) for index, contents in before.items()}
        for index, span in spans.items():
            driver.download(results[index][1], span)
        return results
