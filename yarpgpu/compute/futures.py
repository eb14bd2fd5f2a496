"""Ways to learn how far a device has come without stopping it: events, and reads that arrive later."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from yarpgpu.compute.hostmemory import Array, as_bytes, is_packed, lease_of, native
from yarpgpu.compute.messages import describe
from yarpgpu.compute.session import HOST_POOL_LIMIT, SMALL_READ, Session
from yarpgpu.compute.transfers import Transfers
from yarpgpu.driver import Span
from yarpgpu.errors import ArgumentError

_SPIN_SECONDS = 1e-3
_LONGEST_NAP = 1e-3


class Future:
    """A copy that is on its way to the host, from `DeviceArray.numpy_async`."""

    __slots__ = ("_array", "_session", "_ticket")

    def __init__(self, session: Session, ticket: int, array: Array) -> None:
        self._session = session
        self._ticket = ticket
        self._array = array

    def done(self) -> bool:
        """Whether the copy has arrived. Never waits for the device."""
        session = self._session
        if self._ticket <= session.backlog.finished:
            return True
        with session.lock:
            if self._ticket > session.backlog.finished:
                session.check_open()
            return session.backlog.has_reached(self._ticket)

    def result(self) -> Array:
        """Wait for the copy, but not for later calls, and return it. It stays valid after `close`."""
        if self._ticket > self._session.backlog.finished and not self.done():
            _wait_until(self.done)
        return self._array

    def __repr__(self) -> str:
        return f"<Future of {self._array.dtype} {self._array.shape} from {self._session.name}>"


class Event:
    """A point in a device's work, from its `event`: after all calls before it, and before all later ones."""

    __slots__ = ("_handle", "_session")

    def __init__(self, session: Session, handle: Any) -> None:
        self._session = session
        self._handle = handle

    def done(self) -> bool:
        """Whether the device has come to this point. Never waits."""
        with self._session.lock:
            self._session.check_open()
            return self._session.driver.event_done(self._handle)

    def wait(self) -> None:
        """Block until the device has come to this point."""
        _wait_until(self.done)

    def seconds_since(self, start: Event) -> float:
        """The time from `start` to this event, by the device's clock. Waits for both."""
        if not isinstance(start, Event) or start._session is not self._session:
            raise ArgumentError(f"seconds_since: got {describe(start)}; pass an event of the same device")
        start.wait()
        self.wait()
        with self._session.lock:
            self._session.check_open()
            return self._session.driver.seconds_between(start._handle, self._handle)

    def __del__(self) -> None:
        self._session.backlog.later.append(partial(self._session.driver.free_event, self._handle))


def start_read(session: Session, span: Span, out: Array) -> Future:
    """Needs the session's lock. `out` is written as late as when the future is asked."""
    nbytes = span.nbytes
    if nbytes and not session.capabilities.host_is_device:
        if out.base is not None and lease_of(out) and is_packed(out):
            event = session.driver.start_download(as_bytes(out), span)
            return Future(session, session.backlog.add(event, lambda: out), out)  # That keeps it alive.
        pool = session.small_reads if nbytes <= SMALL_READ else session.staging
        if pool.make_room(nbytes, HOST_POOL_LIMIT):
            block, memory = pool.take(nbytes)
            event = session.driver.start_download(memory[:nbytes], span)

            target = out.view(np.ndarray)  # Whatever the caller does to its flags or its shape meanwhile.

            def deliver() -> None:
                target[...] = np.ndarray(target.shape, native(target.dtype), memory)
                pool.give_back(block)

            return Future(session, session.backlog.add(event, deliver), out)
        session.backlog.drain()  # Page-locked memory has run out. Earlier reads must still arrive first.
    with Transfers(session) as transfers:
        transfers.download(np.asarray(out), span)
    return Future(session, 0, out)


def _wait_until(done: Callable[[], bool]) -> None:
    """Polls, so that other threads can use the device meanwhile, and Ctrl-C works."""
    start = time.perf_counter()
    while not done():
        waited = time.perf_counter() - start
        if waited > _SPIN_SECONDS:
            time.sleep(min(waited / 16, _LONGEST_NAP))
