"""Programs between YARP ports, for images whose size may change."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from yarpgpu import flow
from yarpgpu.base.hostmemory import Array
from yarpgpu.compute.image.frames import several
from yarpgpu.compute.interface import IGPUDevice, session_of
from yarpgpu.compute.launch.plan import Layout
from yarpgpu.compute.program import AnyProgram
from yarpgpu.errors import ArgumentError, KernelFault
from yarpgpu.flow.engine.graph import Node
from yarpgpu.flow.parts.trace import Trace
from yarpgpu.flow.stages.functions import ProgramStage
from yarpgpu.flow.stages.stopwatch import SECONDS_BETWEEN_SAMPLES, Stopwatch
from yarpgpu.flow.stages.tuning import Tuned
from yarpgpu.yarp.ports import POLL_SECONDS, Received, Receiver, Sender

_log = logging.getLogger(__name__)


class Module(flow.Pipeline):
    """Its stages are tuned and measured as any pipeline's, but `serve` carries the images in a plain loop,
    since rings hold one size. YARP's threads receive and send meanwhile.

    Each of `stages` is a program, and the count of successive images that it runs on in turn. Until an image
    arrives, values are checked against the layout `sample`.
    """

    def __init__(
        self,
        gpu: IGPUDevice,
        receiver: Receiver,
        senders: Sequence[Sender],
        stages: Sequence[tuple[AnyProgram, int]],
        sample: tuple[tuple[int, ...], Any],
    ) -> None:
        super().__init__(gpu)
        self._receiver, self._senders = receiver, senders
        self._source = last = self.source((), name=receiver.name)
        self._stages: list[tuple[Node, Tuned, int]] = []
        for program, turns in stages:
            last = self.stage(program, last)
            assert isinstance(last.component, ProgramStage)
            self._stages.append((last, last.component.tuned, turns))
        self._window = max(program.input_count for program, _ in stages)
        self._stopwatches = {node: Stopwatch(node) for node, *_ in self._stages}
        self._sample_due = 0.0
        self._writing = threading.Lock()
        """Held while the ports' images change."""
        self._newest: dict[str, Any] = {}
        self._refused: object = None
        self._layout: Layout | None = None
        self._fit(Layout(*sample))

    def serve(
        self, stopping: Callable[[], bool], between: Callable[[], None], *, watch: bool, trace: Path | None
    ) -> int:
        """Returns the count of results. With `watch`, programs are reloaded when they are saved."""
        count = 0
        recent: list[Array] = []
        with contextlib.ExitStack() as stack:
            stack.callback(self._forget)
            if trace is not None:
                self._source.control.trace = stack.enter_context(contextlib.closing(Trace(trace)))
            for node, tuned, _ in self._stages:
                tuned.watches = watch
                tuned.begin()
                stack.callback(tuned.end)
                stack.callback(self._stopwatches[node].close)
            while not stopping():
                between()
                if (received := self._receiver.read(POLL_SECONDS)) is None:
                    continue
                self._source.tally.count(received.arrival, time.perf_counter())
                image = received.pixels
                recent = [*(old for old in recent if old.shape == image.shape), image][-self._window :]
                if len(recent) == self._window and self._process(recent, received, count, watch):
                    for sender in self._senders:
                        sender.write(received.envelope, count, received.timestamp)
                    count += 1
        return count

    def stats(self) -> flow.Stats:
        """The input's `dropped` counts the images that gave no result, for whatever reason."""
        stages = super().stats().stages
        port = stages[self._source.name]
        dropped = port.dropped + self._receiver.skipped
        return flow.Stats(stages | {self._source.name: dataclasses.replace(port, dropped=dropped)}, {})

    def peek(self, stage: str | Node, port: str | None = None) -> Any:
        with self._writing:
            array = self._newest.get(stage if isinstance(stage, str) else stage.name)
            return array if array is None else array.numpy() if hasattr(array, "numpy") else array.copy()

    def _forget(self) -> None:
        with self._writing:
            self._newest = {}

    def _fit(self, layout: Layout) -> None:
        """Raises ArgumentError if the stages cannot take such images."""
        if layout != self._layout:
            self._layout, given = None, layout
            for _, tuned, _ in self._stages:
                self._results = tuned.fix(self.gpu, [given] * tuned.program.input_count)
                given = self._results
            self._layout = layout

    def _process(self, images: list[Array], received: Received, number: int, is_edited: bool) -> bool:
        """Fill the ports' next images, or say why this one is dropped."""
        name, tally = self._receiver.name, self._source.tally
        try:
            self._fit(Layout(images[0].shape, images[0].dtype))
            with self._writing:
                self._newest = {name: received.pixels}
                layouts = [self._results] if isinstance(self._results, Layout) else self._results
                outs = [port.prepare(*each) for port, each in zip(self._senders, layouts, strict=True)]
                self._run(images, outs, received.arrival, number)
            return True
        except ArgumentError as error:
            if str(error) != self._refused:
                _log.warning("%s drops images: %s", name, error)
            self._refused, problem = str(error), str(error)
        except KernelFault as fault:
            if is_edited and not self.gpu.capabilities.recovers:
                self.gpu.synchronize()  # It raises unless the device has survived.
            elif not self.gpu.capabilities.recovers:
                raise
            if not is_edited or str(fault) != tally.fault[0]:
                _log.warning("%s drops an image: %s", name, fault)
            problem = str(fault)
        tally.faults += 1
        tally.fault = problem, time.perf_counter()
        return False

    def _run(self, arrays: list[Any], outs: list[Any], arrival: float, number: int) -> None:
        gpu, trace, now = self.gpu, self._source.control.trace, time.perf_counter()
        if is_timed := bool(trace or (number and now >= self._sample_due)):
            self._sample_due = now + SECONDS_BETWEEN_SAMPLES
        if len(self._stages) > 1 and not gpu.capabilities.host_is_device:
            arrays = [*map(gpu.array, arrays)]  # What passes between the stages stays on the device.
        for node, tuned, turns in self._stages:
            began, lap = time.perf_counter(), self._stopwatches[node].lap(number)
            with session_of(gpu).lock, lap if is_timed else contextlib.nullcontext():
                program = tuned.refresh().program
                if turns > 1:
                    arrays = [gpu.execute(program, each) for each in arrays]
                elif node is not self._stages[-1][0]:
                    arrays = several(gpu.execute(program, *arrays))
                else:
                    gpu.execute(program, *arrays, out=tuple(outs) if len(outs) > 1 else outs[0])
                    arrays = outs
            self._newest[node.name] = arrays[-1 if turns > 1 else 0]
            node.tally.count(arrival, time.perf_counter())
            if trace:
                trace.host(node.name, began, number)
