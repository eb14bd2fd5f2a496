"""Chooses how each launch is bounds-checked, and remembers the launches that are proven.

A launch runs the kernel's twin, or else is checked from outside. Where one clean run proves the next, the
user's own code runs from then on. docs/bounds.md has the rules.
"""

from __future__ import annotations

import logging
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from math import prod
from operator import itemgetter
from typing import Any, TypeAlias

from yarpgpu.compute.bounds.outside import Outside
from yarpgpu.compute.bounds.twins import LoadedTwin
from yarpgpu.compute.session.findings import MOST_PROOFS
from yarpgpu.compute.session.module import LoadedModule
from yarpgpu.compute.session.overruns import parameter_at
from yarpgpu.contract import Argument, Dim3, KernelInfo, Span
from yarpgpu.errors import DeviceError, ProgramError

LaunchShape: TypeAlias = tuple[Dim3, Dim3, int]
"""A checked grid, block and amount of shared memory."""
Inner: TypeAlias = Mapping[int, Span]
"""The arrays in the pointer fields of structs, by each field's offset among the parameters."""

_ALIGNMENT = 32
_SHARED_FOR_TWIN = 64
_NULL = Span(None, 0, 0)
_pack_word = struct.Struct("<Q").pack

_log = logging.getLogger(__name__)


def check_for(module: LoadedModule, info: KernelInfo, handle: Any) -> Check | None:
    """The kernel's checker, or None if checks are off, left to the driver, or it cannot overrun."""
    session = module.session
    is_wanted = session.checks and not session.capabilities.checks_bounds
    can_overrun = not info.reach or any(info.reach)
    return Check(module, info, handle) if is_wanted and can_overrun else None


class Check:
    """The bounds checks of one kernel. It does no work before the first launch. Needs the session's lock."""

    def __init__(self, module: LoadedModule, info: KernelInfo, handle: Any) -> None:
        self._module, self._info = module, info
        self._outside = Outside(module, info, handle)
        self._twins: dict[tuple[tuple[int, ...], int], LoadedTwin | None] = {}
        self._trials: dict[Hashable, CheckedLaunches] = {}

    def trial(self, shape: LaunchShape, arguments: Sequence[Argument], inner: Inner) -> CheckedLaunches:
        arrays = arrays_of(self._info, arguments, inner)
        extents = {at: (span.offset % _ALIGNMENT, span.nbytes) for at, span in arrays.items()}
        key = shape, *extents.items(), *(span is _NULL for span in arrays.values())
        if key not in self._trials:
            twin = self._twin(tuple(sorted(arrays)), 0) if self._has_room_for_twin(shape[2]) else None
            if twin and twin.most_threads < prod(shape[1]):  # A twin needs more registers than its kernel.
                twin = self._twin(tuple(sorted(arrays)), prod(shape[1]))
                twin = twin if twin and twin.most_threads >= prod(shape[1]) else None
            if len(self._trials) >= MOST_PROOFS:
                self._trials.clear()
            limits = twin.twin.pack(twin.number, extents) if twin else b""
            self._trials[key] = CheckedLaunches(
                self._module, self._info, shape, arguments, twin or self._outside, limits
            )
        return self._trials[key]

    def _has_room_for_twin(self, shared: int) -> bool:
        """In a translated twin, threads that have ended tell the others so through shared memory."""
        device = self._module.session.capabilities
        left = device.max_shared_bytes - self._info.static_shared_bytes - shared
        return not device.target.clang_only or left >= _SHARED_FOR_TWIN

    def _twin(self, pointers: tuple[int, ...], threads: int) -> LoadedTwin | None:
        if (pointers, threads) not in self._twins:
            twin = None
            try:
                twin = LoadedTwin(self._module, self._info, pointers, threads)
            except (ProgramError, DeviceError) as error:
                if self._module.session.driver.has_failed():
                    raise
                _log.info("%s is checked from outside: %s", self._info.name, error)
            self._twins[pointers, threads] = twin
        return self._twins[pointers, threads]


class CheckedLaunches:
    """The launches of one kernel in one shape, on arrays of the same sizes and alignments.

    `key(arguments)` or `packed_key(parameters)` is in `proven` if that launch needs no more checking.
    """

    def __init__(
        self,
        module: LoadedModule,
        info: KernelInfo,
        shape: LaunchShape,
        arguments: Sequence[Argument],
        checker: LoadedTwin | Outside,
        limits: bytes,
    ) -> None:
        self._info, self._shape, self._checker, self._limits = info, shape, checker, limits
        self._driver, self._bounds = module.session.driver, module.session.bounds
        self.twin = checker if isinstance(checker, LoadedTwin) else None
        if isinstance(checker, Outside):
            steering = [index for index in checker.steering if isinstance(arguments[index], bytes)]
        else:
            steering = sorted({parameter_at(info, offset) for offset in checker.twin.steering or ()})
        self.is_provable = not self.twin or self.twin.twin.steering is not None
        self.proven: set[Hashable] = set()
        self.key: Callable[[Sequence[Any]], Hashable] = itemgetter(*steering) if steering else len
        if pointers := [index for index in steering if isinstance(arguments[index], Span)]:
            self.key = partial(_with_places, [index for index in steering if index not in pointers], pointers)
        layout, end = "<", 0
        for parameter in (info.parameters[index] for index in steering):
            layout += f"{parameter.offset - end}x{parameter.size}s"
            end = parameter.offset + parameter.size
        self.packed_key = struct.Struct(layout).unpack_from
        self._packed: tuple[bytes, bytes] | None = None
        """The twin's own parameters, before and after the serial number."""

    def launch(self, arguments: Sequence[Argument], inner: Inner) -> None:
        """Make a launch that is not proven. A twin's fault is left for `Bounds.settle` to raise."""
        checker, bounds, key = self._checker, self._bounds, self.key(arguments)
        if isinstance(checker, Outside):
            arrays = arrays_of(self._info, arguments, inner)
            checker.launch(
                self._shape, arguments, {at: span for at, span in arrays.items() if span is not _NULL}
            )
            bounds.prove(self.proven, key)
            return
        report, serial = bounds.span(), checker.begin()
        own: list[Argument] = [self._limits, _pack_word(serial), report, *checker.variables]
        self._driver.launch(checker.handle, *self._shape, [*arguments, *own])
        if self.is_provable:
            bounds.await_proof(serial, self.proven, key)

    def launch_packed(self, twin: LoadedTwin, parameters: bytes, key: Hashable) -> None:
        """As `launch`, for a driver with packed launches, which never restarts."""
        if self._packed is None:
            addresses = map(self._driver.address, (self._bounds.span(), *twin.variables))
            self._packed = twin.padding + self._limits, b"".join(map(_pack_word, addresses))
        (before, after), serial = self._packed, twin.begin()
        self._driver.launch_packed(twin.handle, self._shape, parameters + before + _pack_word(serial) + after)
        if self.is_provable:
            self._bounds.await_proof(serial, self.proven, key)

    def for_graph(self, twin: LoadedTwin, arguments: Sequence[Argument]) -> list[Argument]:
        """The arguments for the twin in a graph. Each replay must first call `twin.begin`."""
        return [*arguments, self._limits, _pack_word(0), self._bounds.span(), *twin.variables]


def arrays_of(info: KernelInfo, arguments: Sequence[Argument], inner: Inner) -> dict[int, Span]:
    """A launch's arrays, by the offsets of their pointers. A null pointer counts as an empty array."""
    return {
        parameter.offset: value if isinstance(value, Span) else _NULL
        for parameter, value in zip(info.parameters, arguments, strict=False)
        if isinstance(value, Span) or (parameter.type and parameter.type.kind == "pointer")
    } | dict(inner)


def _with_places(numbers: list[int], pointers: list[int], arguments: Sequence[Any]) -> Hashable:
    """The key for a kernel that branches on its pointers. Buffers go by id, as they need not be hashable."""
    key = tuple(map(arguments.__getitem__, numbers))
    for index in pointers:
        key += id(arguments[index][0]), arguments[index][1]
    return key
