"""What all devices on one GPU share: its primary context, and the fault that may have ended it."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from ctypes import byref, c_int, c_uint64, c_void_p
from functools import partial
from itertools import compress
from operator import methodcaller
from typing import Any

from yarpgpu.driver import DeviceError, KernelFault, SetupError, at_fork
from yarpgpu_cuda.libcuda import CudaError, Library
from yarpgpu_cuda.probe import start_cuda

_ISOLATED = "(device isolated) (subdevice cuda)"
_CAPTURE_ERRORS = range(900, 911)
_JIT_ERROR_LOG, _JIT_ERROR_LOG_SIZE = 5, 6
_LOG_BYTES = 16 << 10
_POINTER_CONTEXT, _POINTER_MEMORY_TYPE, _POINTER_IS_MANAGED, _POINTER_DEVICE = 1, 2, 8, 9
_DEVICE_MEMORY = 2

capture_lock = threading.Lock()
"""Held while a stream is captured, and for any call on a whole context, which would spoil the capture."""

_contexts: dict[int, CudaContext] = {}
"""Each is retained until the process ends, as CUDA's runtime does: page-locked arrays outlive devices."""
_opening = threading.Lock()


def context_of(index: int) -> CudaContext:
    """Leaves the thread's current context as it is."""
    try:
        library, count, version = start_cuda()
        if index >= count:
            raise DeviceError(
                f"(index {index}), but CUDA shows {count} GPU{'s' * (count > 1)}; use an index below that"
            )
        with _opening:
            if index not in _contexts:
                _contexts[index] = CudaContext(library, index, version)
    except CudaError as error:
        raise SetupError(f"GPU {index} does not open ({error}); check nvidia-smi") from None
    return _contexts[index]


class CudaContext:
    def __init__(self, library: Library, index: int, version: tuple[int, int]) -> None:
        self.library, self.index, self.version = library, index, version
        self.device: int = library.get("cuDeviceGet", index, result=c_int)
        self.handle: int = library.get("cuDevicePrimaryCtxRetain", self.device)
        self.push = partial(library.blocking.cuCtxPushCurrent_v2, c_void_p(self.handle))
        self.pop = partial(library.blocking.cuCtxPopCurrent_v2, None)
        """These two run no Python, so no signal can part them as the first calls in `try` and `finally`."""
        self.launched: dict[object, dict[str, None]] = {}
        """For each open driver, the names of the kernels launched since its last synchronization."""
        self.named_streams: list[int] = []
        """The streams of closed devices that other libraries may still use. The next device takes one."""
        self.fault: str | None = None
        self._permits = [True] * 3
        at_fork(after_in_child=self._permits.clear)

    def releaser(self, release: Callable[[], object]) -> Callable[[], object]:
        """An `on_drop` that calls `release` in this context, but not in a forked child. It runs no Python."""
        steps = compress((self.push, release, self.pop), self._permits)
        return partial(list, map(methodcaller("__call__"), steps))

    def load(self, image: bytes) -> int:
        """Return a module. The context must be current. A failure ends with the log of CUDA's compiler."""
        log = ctypes.create_string_buffer(_LOG_BYTES)
        options = (c_int * 2)(_JIT_ERROR_LOG, _JIT_ERROR_LOG_SIZE)
        values = (c_void_p * 2)(ctypes.addressof(log), _LOG_BYTES)
        try:
            return int(self.library.get("cuModuleLoadDataEx", image + b"\0", 2, options, values))
        except CudaError as error:
            said = log.value.decode(errors="replace").strip()
            raise CudaError(f"{error} - {said}" if said else str(error), error.status) from None

    def function(self, module: int, symbol: str) -> Any:
        """Return a kernel's handle, in the form that ctypes passes with no conversion."""
        return c_void_p.from_param(self.library.get("cuModuleGetFunction", module, symbol.encode()))

    def why_unusable(self, address: int) -> str | None:
        """Why this context's kernels cannot use this memory, if they cannot."""
        kind = self._pointer(_POINTER_MEMORY_TYPE, address)
        if not kind:
            return f"is at {address:#x}, which is no memory of CUDA's; pass an array that is on the GPU"
        if kind != _DEVICE_MEMORY or self._pointer(_POINTER_IS_MANAGED, address):
            return None  # Page-locked or managed, which every GPU reaches.
        if (owner := self._pointer(_POINTER_DEVICE, address)) != self.index:
            return f"is in the memory of GPU {owner}, but this device is GPU {self.index}; copy it there"
        # Memory from CUDA's own pools belongs to no context.
        if self._pointer(_POINTER_CONTEXT, address) not in (0, self.handle):
            return (
                "belongs to a CUDA context other than the GPU's primary one; with PyCUDA, "
                "import pycuda.autoprimaryctx in place of pycuda.autoinit"
            )
        return None

    def find_fault(self, stream: int) -> KernelFault | None:
        """Wait for a stream. After a kernel's fault that wait fails, and after a refused call it does not."""
        try:
            self.push()
            status = self.library.blocking.cuStreamSynchronize(stream)
        finally:
            self.pop()
        if not status or status in _CAPTURE_ERRORS:  # CUDA may refuse to wait while a graph is recorded.
            return None
        # CUDA does not say which kernel it was, nor even on which stream.
        kernels = list({name: None for names in list(self.launched.values()) for name in list(names)})
        culprit = " or ".join(kernels) or "a kernel of another library"
        self.fault = f"{culprit} failed on the GPU: {self.library.describe(status)}"
        doubt = " These are the kernels launched since the last synchronization." * (len(kernels) > 1)
        return KernelFault(
            f"{self.fault}.{doubt} Run it on (device cpu) to find the thread and the line. CUDA stays "
            f"unusable in this process; {_ISOLATED} recovers from such faults",
            kernel=kernels[0] if len(kernels) == 1 else None,
        )

    def refusal(self) -> DeviceError:
        """For every call after a fault. All devices on this GPU have failed, and none opens again."""
        return DeviceError(
            f"CUDA stays unusable since {self.fault}; restart the process, or open {_ISOLATED}"
        )

    def _pointer(self, attribute: int, address: int) -> int:
        """0 where it has none. The call for one attribute would fail there, which debugging tools report."""
        value = c_uint64()
        where = c_void_p(ctypes.addressof(value))
        self.library.call("cuPointerGetAttributes", 1, byref(c_int(attribute)), byref(where), address)
        return value.value
