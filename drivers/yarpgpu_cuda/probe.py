"""Tells whether there is a GPU without importing a binding, which is slow and may not be installed."""

from __future__ import annotations

import ctypes
import sys

from yarpgpu.errors import DeviceError, SetupError

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_INSTEAD = "or open (device cpu)"


def count_gpus() -> int:
    """Return how many GPUs CUDA shows, which is at least one, or raise why it shows none."""
    try:
        cuda = ctypes.CDLL(LIBRARY)
    except OSError:
        raise DeviceError(
            f"there is no NVIDIA driver ({LIBRARY} does not load); install one, {_INSTEAD}"
        ) from None
    count = ctypes.c_int()
    status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    if status in (_STUB_LIBRARY, _NO_DEVICE) or not (status or count.value):
        raise DeviceError(
            f"the NVIDIA driver shows no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, {_INSTEAD}"
        )
    if status:
        text = ctypes.c_char_p()
        reason = (
            text.value.decode()
            if not cuda.cuGetErrorString(status, ctypes.byref(text)) and text.value
            else ""
        )
        raise SetupError(
            f"the NVIDIA driver does not start (error {status}: {reason}); check nvidia-smi, {_INSTEAD}"
        )
    return count.value
