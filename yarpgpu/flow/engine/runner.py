"""The loop that calls a component's hooks."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence

from yarpgpu.base.callers import working_for
from yarpgpu.base.meter import Meter, active_meter
from yarpgpu.compute import DeviceArray
from yarpgpu.compute.memory.futures import sleep_until
from yarpgpu.errors import ArgumentError, DeviceError, KernelFault
from yarpgpu.flow.engine.frame import Frame
from yarpgpu.flow.engine.gates import Gate
from yarpgpu.flow.engine.graph import Node
from yarpgpu.flow.engine.kept import KeptFrames, is_lost
from yarpgpu.flow.engine.ring import Ticket
from yarpgpu.flow.engine.waiting import Aborted


class Runner:
    def __init__(self, node: Node, gate: Gate | None = None) -> None:
        self.node = node
        self._gate = gate
        self._started = False
        self._canary: DeviceArray | None = None
        """A tiny array that is lost whenever the component's own arrays are."""
        self._kept = KeptFrames(node)
        self.guests = [Runner(guest) for guest in node.guests]
        node.catch_up = self._catch_up

    def run(self, wait_for_start: Callable[[], None]) -> None:
        """The body of the node's thread."""
        node = self.node
        working_for.set(node.control.caller)
        try:
            self._start()
            wait_for_start()
            node.move_here()
            self._guarded(self._serve if node.links else self._produce)
        except Aborted:
            pass
        finally:
            self.finish()

    def _catch_up(self) -> None:
        """Run a guest on the frame that its sender has just sent, on the sender's thread."""
        node = self.node
        link = node.links[0]
        if link.frames:
            with node.lock:
                node.waiting = None
                frames = (link.get(),)
            self._guarded(self._process, frames)
            node.waiting = node
        if node.component.wake_at is not None:
            raise ArgumentError(f"{node.name} sets wake_at, so it needs a thread; leave inline out")
        if node.ending_since is not None and not node.done:
            self.finish()

    def finish(self) -> None:
        """Flush and stop the component, and then its guests."""
        node = self.node
        if not self._started and node.done:
            return
        try:
            if not node.control.failed and not node.done:
                node.waiting = None
                self._guarded(self._call, node.component.finish, ())
                self._guarded(self._call, node.gpu.synchronize, ())  # A fault that nobody waited for.
        except Aborted:
            pass
        started, self._started, node.thread = self._started, False, None
        try:
            if started:
                node.component.stop()
        except BaseException as error:
            node.control.fail(error, node)
        self._canary = node.cause = None
        with node.lock:
            node.disconnect()
            self._rest()
        for guest in self.guests:
            guest.finish()

    def finish_here(self) -> None:
        """Finish a guest whose sender has been abandoned."""
        working_for.set(self.node.control.caller)
        self.node.move_here()
        self.finish()

    def _guarded(self, work: Callable[..., object], *arguments: object) -> None:
        outer = active_meter.set(self.node.meter)
        try:
            work(*arguments)
        except Aborted:
            raise
        except BaseException as error:
            self.node.control.fail(error, self.node)
            raise Aborted from None
        finally:
            active_meter.reset(outer)

    def _start(self) -> None:
        node = self.node

        def start() -> None:
            self._started = True
            node.component.start()

        with node.lock:
            node.check_running()
            self._canary = node.control.faults.first_canary
        self._guarded(start)
        node.meter = Meter()
        for guest in self.guests:
            guest._start()

    def _produce(self) -> None:
        node = self.node
        node.may_be_left, trace = True, node.control.trace
        try:
            while node.ending_since is None:
                began = trace and time.perf_counter()
                self._call(node.component.process, ())
                if trace and began:
                    trace.host(node.name, began, None)
        finally:
            with node.lock:
                node.may_be_left = False

    def _serve(self) -> None:
        node = self.node
        component, join, drops = node.component, node.join, node.control.faults.drops
        gate = self._gate
        while node.ending_since is None:
            if component.wake_at is not None and component.wake_at <= time.monotonic():
                component.wake_at = None
                self._call(component.timeout, ())
                continue
            with node.lock:
                if gate and gate.head is node and not gate.is_open():
                    if node.ending_since is None:
                        node.sleep(gate, _seconds_until(component.wake_at))
                    continue
                frames = join.take()
                node.is_busy = frames is not None
                if frames is None:
                    missing, wake_at = join.missing(), component.wake_at
                    if drops and (due := self._kept.check_missing(missing)):
                        wake_at = due if wake_at is None else min(due, wake_at)
                    if any(link.ended for link in missing):
                        return
                    if node.ending_since is None and not node.alerted:
                        node.sleep(node, _seconds_until(wake_at))
                    alerted, node.alerted = node.alerted, False
            if frames is not None:
                is_on_device = frames[0].slot is not None
                self._process(frames)
                if gate:
                    if is_on_device:
                        self._call(lambda: sleep_until(node.gpu.event()), ())
                    with node.lock:
                        self._rest()
            elif alerted and node.ending_since is None:
                self._call(lambda: None, ())  # Run `recover` now: a join may wait for what it sends.

    def _rest(self) -> None:
        """Needs the lock."""
        self.node.is_busy = False
        if (gate := self._gate) and gate.head.waiting is gate:
            gate.head.wake()

    def _process(self, frames: Sequence[Ticket]) -> None:
        node = self.node
        cause = node.cause = frames[0]
        if self._canary is not None:
            self._kept.check(frames)
        began = (trace := node.control.trace) and time.perf_counter()
        if self._call(node.component.process, frames):
            node.tally.count(cause.born, time.perf_counter())
            if trace and began:
                trace.host(node.name, began, cause.sequence)
        else:
            with node.lock:
                for link in node.join.used_up():
                    link.count_as_dropped()

    def _call(self, hook: Callable[..., object], frames: Sequence[Ticket]) -> bool:
        """Call a hook and release its frames. Returns False if a fault dropped them."""
        node = self.node
        if self._canary is not None:
            node.control.faults.insist(self._recover)  # A fault here must not cost the call of `finish`.
        try:
            if self._canary is not None and any(map(is_lost, frames)):
                self._count_fault()
                return False
            for frame in frames:
                if frame.serial and frame.slot:
                    frame.slot.ring.session.bounds.take_over(frame.serial)
            hook(*map(Frame, frames))
            return True
        except (KernelFault, DeviceError) as error:
            if not node.control.faults.survives(error, self._canary):
                raise
            node.tally.fault = str(error), time.perf_counter()
            self._count_fault()
            return False
        finally:
            with node.lock:
                for frame in frames:
                    if not frame.held:
                        frame.release()
                while node.acquired:
                    if not (frame := node.acquired.pop()).held:
                        frame.release()

    def _count_fault(self) -> None:
        with self.node.lock:
            self.node.tally.faults += 1
            for node in self.node.control.waiters:
                node.alerted = True
                if node.waiting is node:
                    node.wake()

    def _recover(self) -> None:
        if self._canary is not None and self._canary.lost:
            canary = self.node.gpu.empty(1)
            self.node.component.recover()
            self._canary = canary


def _seconds_until(moment: float | None) -> float:
    """As a lock's timeout, where -1 is for ever."""
    return -1 if moment is None else min(max(0, moment - time.monotonic()), threading.TIMEOUT_MAX)
