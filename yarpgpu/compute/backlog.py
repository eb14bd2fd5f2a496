"""What has to happen on the host once the device has come so far."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from yarpgpu.driver import Driver

# Asking a GPU costs microseconds, so entries that nobody waits for are looked at in batches.
_SWEEP_EVERY = 64


class Backlog:
    """Needs the device's lock, except for `later`. It must not keep the session alive."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._waiting: deque[tuple[Any, Callable[[], object]]] = deque()
        self.finished = 0
        """How many actions have run. They run in the order of `add`."""
        self.later: deque[Callable[[], object]] = deque()
        """For finalizers, which may run in the middle of a driver call. `tidy` runs these."""

    def add(self, event: Any, action: Callable[[], object]) -> int:
        """Run `action` some time after the driver's newest event. Returns its ticket, for `has_reached`."""
        self._waiting.append((event, action))
        ticket = self.finished + len(self._waiting)
        if len(self._waiting) % _SWEEP_EVERY == 0:
            self._sweep()
        return ticket

    def has_reached(self, ticket: int) -> bool:
        """Whether an action has run. It runs now, with those before it, if the device is past it."""
        if ticket > self.finished and self._driver.event_done(self._waiting[ticket - self.finished - 1][0]):
            self._finish(ticket - self.finished)
        return ticket <= self.finished

    def tidy(self) -> None:
        """Do all that can be done without waiting."""
        while self.later:
            self.later.popleft()()
        self._sweep()

    def drain(self) -> None:
        """Wait for the device, and do everything."""
        while self.later:
            self.later.popleft()()
        self._driver.synchronize()
        self._finish(len(self._waiting))

    def flush(self) -> None:
        """As `drain`, but without waiting where nothing is to be done."""
        if self._waiting or self.later:
            self.drain()

    def discard(self) -> None:
        self.later.clear()
        self._waiting.clear()

    def _sweep(self) -> None:
        while self._waiting and self.has_reached(self.finished + 1):
            pass

    def _finish(self, count: int) -> None:
        for _ in range(count):
            event, action = self._waiting[0]
            action()  # Before it counts as finished: futures read that without the lock.
            self._waiting.popleft()
            self.finished += 1
            self._driver.free_event(event)
