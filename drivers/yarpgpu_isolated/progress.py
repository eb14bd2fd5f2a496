"""In the worker: follows the subdevice, reports its events, and notes each progress on the parent's clock.

The timeout is for one kernel. A GPU queues them, so each is followed by a *mark*, an event whose arrival is
progress. While a mark is outstanding, nothing else counts as progress.
"""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from yarpgpu.driver import FullDriver

_MOST_MARKS = 256
_SHORTEST_NAP, _LONGEST_NAP = 5e-5, 1e-3


class Progress:
    def __init__(
        self, driver: FullDriver, clock: memoryview[float] | None, report: Callable[[list[int]], None]
    ) -> None:
        """`clock` is None where there is no timeout."""
        self._driver = driver
        self._clock = clock
        self._report = report
        self._marks: deque[Any] = deque()
        self._lanes: dict[str, dict[int, Any]] = {}
        """The events that are not done. Those of one lane arrive in order."""
        self.spin_seconds = 0.0

    @property
    def is_watched(self) -> bool:
        return self._clock is not None

    @property
    def is_outstanding(self) -> bool:
        return bool(self._marks or self._lanes)

    def nap_after(self, waited: float) -> float:
        return 0.0 if waited < self.spin_seconds else min(max(waited / 16, _SHORTEST_NAP), _LONGEST_NAP)

    def wind(self) -> None:
        if self._clock is None:
            return
        marks, moved = self._marks, False
        while marks and self._driver.event_done(marks[0]):
            self._driver.free_event(marks.popleft())
            moved = True
        if moved or not marks:
            self._clock[0] = time.monotonic()

    def mark(self) -> None:
        if self._clock is not None:
            self._marks.append(self._driver.record_event(timed=False))
            self.settle(_MOST_MARKS)

    def settle(self, leaving: int = 0) -> None:
        """Call this before whatever may block behind kernels, so that they are timed one by one."""
        start = time.monotonic()
        while len(self._marks) > leaving:
            if nap := self.nap_after(time.monotonic() - start):
                time.sleep(nap)
            self.wind()

    def wait_for_kernels(self) -> None:
        """Unlike `synchronize`, this leaves the copies beside them running, and reports events meanwhile."""
        event, start = self._driver.record_event(timed=False), time.monotonic()
        while not self._driver.event_done(event):
            self.wind()
            self.report_events()
            if nap := self.nap_after(time.monotonic() - start):
                time.sleep(nap)
        self._driver.free_event(event)
        self.wind()

    @contextlib.contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        """Stop the clock during slow work that is not a kernel, for at most this long."""
        if self._clock is None:
            yield
            return
        wound, start = self._clock[0], time.monotonic()
        self._clock[0] = wound + seconds
        try:
            yield
        finally:
            self._clock[0] = wound + time.monotonic() - start

    def follow(self, lane: str, number: int, event: Any) -> None:
        self._lanes.setdefault(lane, {})[number] = event

    def forget(self, number: int) -> None:
        for events in self._lanes.values():
            events.pop(number, None)

    def report_events(self) -> None:
        if not self._lanes:
            return
        done = []
        for lane, events in list(self._lanes.items()):
            while events and self._driver.event_done(events[first := next(iter(events))]):
                del events[first]
                done.append(first)
            if not events:
                del self._lanes[lane]
        if done:
            self._report(done)
