"""The base of the driver: one stream, its context, and the meaning of a failed call."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from yarpgpu.driver import DeviceError, Dim3, Error, FullDriver, Span
from yarpgpu_cuda.context import CudaContext
from yarpgpu_cuda.libcuda import OUT_OF_MEMORY, CudaError, Library

_D = TypeVar("_D", bound="StreamDriver")
_P = ParamSpec("_P")
_R = TypeVar("_R")

NON_BLOCKING = 1
"""Such a stream neither waits for the default stream nor holds it up."""

_MOST_PARAMETER_BYTES = 32 << 10
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0
# A CUlaunchConfig is seven words: the grid, the block and the shared bytes in the first four, then the
# stream, and then the attributes and their count, which stay 0.
_CONFIG_WORDS, _STREAM_WORD = 7, 4
_pack_shape = struct.Struct("7I").pack_into


class CudaStream:
    """A stream, and the memory in which its launches are laid out. CUDA copies that during the call."""

    __slots__ = ("_config", "_extra", "_launch", "_library", "_parameters", "_shape", "_size", "handle")

    def __init__(self, library: Library, handle: int) -> None:
        self.handle = handle
        self._library, self._launch = library, library.quick.cuLaunchKernelEx
        parameters, self._size = ctypes.create_string_buffer(_MOST_PARAMETER_BYTES), ctypes.c_size_t()
        self._parameters = memoryview(parameters).cast("B")
        extra = (
            _BUFFER_POINTER,
            ctypes.addressof(parameters),
            _BUFFER_SIZE,
            ctypes.addressof(self._size),
            _END,
        )
        self._extra = ctypes.byref((ctypes.c_void_p * len(extra))(*extra))
        self._shape = (ctypes.c_uint64 * _CONFIG_WORDS)()
        self._shape[_STREAM_WORD] = handle
        self._config = ctypes.byref(self._shape)

    def launch(self, function: Any, shape: tuple[Dim3, Dim3, int], parameters: bytes) -> None:
        self._size.value = length = len(parameters)
        self._parameters[:length] = parameters
        (gx, gy, gz), (bx, by, bz), shared = shape  # Spelled out, since a call with * builds a list first.
        _pack_shape(self._shape, 0, gx, gy, gz, bx, by, bz, shared)
        if status := self._launch(self._config, function, None, self._extra if length else None):
            raise self._library.failure("cuLaunchKernelEx", status)

    def launch_cooperatively(
        self, offsets: list[int], function: Any, shape: tuple[Dim3, Dim3, int], parameters: bytes
    ) -> None:
        """This call takes a pointer to each parameter."""
        held, (grid, block, shared) = ctypes.create_string_buffer(parameters), shape
        pointers = (ctypes.c_void_p * len(offsets))(*(ctypes.addressof(held) + at for at in offsets))
        self._library.call(
            "cuLaunchCooperativeKernel", function, *grid, *block, shared, self.handle, pointers
        )


class StreamDriver(FullDriver):
    _context: CudaContext
    _library: Library
    _stream: CudaStream

    def __init__(self) -> None:
        self._handle = 0
        """The stream's handle, or 0 while there is no stream."""
        self._is_named = False
        """Whether another library may know that handle."""
        self._launched: dict[str, None] = {}
        """The names of the kernels launched since the last synchronization, in order."""
        self._relieve: Callable[[], None] | None = None

    def on_out_of_memory(self, relieve: Callable[[], None]) -> None:
        self._relieve = relieve

    def has_failed(self) -> bool:
        return self._context.fault is not None

    def _open_stream(self) -> None:
        """The context must be current, as for `_close_stream`."""
        try:
            self._handle, self._is_named = self._context.named_streams.pop(), True
        except IndexError:
            self._handle = self._library.get("cuStreamCreate", NON_BLOCKING)
        self._stream = CudaStream(self._library, self._handle)

    def _close_stream(self) -> None:
        handle, self._handle = self._handle, 0
        if self._is_named:
            self._context.named_streams.append(handle)
        else:
            self._library.call("cuStreamDestroy_v2", handle)

    def _wait(self) -> None:
        """After a failed call, this raises the fault of an earlier kernel, if that was the real cause."""
        self._library.call("cuStreamSynchronize", self._handle)
        self._launched.clear()

    def _with_room(self, launch: Callable[..., None], *arguments: Any) -> None:
        """CUDA allocates the threads' local memory at the first launch that needs so much."""
        try:
            launch(*arguments)
            return
        except CudaError as error:
            if self._relieve is None or error.status != OUT_OF_MEMORY:
                raise
        self._relieve()
        launch(*arguments)

    def _explain(self, reason: str, status: int) -> Error:
        if self._context.fault is not None:
            return self._context.refusal()
        if self._handle and (fault := self._context.find_fault(self._handle)):
            return fault
        if status == OUT_OF_MEMORY:
            # In a worker process, the pool is out of reach.
            advice = "drop some arrays" if self._relieve else "drop some arrays, and call the device's trim()"
            return DeviceError(f"the GPU has no room ({reason}); {advice}")
        return DeviceError(
            f"{reason}; if a kernel has failed in this process, restart it, or open (device isolated)"
        )


def in_context(method: Callable[Concatenate[_D, _P], _R]) -> Callable[Concatenate[_D, _P], _R]:
    """Make the primary context current for one call, and turn a CudaError into one of yarpgpu's."""

    @functools.wraps(method)
    def call(self: _D, /, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        context = self._context
        try:
            try:
                context.push()
                return method(self, *arguments, **keywords)
            finally:
                context.pop()
        except CudaError as error:
            failure = str(error), error.status
        raise self._explain(*failure)  # Out here, so that it keeps no frame of the failed call alive.

    return call


def on_stream(method: Callable[Concatenate[_D, _P], _R]) -> Callable[Concatenate[_D, _P], _R]:
    """For a call that names our stream or event, and may be repeated.

    Such a handle belongs to its context, so CUDA either does the call there or refuses it. Switching contexts
    costs as much as the call, so it is done only after a refusal.
    """
    careful = in_context(method)

    @functools.wraps(method)
    def call(self: _D, /, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        try:
            return method(self, *arguments, **keywords)
        except CudaError:
            pass
        return careful(self, *arguments, **keywords)

    return call


def address_of(span: Span) -> int:
    return int(span.buffer.address + span.offset)
