"""DLPack's capsules, as dlpack.h lays them out. A deleter in Python is fragile, so there is none."""

from __future__ import annotations

import contextlib
import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

CPU, CUDA = 1, 2
_SAME_AS = {3: CPU, 13: CUDA}  # Page-locked memory, and managed memory.
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT = 4
_READ_ONLY, _IS_COPIED = 1, 2
_VERSION = (1, 0)
_VERSIONED, _PLAIN = b"dltensor_versioned", b"dltensor"

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
"""NumPy lacks the type, so it travels as a record."""

# Prototypes of our own: those of `ctypes.pythonapi` are shared with every other package.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class View(NamedTuple):
    """Memory, as either protocol describes it."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None
    """In bytes. None is C order."""
    read_only: bool
    keeper: object
    """The memory is valid while this lives."""


def device_of(value: Any) -> tuple[int, int]:
    kind, index = value.__dlpack_device__()
    kind = _SAME_AS.get(int(kind), int(kind))
    return kind, 0 if kind == CPU else int(index)


def read(value: Any, stream: int | None) -> View:
    """The capsule is kept and not consumed, so its own destructor calls the producer's deleter."""
    try:
        capsule = value.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # The producer predates DLPack 1.0.
        capsule = value.__dlpack__(stream=stream)
    tensor, flags = _open(capsule)
    if flags & _IS_COPIED:
        raise BufferError("its library exports only a copy")
    dtype = None
    if (tensor.code, tensor.bits) == (_BFLOAT, 16):
        dtype = BFLOAT16
    elif tensor.code in _KINDS and tensor.bits % 8 == 0:
        with contextlib.suppress(TypeError):
            dtype = np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    if dtype is None or tensor.lanes != 1:
        raise BufferError(f"NumPy lacks its type of {tensor.bits} bits, so view it as integers")
    ndim = tensor.ndim
    strides = tuple(step * dtype.itemsize for step in tensor.strides[:ndim]) if tensor.strides else None
    shape = tuple(tensor.shape[:ndim]) if ndim else ()
    return View(tensor.data + tensor.byte_offset, shape, dtype, strides, bool(flags & _READ_ONLY), capsule)


def write(view: View, device: tuple[int, int], max_version: tuple[int, int] | None, *, copied: bool) -> Any:
    """NumPy makes the capsule, over an address that it never reads. Then the true device is filled in."""
    is_bfloat = view.dtype == BFLOAT16
    if view.dtype.kind == "V" and not is_bfloat:
        raise BufferError(f"DLPack cannot describe records ({view.dtype}); use numpy() instead")
    interface = array_interface(view._replace(dtype=np.dtype(np.uint16)) if is_bfloat else view)
    array = np.asarray(SimpleNamespace(__array_interface__=interface, keeper=view.keeper))
    try:
        capsule = array.__dlpack__(max_version=max_version)
    except TypeError:  # NumPy before 2.1.
        capsule = array.__dlpack__()
    if copied and _capsule_name(capsule) == _VERSIONED:
        _Versioned.from_address(_capsule_pointer(capsule, _VERSIONED)).flags |= _IS_COPIED
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_id = device
    if is_bfloat:
        tensor.code = _BFLOAT
    return capsule


def array_interface(view: View) -> dict[str, Any]:
    """The part that NumPy's interface and CUDA's have in common."""
    return {
        "version": 3,
        "shape": view.shape,
        "typestr": view.dtype.str,
        "descr": view.dtype.descr,
        "data": (view.address, view.read_only),
        "strides": view.strides,
    }


def _open(capsule: Any) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    if _capsule_name(capsule) != _VERSIONED:
        return _Tensor.from_address(_capsule_pointer(capsule, _PLAIN)), 0
    versioned = _Versioned.from_address(_capsule_pointer(capsule, _VERSIONED))
    if versioned.major != _VERSION[0]:
        raise BufferError(f"its library uses DLPack version {versioned.major}")
    return versioned.tensor, versioned.flags
