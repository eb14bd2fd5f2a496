"""The driver contract, over a binding."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from yarpgpu.driver import Argument, Bytes, Call, Capabilities, Code, Dim3, Driver, KernelInfo, Span, Target
from yarpgpu.errors import ArgumentError, DeviceError, Error, KernelFault, ProgramError
from yarpgpu_cuda import smallread
from yarpgpu_cuda.binding import Binding, Memory
from yarpgpu_cuda.choice import choose
from yarpgpu_cuda.lasting import Lent, PageLocked
from yarpgpu_cuda.libcuda import Library, LibraryError

if TYPE_CHECKING:
    from yarpgpu.config import Property

_log = logging.getLogger(__name__)
_pack_address = struct.Struct("<Q").pack

_DLPACK_CUDA = 2

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Module:
    """Holds the only references to the binding's objects, so that they go while the context is current."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.kernels: list[_Kernel] = []


class _Kernel:
    def __init__(self, function: Any, info: KernelInfo, shared_allowed: int) -> None:
        self.function = function
        self.name = info.name
        self.shared_allowed = shared_allowed
        layout, end = "<", 0
        for parameter in info.parameters:
            layout += f"{parameter.offset - end}x{parameter.size}s"
            end = parameter.offset + parameter.size
        self._lay_out = struct.Struct(layout).pack

    def pack(self, arguments: Sequence[Argument]) -> bytes:
        return self._lay_out(
            *[a if isinstance(a, bytes) else _pack_address(a.buffer.address + a.offset) for a in arguments]
        )


class _Graph(NamedTuple):
    handle: Any
    """None where the binding has no graphs."""
    steps: list[tuple[Callable[..., None], tuple[Any, ...]]]
    """The driver's methods and their arguments, for a plain replay."""
    names: dict[str, None]


class _Event(NamedTuple):
    handle: int
    timed: bool


def _in_context(
    method: Callable[Concatenate[CudaDriver, _P], _R],
) -> Callable[Concatenate[CudaDriver, _P], _R]:
    """Make the primary context current for one call, and turn the binding's errors into ours."""

    @functools.wraps(method)
    def call(self: CudaDriver, /, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        binding = self._binding
        try:
            binding.push()
            try:
                return method(self, *arguments, **keywords)
            finally:
                binding.pop()
        except (binding.error, LibraryError) as error:
            reason = str(error)
        # Raised out here, where it keeps no traceback that holds the binding's objects.
        raise self._explain(reason)

    return call


def _on_stream(
    method: Callable[Concatenate[CudaDriver, _P], _R],
) -> Callable[Concatenate[CudaDriver, _P], _R]:
    """For a call that names our stream or event, and may be repeated.

    Such a handle belongs to its context, so CUDA either does the call there or refuses it. Switching contexts
    costs as much as the call, so it is done only after a refusal.
    """
    careful = _in_context(method)

    @functools.wraps(method)
    def call(self: CudaDriver, /, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        try:
            return method(self, *arguments, **keywords)
        except (self._binding.error, LibraryError):
            pass
        return careful(self, *arguments, **keywords)

    return call


class CudaDriver(Driver):
    """All work goes to one stream of its own, in the GPU's primary context."""

    options = frozenset({"index", "binding"})
    auto_priority = 100

    _binding: Binding

    def __init__(self) -> None:
        self._stream: Any = None
        self._modules: set[_Module] = set()
        self._launched: dict[str, None] = {}
        """The names of the kernels launched since the last synchronization, in order."""
        self._fault: str | None = None
        self._events: list[int] = []
        self._idle_events: dict[bool, list[_Event]] = {False: [], True: []}
        self._graphs: dict[int, Any] = {}
        self._lent: dict[int, Lent] = {}
        self._small_read: _Kernel | None = None

    def open(self, config: Property) -> None:
        name, self._binding = choose(config)
        self._library = Library()
        self._start(name)

    def close(self) -> None:
        try:
            self._release_all()
        except Error as error:
            _log.info("not all was released: %s", error)

    @_in_context
    def allocate(self, nbytes: int) -> Memory:
        try:
            return self._binding.allocate(nbytes)
        except self._binding.error as error:
            self._wait()
            raise DeviceError(
                f"the GPU has no room for {nbytes:,} bytes ({error}); drop some arrays"
            ) from None

    def free(self, buffer: Memory) -> None:
        if buffer.owner is not None:
            self._free(buffer)

    @_in_context
    def allocate_host(self, nbytes: int) -> Bytes:
        try:
            return np.asarray(PageLocked(self._binding, nbytes))
        except self._binding.error as error:
            self._wait()
            raise DeviceError(
                f"{nbytes:,} bytes cannot be page-locked ({error}); use an ordinary array"
            ) from None

    def map_host(self, host: Bytes) -> Span | None:
        if isinstance(host.base, PageLocked):
            return Span(host.base.mapped, 0, host.nbytes)
        return None

    @_on_stream
    def upload(self, destination: Span, source: Bytes) -> None:
        self._binding.upload(_address(destination), source, self._stream)

    @_on_stream
    def download(self, destination: Bytes, source: Span) -> None:
        self._binding.download(destination, _address(source), self._stream)
        self._wait()

    @_on_stream
    def copy(self, destination: Span, source: Span) -> None:
        self._binding.copy(_address(destination), _address(source), source.nbytes, self._stream)

    @_on_stream
    def clear(self, span: Span) -> None:
        self._binding.clear(_address(span), span.nbytes, self._stream)

    @_in_context
    def load(self, code: Code) -> _Module:
        try:
            module = _Module(self._binding.load(code.data + b"\0"))  # PTX is read up to a NUL.
        except self._binding.error as error:
            self._wait()
            raise ProgramError(
                f"{code.name}: CUDA refuses this {code.language} ({str(error).strip()}); "
                "rebuild it with `yarpgpu build`"
            ) from None
        self._modules.add(module)
        return module

    @_in_context
    def unload(self, module: _Module) -> None:
        self._wait()
        self._unload(module)

    @_in_context
    def kernel(self, module: _Module, info: KernelInfo) -> _Kernel:
        function = self._binding.function(module.handle, info.symbol)
        module.kernels.append(_Kernel(function, info, self._usual_shared - info.static_shared_bytes))
        return module.kernels[-1]

    @_in_context
    def variable(self, module: _Module, symbol: str) -> Span:
        address, size = self._binding.variable(module.handle, symbol)
        return Span(Memory(address), 0, size)

    @_in_context
    def max_block_threads(self, kernel: _Kernel) -> int:
        return self._binding.max_block_threads(kernel.function)

    def address(self, span: Span) -> int:
        return _address(span)

    def launch(
        self, kernel: _Kernel, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Argument]
    ) -> None:
        self.launch_packed(kernel, (grid, block, shared), kernel.pack(arguments))

    def launch_packed(self, kernel: _Kernel, shape: tuple[Dim3, Dim3, int], parameters: bytes) -> None:
        grid, block, shared = shape
        try:  # As `_on_stream` does, without its cost. Shared memory not yet allowed is refused too.
            self._binding.launch(kernel.function, grid, block, shared, parameters, self._stream)
            refused = False
        except self._binding.error:
            refused = True
        if refused:
            self._launch_with_care(kernel, shape, parameters)
        self._launched[kernel.name] = None

    @_on_stream
    def synchronize(self) -> None:
        self._wait()

    @_in_context
    def make_graph(self, calls: Sequence[Call]) -> _Graph:
        binding = self._binding
        steps: list[tuple[Callable[..., None], tuple[Any, ...]]] = []
        names: dict[str, None] = {}
        for method, arguments in calls:
            if method == "launch":
                kernel, grid, block, shared, values = arguments
                self._allow_shared(kernel, shared)
                steps.append((CudaDriver.launch_packed, (kernel, (grid, block, shared), kernel.pack(values))))
                names[kernel.name] = None
            else:
                steps.append((getattr(CudaDriver, method), arguments))

        def issue(stream: Any) -> None:
            for method, arguments in calls:
                if method == "launch":
                    kernel, grid, block, shared, values = arguments
                    binding.launch(kernel.function, grid, block, shared, kernel.pack(values), stream)
                elif method == "copy":
                    binding.copy(_address(arguments[0]), _address(arguments[1]), arguments[1].nbytes, stream)
                else:
                    binding.clear(_address(arguments[0]), arguments[0].nbytes, stream)

        handle = binding.capture(issue) if calls else None
        if handle is not None:
            self._graphs[id(handle)] = handle
        return _Graph(handle, steps if handle is None else [], names)

    def replay(self, graph: _Graph) -> None:
        if graph.handle is not None:
            self._launch_graph(graph.handle)
            self._launched.update(graph.names)
        for method, arguments in graph.steps:
            method(self, *arguments)

    @_in_context
    def free_graph(self, graph: _Graph) -> None:
        if graph.handle is not None:
            self._binding.destroy_graph(self._graphs.pop(id(graph.handle)))

    @_on_stream
    def start_download(self, destination: Bytes, source: Span) -> None:
        address, nbytes = _address(source), source.nbytes
        # With unified addressing, kernels know page-locked memory by its address on the host.
        landing = ctypes.addressof(ctypes.c_char.from_buffer(destination.data))
        if nbytes > smallread.LARGEST or (landing | address | nbytes) % 4:
            self._binding.download(destination, address, self._stream)
            return
        if self._small_read is None:
            module = self.load(Code("ptx", smallread.PTX, "small_read"))
            self._small_read = self.kernel(module, KernelInfo("small_read", "small_read", ()))
        parameters = smallread.pack(landing, address)
        self._binding.launch(
            self._small_read.function, (1, 1, 1), (nbytes // 4, 1, 1), 0, parameters, self._stream
        )

    def record_event(self, *, timed: bool) -> _Event:
        idle = self._idle_events[timed]
        event = idle.pop() if idle else self._new_event(timed)
        self._record(event)
        return event

    @_on_stream
    def event_done(self, event: _Event) -> bool:
        return self._library.event_done(event.handle)

    @_in_context
    def seconds_between(self, start: _Event, end: _Event) -> float:
        return self._library.seconds_between(start.handle, end.handle)

    def free_event(self, event: _Event) -> None:
        self._idle_events[event.timed].append(event)

    @_in_context
    def borrow(self, address: int, nbytes: int, *, writable: bool) -> Memory:
        # The last byte, since the core rounds the first one's address down.
        if problem := self._library.why_unusable(address + nbytes - 1, self._binding.index):
            raise ArgumentError(problem)
        return Memory(address)

    def lend(self, buffer: Memory) -> tuple[int, object]:
        if buffer.address not in self._lent:
            self._lent[buffer.address] = Lent(self._binding, buffer)
        return buffer.address, self._lent[buffer.address]

    def stream_handle(self) -> int:
        return self._stream_handle

    @_in_context
    def wait_for_stream(self, stream: int) -> None:
        self._library.order(stream, self._stream_handle, self._ordering)

    @_in_context
    def make_stream_wait(self, stream: int) -> None:
        self._library.order(self._stream_handle, stream, self._ordering)

    @_in_context
    def _start(self, binding_name: str) -> None:
        binding, attribute = self._binding, self._binding.attribute
        architecture = f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}"
        version = binding.driver_version()
        major, minor = version // 1000, version % 1000 // 10

        def per_axis(name: str) -> Dim3:
            return attribute(f"{name}_X"), attribute(f"{name}_Y"), attribute(f"{name}_Z")

        self._usual_shared = attribute("MAX_SHARED_MEMORY_PER_BLOCK")
        self.capabilities = Capabilities(
            f"{binding.gpu_name()} ({architecture}, CUDA {major}.{minor}, {binding_name})",
            Target(("cubin", "ptx"), architecture, (major, minor)),
            max_block_threads=attribute("MAX_THREADS_PER_BLOCK"),
            max_block=per_axis("MAX_BLOCK_DIM"),
            max_grid=per_axis("MAX_GRID_DIM"),
            max_shared_bytes=max(self._usual_shared, attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")),
            packed_launch=True,
            dlpack_device=(_DLPACK_CUDA, binding.index),
        )
        self._stream = binding.create_stream()
        self._stream_handle = binding.stream_handle(self._stream)
        self._ordering = self._new_event(False).handle

    @_in_context
    def _release_all(self) -> None:
        try:
            while self._graphs:
                self._binding.destroy_graph(self._graphs.popitem()[1])
            while self._events:
                self._library.destroy_event(self._events.pop())
            for module in list(self._modules):
                self._unload(module)
            self._binding.destroy_stream(self._stream)
        finally:
            self._stream = None

    @_in_context
    def _free(self, buffer: Memory) -> None:
        self._wait()
        if not self._lent.pop(buffer.address, None):
            self._binding.free(buffer.owner)

    @_in_context
    def _launch_with_care(self, kernel: _Kernel, shape: tuple[Dim3, Dim3, int], parameters: bytes) -> None:
        grid, block, shared = shape
        self._allow_shared(kernel, shared)
        try:
            self._binding.launch(kernel.function, grid, block, shared, parameters, self._stream)
        except self._binding.error as error:
            self._wait()
            raise DeviceError(
                f"{kernel.name}: CUDA refuses a block of {block} with {shared} bytes of shared memory "
                f"({error}); try a smaller block"
            ) from None

    def _allow_shared(self, kernel: _Kernel, shared: int) -> None:
        if shared > kernel.shared_allowed:
            self._binding.allow_shared(kernel.function, shared)
            kernel.shared_allowed = shared

    @_on_stream
    def _launch_graph(self, graph: Any) -> None:
        self._binding.launch_graph(graph, self._stream)

    @_in_context
    def _new_event(self, timed: bool) -> _Event:
        self._events.append(self._library.create_event(timed))
        return _Event(self._events[-1], timed)

    @_on_stream
    def _record(self, event: _Event) -> None:
        self._library.record_event(event.handle, self._stream_handle)

    def _unload(self, module: _Module) -> None:
        self._modules.discard(module)
        for kernel in module.kernels:
            kernel.function = None
        handle, module.handle = module.handle, None
        self._binding.unload(handle)

    def _wait(self) -> None:
        """After a failed call, this raises the fault of an earlier kernel, if that was the real cause."""
        self._binding.synchronize(self._stream)
        self._launched.clear()

    def _explain(self, reason: str) -> Error:
        if self._fault is not None:
            return DeviceError(
                f"CUDA stays unusable after a kernel's fault ({self._fault}); restart the process"
            )
        if self._stream is None or self._is_healthy():
            return DeviceError(f"{reason}; if a kernel has failed in this process, restart it")
        self._fault = reason.partition("failed: ")[2] or reason
        kernels = list(self._launched)
        return KernelFault(
            f"{' or '.join(kernels) or 'a kernel from outside this device'} failed on the GPU: "
            f"{self._fault}. Run it on (device cpu) to find the thread and the line. CUDA stays unusable "
            "in this process",
            kernel=kernels[0] if len(kernels) == 1 else None,
        )

    def _is_healthy(self) -> bool:
        """A kernel's fault makes every later call fail, which is how it differs from a refusal."""
        with contextlib.suppress(self._binding.error):
            self._binding.push()
            try:
                self._wait()
            finally:
                self._binding.pop()
            return True
        return False


def _address(span: Span) -> int:
    return int(span.buffer.address + span.offset)
