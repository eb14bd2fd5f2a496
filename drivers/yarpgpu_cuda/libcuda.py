"""The calls into NVIDIA's library. Names, parameters and numbers are from the driver API's documentation."""

from __future__ import annotations

import ctypes
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from typing import Any

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
INVALID_VALUE, OUT_OF_MEMORY, NOT_READY = 1, 2, 600

# Without these, ctypes would cut each handle, address and size to 32 bits. A suffix such as _v2 is part of
# the symbol: the plain name is an older call with other parameters. Calls that take only pointers and ints
# from ctypes, such as cuLaunchKernelEx, are quicker without an entry.
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "cuArrayDestroy": (c_void_p,),
    "cuCtxRecordEvent": (c_void_p, c_void_p),
    "cuCtxWaitEvent": (c_void_p, c_void_p),
    "cuEventDestroy_v2": (c_void_p,),
    "cuEventElapsedTime": (c_void_p, c_void_p, c_void_p),
    "cuEventQuery": (c_void_p,),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventSynchronize": (c_void_p,),
    "cuFuncGetAttribute": (c_void_p, c_int, c_void_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuGraphDestroy": (c_void_p,),
    "cuGraphExecDestroy": (c_void_p,),
    "cuGraphInstantiateWithFlags": (c_void_p, c_void_p, c_uint64),
    "cuGraphLaunch": (c_void_p, c_void_p),
    "cuLaunchCooperativeKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p),
    "cuMemAlloc_v2": (c_void_p, c_size_t),
    "cuMemHostAlloc": (c_void_p, c_size_t, c_uint),
    "cuMemHostGetDevicePointer_v2": (c_void_p, c_void_p, c_uint),
    "cuMemHostRegister_v2": (c_uint64, c_size_t, c_uint),
    "cuMemcpy2DAsync_v2": (c_char_p, c_void_p),
    "cuMemcpy3DAsync_v2": (c_char_p, c_void_p),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemsetD8Async": (c_uint64, c_ubyte, c_size_t, c_void_p),
    "cuModuleGetFunction": (c_void_p, c_void_p, c_char_p),
    "cuModuleGetGlobal_v2": (c_void_p, c_void_p, c_void_p, c_char_p),
    "cuModuleUnload": (c_void_p,),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": (c_void_p, c_void_p, c_int, c_size_t),
    "cuPointerGetAttributes": (c_uint, c_void_p, c_void_p, c_uint64),
    "cuStreamBeginCapture_v2": (c_void_p, c_int),
    "cuStreamDestroy_v2": (c_void_p,),
    "cuStreamEndCapture": (c_void_p, c_void_p),
    "cuStreamQuery": (c_void_p,),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
    "cuSurfObjectDestroy": (c_uint64,),
    "cuTexObjectDestroy": (c_uint64,),
}


class CudaError(Exception):
    """A call that returned a status other than success. The driver turns it into one of yarpgpu's errors."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Library:
    """Raises OSError where the library does not load."""

    def __init__(self) -> None:
        self.blocking = ctypes.CDLL(LIBRARY)
        """Its calls release the GIL."""
        self.quick = ctypes.PyDLL(LIBRARY)
        """For calls that only queue work, or ask about it. They keep the GIL: they take a few microseconds,
        and handing the GIL to a waiting thread and getting it back takes a hundred."""
        for name, parameters in _PARAMETERS.items():
            if hasattr(self.blocking, name):
                getattr(self.blocking, name).argtypes = getattr(self.quick, name).argtypes = parameters

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.blocking, name)(*arguments):
            raise self.failure(name, status)

    def queue(self, name: str, *arguments: Any) -> None:
        """As `call`, but it keeps the GIL."""
        if status := getattr(self.quick, name)(*arguments):
            raise self.failure(name, status)

    def get(self, name: str, *arguments: Any, result: Any = c_uint64) -> Any:
        """For a call whose first parameter receives its result, which is a handle unless `result` says so."""
        value = result()
        self.call(name, byref(value), *arguments)
        return value.value

    def failure(self, name: str, status: int) -> CudaError:
        return CudaError(f"{name.removesuffix('_v2')} failed: {self.describe(status)}", status)

    def describe(self, status: int) -> str:
        text = c_char_p()
        self.blocking.cuGetErrorString(status, byref(text))
        return text.value.decode() if text.value else f"error {status}"
