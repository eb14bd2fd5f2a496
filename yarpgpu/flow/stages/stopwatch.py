"""Times a stage by the device's clock, and never waits for the device to do so."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from yarpgpu.compute.interface import session_of
from yarpgpu.errors import DeviceError, Error
from yarpgpu.flow.engine.graph import Node

SECONDS_BETWEEN_SAMPLES = 0.25


class Stopwatch:
    """It uses the driver's own events, since asking an `Event` would raise a fault that is another call's."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._session = session_of(node.gpu)
        self._laps: deque[tuple[Any, Any, int]] = deque()
        self._origin: tuple[Any, float] | None = None
        """For a trace: an event, and the host's time when the device reached it."""

    @contextlib.contextmanager
    def lap(self, sequence: int) -> Iterator[None]:
        session, driver = self._session, self._session.driver
        with session.lock:
            session.check_open()
            self._collect()
            if self._node.control.trace and self._origin is None:
                event = driver.record_event(timed=True)
                driver.synchronize()
                self._origin = event, time.perf_counter()
            start = driver.record_event(timed=True)
        try:
            yield
            with session.lock:
                session.check_open()
                self._laps.append((start, driver.record_event(timed=True), sequence))
        except BaseException:
            self._free(start)
            raise

    def close(self) -> None:
        with self._session.lock, contextlib.suppress(Error):  # The pipeline has reported a failed device.
            self._session.check_open()
            if not self._node.control.failed:
                self._collect()
        while self._laps:
            self._free(*self._laps.pop()[:2])
        self._forget_origin()

    def _collect(self) -> None:
        node, driver = self._node, self._session.driver
        while self._laps and driver.event_done(self._laps[0][1]):
            start, end, sequence = self._laps.popleft()
            try:
                node.tally.device_times.append(seconds := driver.seconds_between(start, end))
                if node.control.trace and self._origin:
                    began = self._origin[1] + driver.seconds_between(self._origin[0], start)
                    node.control.trace.device(node.name, began, seconds, sequence)
            except DeviceError:
                if not driver.capabilities.recovers:
                    raise
                self._forget_origin()  # A restart has taken the events.
            finally:
                self._free(start, end)

    def _forget_origin(self) -> None:
        if self._origin:
            self._free(self._origin[0])
        self._origin = None

    def _free(self, *events: Any) -> None:
        with self._session.lock:
            for event in () if self._session.closed else events:
                self._session.driver.free_event(event)
