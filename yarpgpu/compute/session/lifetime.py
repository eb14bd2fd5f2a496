"""How an open driver ends: by `close`, from any thread or a signal handler; at exit; or by a fork."""

from __future__ import annotations

import ctypes
import logging
import threading
import time
import weakref
from typing import Any

from yarpgpu.base.messages import warn
from yarpgpu.base.system import at_fork
from yarpgpu.compute.session.backlog import Backlog
from yarpgpu.compute.session.copier import Copier
from yarpgpu.compute.session.findings import Bounds
from yarpgpu.compute.session.pool import Pool
from yarpgpu.contract import DeviceDriver, FullDriver
from yarpgpu.errors import DeviceError, KernelFault

_EXIT_PATIENCE_SECONDS = 2
"""How long an exit waits for a daemon thread's call, which may be a kernel that never ends."""

_log = logging.getLogger(__name__)


class State:
    """Read without the lock."""

    closed = False
    direct = True
    """The device is open, and no thread is recording or abandoned: one test, for the quick paths."""
    forked = False
    """The device is closed because it belongs to the parent process."""
    exiting = False
    """The device is closed because the interpreter exits."""

    def __init__(self) -> None:
        self.waiters: set[threading.Thread] = set()
        """The threads in the driver's `wait_for_event`, which must leave it before it closes."""


class Lifetime:
    """Frees a session's resources. It is the session's finalizer, so it holds no strong reference to it."""

    def __init__(
        self,
        session: object,
        driver: FullDriver,
        backlogs: tuple[Backlog, ...],
        bounds: Bounds,
        copier: Copier,
        pools: tuple[Pool[Any], ...],
    ) -> None:
        self.lock: Any = threading.RLock()
        self.state = State()
        self._driver = driver
        self._backlogs = backlogs
        self._bounds = bounds
        self._copier = copier
        self._pools = pools
        self.ended = False
        """Unlike `state.closed`, this is false while `close` waits for kernels."""
        self._finalizer = weakref.finalize(session, self._end_unasked)
        _all.add(self)

    def is_in_call(self) -> bool:
        """Whether this thread holds the lock."""
        return bool(self.lock._is_owned())

    def close(self) -> None:
        """Waits for another thread's call. After Ctrl-C, a second `close` or the exit does the rest."""
        if not self.is_in_call():
            self._end()
        elif not self.state.closed:
            # A signal handler or a finalizer, in the middle of a call that still needs its memory.
            self._refuse_calls()
            threading.Thread(target=self._end, name="yarpgpu-close", daemon=True).start()

    def _refuse_calls(self) -> None:
        self.state.closed, self.state.direct = True, False

    def _end_unasked(self) -> None:
        """The finalizer. It runs at exit, or when the session is collected and so has no users left."""
        if self not in _all:  # Ctrl-C cut `__init__` short, so the opener still has to close the driver.
            return
        self.state.exiting = True
        self._refuse_calls()
        if self.lock.acquire(timeout=_EXIT_PATIENCE_SECONDS):
            try:
                self._end()
            finally:
                self.lock.release()

    def _end(self) -> None:
        with self.lock:
            if self.ended:
                return
            self._refuse_calls()
            try:
                self._empty()
            except DeviceError as error:
                _log.info("closing a device that has failed: %s", error)
            except Exception:
                self._close_driver()
                raise
            self._close_driver()

    def _empty(self) -> None:
        self._copier.close()
        try:
            self._backlogs[0].drain()
            for backlog in self._backlogs[1:]:
                backlog.flush()
            if unheard := self._bounds.close():
                raise unheard
        except KernelFault as fault:
            warn(f"a kernel had failed before the device was closed: {fault}")
        for pool in self._pools:
            pool.close()

    def _close_driver(self) -> None:
        for backlog in self._backlogs:
            backlog.discard()
        while any(thread.is_alive() for thread in self.state.waiters - {threading.current_thread()}):
            time.sleep(1e-4)
        self.ended = True
        try:
            self._driver.close()
        finally:
            _all.discard(self)
            self._finalizer.detach()

    def _enter_child(self) -> None:
        """After a fork, in the child. The other threads are gone, so their calls count as interrupted."""
        if not self.is_in_call():
            self.lock._at_fork_reinit()
        if self.ended or self._driver.capabilities.survives_fork:
            return
        self._refuse_calls()
        self.state.forked = self.ended = True
        # Leak this and the session, or a library's finalizers would release what the parent still uses.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((self, self._finalizer.detach())))


_all: set[Lifetime] = set()
"""The lifetimes that have not ended."""


def close_driver(driver: DeviceDriver) -> None:
    """Close a driver whose opening was cut short, through its session if it has one already."""
    owner = next((lifetime for lifetime in list(_all) if lifetime._driver is driver), driver)
    owner.close()


def _after_fork() -> None:
    for lifetime in list(_all):
        lifetime._enter_child()


at_fork(after_in_child=_after_fork)
