"""How a pipeline's threads wait for each other, and how a failure ends them all."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Sequence

from yarpgpu.base.meter import Meter
from yarpgpu.compute.interface import IGPUDevice
from yarpgpu.errors import DeviceError, KernelFault
from yarpgpu.flow.engine.faults import Faults
from yarpgpu.flow.parts.trace import Trace

_log = logging.getLogger(__name__)


class Aborted(BaseException):
    """Unwinds a component once the pipeline has failed. `except Exception` in its code lets this pass."""


class Control:
    """What all threads of one pipeline share."""

    caller: threading.Thread
    """Stands for them all, so that a device which others use too gives this pipeline its own faults."""

    def __init__(self, gpu: IGPUDevice, *, drops_faults: bool, patience: float) -> None:
        self.gpu = gpu
        self.faults = Faults(gpu, drops=drops_faults)
        self.patience = patience
        self.lock = threading.RLock()
        """Guards all links, rings and waiting. No component's code runs under it, nor any device call."""
        self.changed = threading.Condition(self.lock)
        self.waiters: Sequence[Waiter] = ()
        self.trace: Trace | None = None
        self.stopped = False
        """Whether the sources were told to end."""
        self.failed = False
        self.error: BaseException | None = None
        """The first error, until `wait` has raised it."""

    def fail(self, error: BaseException | None, node: Waiter | None = None) -> None:
        """Stop everything. Later errors are mostly echoes of the first, and are only logged."""
        with self.lock:
            # A restart fails the calls of all threads, and only one of them gets the fault that caused it.
            is_cause = isinstance(error, KernelFault) and isinstance(self.error, DeviceError)
            was_left = node is not None and node.done
            if was_left or (self.failed and not is_cause):
                if error is not None and error is not self.error:
                    _log.info("%s also failed: %r", node.name if node else "the pipeline", error)
                return
            self.failed, self.error = True, error
            if error is not None and node is not None:
                vars(error).setdefault("__notes__", []).append(node.place)  # `add_note` needs Python 3.11.
            for each in self.waiters:
                each.end()
                each.wake()
            self.changed.notify()


class Waiter:
    """The part of a node that sleeps and is woken. All methods but `end` need the lock."""

    def __init__(self, control: Control, component: object, name: str) -> None:
        self.name = name
        self.component = component
        self.control = control
        self.gpu = control.gpu
        self.lock = control.lock
        self.meter = Meter()
        self.is_guest = False
        self.waiting: object = None
        """What it sleeps on: a ring for a slot, a link for room, or itself for input."""
        self.sleeps = 0
        self.ending_since: float | None = None
        self.alerted = False
        """Whether some component has met a fault since this one last waited for input."""
        self.done = False
        self._alarm = threading.Lock()
        self._alarm.acquire()

    @property
    def place(self) -> str:
        return f"in the pipeline's component {self.name!r}"

    def end(self) -> None:
        with self.lock:
            if self.ending_since is None:
                self.ending_since = time.monotonic()
                self.wake()

    def check_running(self) -> None:
        if self.control.failed or self.done:
            raise Aborted

    def sleep(self, reason: object, seconds: float = -1) -> None:
        self.check_running()
        self.waiting = reason
        self.sleeps += 1
        self.lock.release()
        try:
            woken = self._alarm.acquire(timeout=seconds)
        finally:
            self.lock.acquire()
        if not woken and self.waiting is None:  # Woken just too late.
            self._alarm.acquire()
        self.waiting = None
        self.check_running()

    def wake(self) -> None:
        if self.waiting is not None and not (self.is_guest and self.waiting is self):
            self.waiting = None
            self._alarm.release()
