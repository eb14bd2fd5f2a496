"""`gpu.stream`: while a frame goes up, kernels run on the one before, and an earlier one comes down."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any, Protocol, TypeAlias

import numpy as np

from yarpgpu.base.hostmemory import Array, native
from yarpgpu.base.messages import describe
from yarpgpu.compute.feeder import Feeder, iterate
from yarpgpu.compute.image.frames import as_array
from yarpgpu.compute.launch.graph import Graph
from yarpgpu.compute.memory.array import DeviceArray
from yarpgpu.compute.memory.futures import Future
from yarpgpu.compute.memory.overlap import Upload
from yarpgpu.compute.program import AnyProgram
from yarpgpu.contract import Capabilities
from yarpgpu.errors import ArgumentError, DeviceError, KernelFault, ProgramError

StreamStage: TypeAlias = AnyProgram | Callable[..., Any]
_Outcome: TypeAlias = list[Future | Array]
"""One for each output of the last stage."""

# One each for the upload, the kernels and the download, and one to cover the threads' waking.
_FRAMES_IN_FLIGHT = 4


class _Device(Protocol):
    """The part of IGPUDevice that a stream uses. This file cannot import the class, which imports it."""

    @property
    def capabilities(self) -> Capabilities: ...
    def array(self, values: Any) -> DeviceArray: ...
    def empty(self, shape: Any, dtype: Any) -> DeviceArray: ...
    def execute(self, prog: AnyProgram, *images: Any) -> Any: ...
    def record(self) -> Graph: ...
    def interrupt(self, *, abandon: Any) -> None: ...


def stream(
    gpu: _Device, programs: StreamStage | Sequence[StreamStage], frames: Iterable[Any]
) -> Generator[Any, None, None]:
    stages = list(programs) if isinstance(programs, list | tuple) else [programs]
    for index, stage in enumerate(stages):
        if not (isinstance(stage, AnyProgram) or callable(stage)):
            raise ArgumentError(
                f"stream: stage {index} is {describe(stage)}; pass what `load` returns, or a function"
            )
    if isinstance(frames, np.ndarray) and frames.ndim == 3 and frames.shape[2] in (3, 4):
        raise ArgumentError(f"stream: {describe(frames)} is one image; pass [image], or use execute")
    # An iterator may overwrite a frame to make the next. A list cannot, so its uploads need no waiting.
    may_reuse = type(frames) not in (list, tuple, np.ndarray)
    return _Stream(gpu, stages, iterate(frames, "stream, frames"), may_reuse).results()


class _Slot:
    """The device arrays for one frame in flight."""

    def __init__(self) -> None:
        self.arrays: dict[int, DeviceArray] = {}
        self.read: Future | None = None
        """The download of the slot's last result. Once that is done, no kernel needs the arrays."""
        self.key: object = None
        """The launch keys and arrays of the slot's last frame."""
        self.graph: Graph | None = None
        self.results: list[Any] = []
        """The arrays that the graph fills."""


class _Stream:
    def __init__(self, gpu: _Device, stages: list[Any], frames: Iterator[Any], may_reuse: bool) -> None:
        self._gpu = gpu
        self._stages = stages
        self._frames = frames
        self._may_reuse = may_reuse
        first = stages[0] if stages and isinstance(stages[0], AnyProgram) else None
        self._pixel_type = first.input_type if first else "rgb"
        self._uploads = not (first and gpu.capabilities.host_is_device)
        self._records = self._uploads and first and all(isinstance(stage, AnyProgram) for stage in stages)
        self._free: SimpleQueue[_Slot | None] = SimpleQueue()
        self._busy: SimpleQueue[tuple[_Slot, _Outcome] | BaseException | None] = SimpleQueue()

    def results(self) -> Generator[Array | tuple[Array, ...], None, None]:
        for _ in range(_FRAMES_IN_FLIGHT):
            self._free.put(_Slot())
        self._feeder = Feeder(self._feed, "yarpgpu-stream")
        try:
            self._feeder.start()
            while (entry := self._busy.get()) is not None:
                if isinstance(entry, BaseException):
                    raise entry
                slot, outcome = entry
                results = [each.result() if isinstance(each, Future) else each for each in outcome]
                self._free.put(slot)
                yield results[0] if len(results) == 1 else tuple(results)
        except DeviceError:
            # A result may be lost to a restart, while the fault that caused it went to the other thread.
            self._stop()
            while not self._busy.empty():
                if isinstance(entry := self._busy.get(), KernelFault):
                    raise entry from None
            raise
        finally:
            self._stop()
            self._free, self._busy = SimpleQueue(), SimpleQueue()  # A traceback may keep `self` for long.

    def _stop(self) -> None:
        if not self._feeder.stopped:
            self._feeder.stopped = True
            self._free.put(None)
            try:
                self._feeder.join()
            except KeyboardInterrupt:
                self._gpu.interrupt(abandon=[self._feeder.thread])
                raise

    def _feed(self) -> None:
        feeder, free, busy = self._feeder, self._free, self._busy
        if feeder.stopped:  # Ctrl-C came as this thread started, and `results` may have new queues.
            return
        end = object()
        try:
            while (slot := free.get()) and not feeder.stopped:
                feeder.in_source = True
                frame = next(self._frames, end)
                feeder.in_source = False
                if frame is end or feeder.stopped:
                    break
                uploads: list[Upload] = []
                try:
                    busy.put((slot, self._start(frame, slot, uploads)))
                finally:
                    for upload in uploads if self._may_reuse else ():
                        upload.wait_for_source()  # The iterator may reuse its buffer for the next frame.
        except BaseException as error:
            busy.put(error)
        else:
            busy.put(None)

    def _start(self, frame: Any, slot: _Slot, uploads: list[Upload]) -> _Outcome:
        gpu = self._gpu
        values: list[Any] = []
        for index, image in enumerate(frame if isinstance(frame, tuple) else (frame,)):
            if type(image) is not np.ndarray:
                image = as_array(gpu.array, image, "stream: a frame", self._pixel_type)
            if self._uploads and isinstance(image, np.ndarray):
                array, after = slot.arrays.get(index), slot.read
                if array is None or array.shape != image.shape or array.dtype != native(image.dtype):
                    array, after = gpu.empty(image.shape, image.dtype), None
                    slot.arrays[index] = array
                uploads.append(array.write_async(image, after=after))
                image = array
            values.append(image)
        if self._records and len(uploads) == len(values) and self._replay(slot, values):
            results = slot.results
        else:
            results = self._run(values)
        outcome = [
            each.numpy_async(overlap=True) if isinstance(each, DeviceArray) else each for each in results
        ]
        slot.read = outcome[-1] if isinstance(outcome[-1], Future) else None
        return outcome

    def _replay(self, slot: _Slot, arrays: list[Any]) -> bool:
        """Replay the stages as one graph, if the slot had the same work last time. Returns whether it did."""
        launches = [program.launch_key for program in self._stages]
        key = launches, arrays
        if key != slot.key or None in launches:
            slot.key, slot.graph, slot.results = key, None, []
            return False
        if slot.graph is None:
            with self._gpu.record() as graph:
                slot.results = self._run(arrays)
            slot.graph = graph
        try:
            slot.graph.replay()
        except ProgramError:  # A program was reloaded just now, and needs another launch.
            return False
        return True

    def _run(self, values: list[Any]) -> list[Any]:
        # A function may keep what it is given, and may write again to what it returns. So it gets, and the
        # download reads, only arrays that nothing else refers to.
        gpu, is_private = self._gpu, False
        for index, stage in enumerate(self._stages):
            if isinstance(stage, AnyProgram):
                if len(values) != stage.input_count:
                    raise ArgumentError(_miscount(stage, index, len(values)))
                made: Any = gpu.execute(stage, *values)
                values, is_private = list(made) if isinstance(made, tuple) else [made], True
                continue
            returned = stage(*[self._private(value, is_private) for value in values])
            values = list(returned) if isinstance(returned, tuple) else [returned]
            values = [as_array(gpu.array, value, f"stream: the result of stage {index}") for value in values]
            is_private = False
        if is_private:
            return values
        if len(values) != 1:
            raise ArgumentError(f"stream: the last stage gives {len(values)} arrays; make it return one")
        return [gpu.array(values[0])]

    def _private(self, value: Array | DeviceArray, is_private: bool) -> DeviceArray:
        return value if is_private and isinstance(value, DeviceArray) else self._gpu.array(value)


def _miscount(program: AnyProgram, index: int, count: int) -> str:
    giver = f"stage {index - 1} return" if index else "each frame"
    wanted = f"a tuple of {program.input_count} images" if program.input_count > 1 else "one image"
    return f"stream: {program.name} takes {wanted}, and got {count}; make {giver} {wanted}"
