"""In the worker: the steps that the parent may ask for, done on the subdevice.

Beyond `timeout`, compiling and loading get any time, a first launch that compiles 10 s, and allocating and
copying 1 s for each 50 MB. link.py gives a worker 60 s to start.
"""

from __future__ import annotations

import math
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from yarpgpu.driver import (
    Argument,
    Bytes,
    Call,
    Code,
    Compiled,
    DeviceError,
    Dim3,
    FullDriver,
    KernelInfo,
    SourceText,
    Span,
    TextureLayout,
)
from yarpgpu_isolated.channel import linux
from yarpgpu_isolated.channel.protocol import Range
from yarpgpu_isolated.channel.shared import Pages
from yarpgpu_isolated.progress import Progress

_SECONDS_PER_BYTE = 1 / 50e6
"""Generous, since memory may have to be swapped in."""
_FIRST_LAUNCH_SECONDS = 10.0


class _Block(NamedTuple):
    memory: Bytes
    is_adopted: bool
    """Whether it works like memory from `allocate_host`. If not, only `upload` and `download` take it."""


class _LoadedKernel(NamedTuple):
    handle: Any
    launched_blocks: set[Dim3]


class Operations:
    def __init__(
        self, driver: FullDriver, progress: Progress, channel: socket.socket, launcher: memoryview[int]
    ) -> None:
        self._launcher = launcher
        self._driver = driver
        self._progress = progress
        self._channel = channel
        self._handles: dict[int, Any] = {}
        """The subdevice's handles, by the parent's numbers. A buffer's handle is a Span."""
        self._blocks: dict[int, _Block] = {}
        self._prepares = progress.is_watched and type(driver).prepare_launch is not FullDriver.prepare_launch

    def spin(self, seconds: float) -> None:
        self._progress.spin_seconds = seconds

    def launch_for(self, caller: int) -> None:
        """A GPU does not say which queued kernel failed, so only one caller at a time has any queued."""
        self._progress.wait_for_kernels()
        self._launcher[0] = caller

    def close(self) -> None:
        self._driver.close()

    def synchronize(self) -> None:
        self._progress.settle(leaving=1)
        self._driver.synchronize()

    def allocate(self, number: int, nbytes: int) -> None:
        with self._moving(nbytes):
            self._handles[number] = Span(self._driver.allocate(nbytes), 0, nbytes)

    def free(self, number: int) -> None:
        self._progress.settle()
        self._driver.free(self._handles.pop(number).buffer)

    def address(self, span: Range) -> int:
        return self._driver.address(self._span(span))

    def adopt(self, number: int) -> bool:
        """Receive a shared block. Returns whether it stays mapped, which saves a `map` for each frame."""
        descriptors = socket.recv_fds(self._channel, 1, 1)[1]
        if not descriptors:
            raise DeviceError("the worker process has too many open files; raise `ulimit -n`")
        pages = Pages.receive(descriptors[0])
        host = np.asarray(pages)
        self._progress.settle()
        with self._moving(host.nbytes):
            if not self._driver.capabilities.host_is_device:
                linux.use_huge_pages(pages.address, pages.nbytes)  # A GPU reads them faster.
            memory = self._driver.adopt_host(host)
        self._blocks[number] = _Block(memory, memory is not host)
        if memory is host or self._driver.capabilities.host_is_device:
            return False  # A CPU driver checks bounds, so each view is mapped by itself.
        return self.map(number, (number, 0, memory.nbytes), True)

    def release(self, number: int) -> None:
        self._progress.settle()
        if number in self._handles:
            self.free(number)
        with self._moving(self._blocks[number].memory.nbytes):
            del self._blocks[number]

    def map(self, number: int, host: Range, writable: bool) -> bool:
        block, offset, nbytes = host
        if self._driver.capabilities.host_is_device:
            view, offset = self._host(host), 0
            view.flags.writeable = writable
        else:
            view = self._blocks[block].memory  # A driver may recognise only the array that it made.
        if span := self._driver.map_host(view):
            self._handles[number] = Span(span.buffer, span.offset + offset, nbytes)
        return span is not None

    def map_again(self, number: int, host: Range, writable: bool) -> None:
        if not self.map(number, host, writable):
            raise DeviceError("the subdevice no longer maps a host array that it mapped before")

    def upload(self, destination: Range, source: Range) -> None:
        with self._moving(source[2]):
            self._driver.upload(self._span(destination), self._host(source))

    def download(self, destination: Range, source: Range) -> None:
        self._progress.settle()
        with self._moving(source[2]):
            self._driver.download(self._host(destination), self._span(source))

    def copy(self, destination: Range, source: Range) -> None:
        with self._moving(source[2]):
            self._driver.copy(self._span(destination), self._span(source))

    def copy_rows(self, destination: Range, source: Range, *rectangle: int) -> None:
        with self._moving(max(destination[2], source[2])):
            self._driver.copy_rows(self._span(destination), self._span(source), *rectangle)

    def clear(self, span: Range) -> None:
        with self._moving(span[2]):
            self._driver.clear(self._span(span))

    def discard(self, span: Range) -> None:
        with self._moving(span[2]):
            self._driver.discard(self._span(span))

    def make_texture(self, number: int, layout: TextureLayout) -> tuple[int, int]:
        with self._moving(layout.nbytes):
            self._handles[number], sampled, surface = self._driver.make_texture(layout)
        return sampled, surface

    def write_texture(self, number: int, source: Range) -> None:
        with self._moving(source[2]):
            self._driver.write_texture(self._handles[number], self._span(source))

    def read_texture(self, destination: Range, number: int) -> None:
        with self._moving(destination[2]):
            self._driver.read_texture(self._span(destination), self._handles[number])

    def free_texture(self, number: int) -> None:
        self._progress.settle()
        self._driver.free_texture(self._handles.pop(number))

    def compile(self, source: SourceText) -> Compiled:
        with self._compiling():
            return self._driver.compile(source)

    def load(self, number: int, code: Code) -> None:
        with self._compiling():
            self._handles[number] = self._driver.load(code)

    def unload(self, number: int, parts: Sequence[int]) -> None:
        self._progress.settle()
        for part in parts:
            self._handles.pop(part, None)
        self._driver.unload(self._handles.pop(number))

    def kernel(self, number: int, module: int, info: KernelInfo) -> int:
        with self._compiling():
            handle = self._driver.kernel(self._handles[module], info)
            self._handles[number] = _LoadedKernel(handle, set())
            return self._driver.max_block_threads(handle)

    def variable(self, number: int, module: int, symbol: str) -> int:
        self._progress.settle()
        span = self._handles[number] = self._driver.variable(self._handles[module], symbol)
        return span.nbytes

    def launch(self, number: int, grid: Dim3, block: Dim3, shared: int, values: Sequence[Any]) -> None:
        kernel, arguments = self._handles[number], self._arguments(values)
        self._run(
            self._prepare(kernel, block, arguments), "launch", kernel.handle, grid, block, shared, arguments
        )

    def make_graph(self, number: int, steps: Sequence[Call]) -> None:
        calls, is_prepared = [], True
        for method, arguments in steps:
            if method == "launch":
                kernel, (grid, block, shared) = self._handles[arguments[0]], arguments[1:4]
                values = self._arguments(arguments[4])
                is_prepared &= self._prepare(kernel, block, values, launching=False)
                calls.append(Call(method, (kernel.handle, grid, block, shared, values)))
            else:
                calls.append(Call(method, (*map(self._span, arguments[:2]), *arguments[2:])))
        with self._compiling():
            self._handles[number] = self._driver.make_graph(calls), is_prepared

    def replay(self, number: int) -> None:
        graph, is_prepared = self._handles[number]
        self._handles[number] = graph, True
        self._run(is_prepared, "replay", graph)

    def free_graph(self, number: int) -> None:
        self._driver.free_graph(self._handles.pop(number)[0])

    def record_event(self, number: int, timed: bool) -> None:
        self._follow("main", number, self._driver.record_event(timed=timed))

    def start_download(self, number: int, host: Range, span: Range) -> None:
        if self._blocks[host[0]].is_adopted:
            self._follow("main", number, self._driver.start_download(self._host(host), self._span(span)))
        else:
            self.download(host, span)
            self.record_event(number, False)

    def download_beside(self, number: int, host: Range, span: Range) -> None:
        if self._blocks[host[0]].is_adopted:
            self._follow("down", number, self._driver.download_beside(self._host(host), self._span(span)))
        else:
            self.start_download(number, host, span)

    def upload_beside(self, number: int, host: Range, span: Range, after: int | None) -> None:
        if self._blocks[host[0]].is_adopted:
            earlier = None if after is None else self._handles[after]
            self._follow(
                "up", number, self._driver.upload_beside(self._span(span), self._host(host), earlier)
            )
        else:
            self.upload(span, host)
            self.record_event(number, False)

    def seconds_between(self, start: int, end: int) -> float:
        return self._driver.seconds_between(self._handles[start], self._handles[end])

    def free_event(self, number: int) -> None:
        self._progress.forget(number)
        self._driver.free_event(self._handles.pop(number))

    def _span(self, span: Range) -> Span:
        number, offset, nbytes = span
        whole = self._handles[number]
        return Span(whole.buffer, whole.offset + offset, nbytes)

    def _host(self, host: Range) -> Bytes:
        number, offset, nbytes = host
        return self._blocks[number].memory[offset : offset + nbytes]

    def _arguments(self, values: Sequence[Any]) -> list[Argument]:
        return [value if isinstance(value, bytes) else self._span(value) for value in values]

    def _follow(self, lane: str, number: int, event: Any) -> None:
        self._handles[number] = event
        self._progress.follow(lane, number, event)

    def _prepare(
        self, kernel: _LoadedKernel, block: Dim3, arguments: Sequence[Argument], *, launching: bool = True
    ) -> bool:
        """Whether the launch has nothing left to compile."""
        if not self._prepares:
            return True
        with self._progress.allowing(math.inf):
            if (
                self._driver.prepare_launch(kernel.handle, block, arguments)
                or block in kernel.launched_blocks
            ):
                return True
        if launching:
            kernel.launched_blocks.add(block)
        return False

    def _run(self, is_prepared: bool, method: str, *arguments: Any) -> None:
        if is_prepared:
            getattr(self._driver, method)(*arguments)
            self._progress.mark()
            return
        self._progress.settle()
        with self._progress.allowing(_FIRST_LAUNCH_SECONDS):
            getattr(self._driver, method)(*arguments)
            self._driver.synchronize()

    def _moving(self, nbytes: int) -> Any:
        return self._progress.allowing(nbytes * _SECONDS_PER_BYTE)

    def _compiling(self) -> Any:
        self._progress.settle()
        return self._progress.allowing(math.inf)
