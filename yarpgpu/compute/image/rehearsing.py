"""Runs the search for one kernel's launch, or remembers what it found, in memory and on disk."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from yarpgpu.base import cache
from yarpgpu.base.hostmemory import Array
from yarpgpu.compute.launch.entry import Entry
from yarpgpu.compute.memory.storage import Storage
from yarpgpu.contract import Dim3, Span
from yarpgpu.errors import DeviceError, ProgramError
from yarpgpu.rehearsal import finding
from yarpgpu.rehearsal.finding import Finding
from yarpgpu.rehearsal.outline import Outline, outline_of
from yarpgpu.rehearsal.proposals.roles import Roles, Signature
from yarpgpu.rehearsal.proposals.rules import Rules
from yarpgpu.rehearsal.proposals.scenes import PERIOD, Invocation, Number, Scene, Table, stand_ins
from yarpgpu.rehearsal.trial import MOST_TABLE, VARIABLES, Stage

if TYPE_CHECKING:
    from yarpgpu.rehearsal.finding import Element
    from yarpgpu.rehearsal.terms import Term

_REMEMBERED = 64


class Rehearser:
    """Its methods need the session's lock."""

    def __init__(self, entry: Entry, pixels_per_thread: int) -> None:
        self._entry, self._per_thread = entry, pixels_per_thread
        executable, home = entry.module.executable, Path(finding.__file__).parent
        ours = cache.code_key(home, home.parent / "ptx")
        parameters = [
            (each.name, each.size, each.type and each.type.spelling) for each in entry.info.parameters
        ]
        self._key = cache.key(
            ours, executable.ptx or executable.code.data, repr((entry.info.symbol, parameters))
        )
        self.outline = self._read_outline() if executable.ptx else None
        self.signature = Signature(entry.info.parameters, self.outline)
        self._known: dict[str, list[tuple[Any, Finding]]] = {}
        self.rests_on_variables = False
        """Whether any finding has."""

    def find(
        self,
        call: Invocation,
        options: Sequence[Roles],
        elements: Callable[[Roles], list[Element]],
        stated: Callable[[Roles], list[tuple[Term, ...] | None]],
        block: Dim3 | None,
        **switches: Any,
    ) -> Finding:
        """`switches` are those of a `Question`."""
        arrays = [
            each.shape
            if isinstance(each, Table)
            else type(each)
            if isinstance(each, Number | bytes)
            else each
            for each in (*call.inputs, *call.extras)
        ]
        geometry = self._entry.geometry
        outputs = [(elements(roles), stated(roles)) for roles in options]
        is_narrow = min(call.width, call.height) < PERIOD
        asked = (
            stand_ins(call.width, call.height, self.outline),
            arrays,
            options,
            outputs,
            block,
            is_narrow,
            switches,
            geometry.limits,
        )
        key = cache.key(
            self._key,
            repr(
                (asked, self._per_thread, str(self._entry.session.capabilities.target) * (not self.outline))
            ),
        )
        if key not in self._known:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            self._known[key] = finding.load(cache.read(key) or b"[]")
        known = self._known[key]
        for premises, found in known:
            if premises == self._premises(call, found):
                return found

        from yarpgpu.rehearsal.search import search
        from yarpgpu.rehearsal.verdicts.question import Question

        rules = Rules(self._entry.info, self.outline, block, geometry.most_threads, self._per_thread)
        with self._stage() as stage:
            found = search(
                Question(
                    stage,
                    self.signature,
                    self.outline,
                    rules,
                    call,
                    options,
                    elements,
                    stated,
                    geometry.allows,
                    **switches,
                )
            )
        known[:] = (self._premises(call, found), found), *known[: _REMEMBERED - 1]
        cache.write(key, finding.dump([entry for entry in known if not self._needs_variables(entry[1])]))
        self.rests_on_variables |= self._needs_variables(found)
        return found

    def _needs_variables(self, found: Finding) -> bool:
        return VARIABLES in found.rests_on and bool(self._entry.module.executable.variables)

    def _premises(self, call: Invocation, found: Finding) -> Any:
        """All about a call that a finding rests on, beyond its key."""
        sizes = (
            [(call.width, call.height)]
            if found.needs_size
            else stand_ins(call.width, call.height, self.outline)
        )
        scenes = [Scene(call, found.roles, self.signature, *size) for size in sizes] if found.rests_on else []
        values = [
            given.hex()
            if isinstance(given := scene.given.get(index), bytes)
            else repr(scene.sizes.get(f"#{index}"))
            for scene in scenes
            for index in found.rests_on
        ]
        return *sizes, *values, self._entry.module.assignments * self._needs_variables(found)

    def _stage(self) -> contextlib.AbstractContextManager[Stage]:
        names = [
            each.name or f"argument {number}" for number, each in enumerate(self._entry.info.parameters, 1)
        ]
        if self.outline:
            from yarpgpu.rehearsal.ptx.machine import Machine

            return contextlib.nullcontext(
                Machine(*self._entry.syntax, names, self.outline, self._variable_reader())
            )
        from yarpgpu.compute.image.tryout import Tryout

        return contextlib.closing(Tryout(self._entry, names))

    def _variable_reader(self) -> Callable[[str], Array | None]:
        values: dict[str, Array | None] = {}

        def read(symbol: str) -> Array | None:
            if symbol not in values:
                values[symbol] = None
                with contextlib.suppress(
                    DeviceError, ProgramError
                ):  # Machine code may lack one that is unused.
                    span = self._entry.session.driver.variable(self._entry.module.handle, symbol)
                    values[symbol] = first_bytes(self._entry, span, span.nbytes)
            return values[symbol]

        return read

    def _read_outline(self) -> Outline:
        if stored := cache.read(self._key):
            return Outline(*finding.frozen(json.loads(stored)))
        outline = outline_of(*self._entry.syntax, self._entry.info.parameters)
        cache.write(self._key, json.dumps(outline).encode())
        return outline


def first_bytes(entry: Entry, memory: Span | Storage | Array, most: int = MOST_TABLE) -> Array:
    """A copy. Reading is no part of what a graph records."""
    if isinstance(memory, Storage):
        data = first_bytes(entry, memory.span, memory.span.nbytes if memory.padded else most)
        if not memory.padded:
            return data
        memory = np.ndarray(memory.shape, memory.dtype, data, 0, memory.padded)
    if isinstance(memory, np.ndarray):
        values = memory.flat[: most // memory.itemsize]
        return values.astype(values.dtype.newbyteorder("=")).view(np.uint8)
    data = np.empty(min(most, memory.nbytes), np.uint8)
    if len(data):
        entry.session.driver.download(data, Span(memory.buffer, memory.offset, len(data)))
    return data
