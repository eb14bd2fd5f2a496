"""Turns Python and NumPy values into the bytes of C values, or says why they do not fit."""

from __future__ import annotations

import contextlib
import math
import numbers
import operator
import struct
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from yarpgpu.base.hostmemory import Array, native, overlaps_itself
from yarpgpu.base.messages import describe
from yarpgpu.compute.memory.records import Record, from_ctypes
from yarpgpu.contract import CType, VariableInfo
from yarpgpu.errors import ArgumentError

Packer: TypeAlias = Callable[[Any], bytes]


def element_dtype(ctype: CType | None) -> np.dtype[Any] | None:
    """NumPy's type for a scalar or for a vector's elements, or None where it has none."""
    if ctype is None or ctype.dtype not in np.sctypeDict:
        return None
    return np.dtype(ctype.dtype)


def packer(ctype: CType | None, size: int, place: str) -> Packer:
    """Return the function that checks and packs a value for a parameter of this type."""
    dtype = element_dtype(ctype)
    if ctype is None or dtype is None:
        return _record_packer(Record(ctype) if ctype else None, size, place)
    if ctype.kind == "vector":
        # OpenCL pads a vector of three.
        return lambda value: _pack_elements(value, dtype, ctype.count, place).ljust(size, b"\0")
    return _float_packer(dtype, place) if dtype.kind == "f" else _integer_packer(dtype, place)


def pack_variable(value: Any, variable: VariableInfo, length: int | None, place: str) -> bytes:
    """The bytes for a module variable: all of them, or with `length` those of its first elements."""
    if variable.type and variable.type.const:
        raise ArgumentError(f"{place} is const, so kernels may hold copies of its value; remove the const")
    dtype, record = element_dtype(variable.type), Record(variable.type) if variable.type else None
    value = _as_numpy(value, record, place)
    if dtype is not None:
        is_pairs = record and record.complex_dtype and getattr(value, "dtype", None) == record.complex_dtype
        values = value.ravel().view(dtype) if is_pairs else convert_array(value, dtype, place)
    elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        values = np.asarray(value, native(value.dtype))
        if record:
            record.check(value.dtype, place)
    else:
        raise ArgumentError(
            f"{place}: got {describe(value)} for {variable.size} bytes of a type that is unknown or that "
            "NumPy lacks; pass a NumPy scalar or array, such as np.float32(1.5)"
        )
    room = variable.size // values.itemsize
    if length is not None:
        if not isinstance(length, numbers.Integral) or not 0 < length <= min(room, values.size):
            raise ArgumentError(
                f"{place}: the length is {length!r}, with {values.size} values given and room for {room}; "
                f"pass 1 to {min(room, values.size)}"
            )
        return values.ravel()[:length].tobytes()
    if values.nbytes != variable.size:
        raise ArgumentError(
            f"{place}: got {values.size} values of {values.dtype} ({values.nbytes} bytes) for "
            f"{variable.size} bytes; pass exactly that much, or a length as well to set only the first values"
        )
    return values.tobytes()


def convert_array(value: Any, dtype: np.dtype[Any], place: str) -> Array:
    """Convert numbers, refusing those that would change by more than a float's rounding."""
    try:
        given = np.asarray(value, dtype if dtype.names else None)
    except (TypeError, ValueError, OverflowError):
        given = np.asarray(None)
    if given.dtype == dtype:
        return given
    takes = {"f": "biuf", "c": "biufc"}.get(dtype.kind, "biu")
    if given.size and given.dtype.kind not in takes:
        wanted = "whole numbers that fit" if takes == "biu" else "numbers"
        raise ArgumentError(f"{place}: got {describe(value)} for {dtype}; pass {wanted}")
    with np.errstate(over="ignore"):
        converted = given.astype(dtype)
    changed = converted != given if takes == "biu" else np.isfinite(converted) != np.isfinite(given)
    if np.any(changed):
        raise ArgumentError(f"{place}: {given[changed][0]} does not fit {dtype}; pass a value in its range")
    return converted


def check_writable(array: Array, place: str) -> None:
    """Refuse an array that cannot take a result."""
    if overlaps_itself(array):
        raise ArgumentError(
            f"{place}: elements of the array share memory (strides {array.strides}), so it cannot take "
            "results; pass a copy"
        )
    if not array.flags.writeable:
        raise ArgumentError(f"{place}: the array is read-only, so it cannot take results; pass a copy")


def parse_shape(shape: Any, place: str, size: int | None = None) -> tuple[int, ...]:
    """With `size`, the shape must have that many elements, and one length may be left open as -1."""
    try:
        is_several = type(shape) is not int and np.iterable(shape)
        lengths = tuple(map(operator.index, shape)) if is_several else (operator.index(shape),)
    except TypeError:
        lengths = (-2,)
    if size is not None and lengths.count(-1) == 1 and (known := -math.prod(lengths)) > 0:
        lengths = tuple(size // known if length == -1 else length for length in lengths)
    if lengths and min(lengths) < 0:
        raise ArgumentError(f"{place}: {shape!r} is not a shape; pass whole numbers that are not negative")
    if size is not None and math.prod(lengths) != size:
        raise ArgumentError(f"{place}: the shape {shape!r} does not hold the array's {size} elements")
    if math.prod(lengths) >= 1 << 56:
        raise ArgumentError(f"{place}: no device holds an array of shape {lengths}; pass a smaller one")
    return lengths


def parse_dtype(dtype: Any, place: str) -> np.dtype[Any]:
    try:
        parsed: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError):
        raise ArgumentError(f"{place}: {dtype!r} is not a NumPy dtype; pass one such as np.float32") from None
    if parsed.hasobject or parsed.kind not in "biufcV" or parsed.subdtype or not parsed.itemsize:
        raise ArgumentError(f"{place}: a device cannot hold {parsed}; use numbers, or records of numbers")
    return native(parsed)


def _integer_packer(dtype: np.dtype[Any], place: str) -> Packer:
    low, high = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    size, signed = dtype.itemsize, dtype.kind == "i"

    def pack(value: Any) -> bytes:
        if type(value) is not int:
            try:
                value = int(value) if isinstance(value, np.bool_) else operator.index(value)
            except TypeError:
                raise ArgumentError(f"{place}: got {describe(value)}; pass a whole number") from None
        if not low <= value <= high:
            raise ArgumentError(f"{place}: {value} does not fit; pass a number from {low} to {high}")
        return int.to_bytes(value, size, "little", signed=signed)

    return pack


def _float_packer(dtype: np.dtype[Any], place: str) -> Packer:
    layout = struct.Struct(f"<{dtype.char}")

    def pack(value: Any) -> bytes:
        if type(value) is not float and not _is_real(value):
            raise ArgumentError(f"{place}: got {describe(value)}; pass a real number")
        try:
            return layout.pack(float(value))
        except OverflowError:
            raise ArgumentError(
                f"{place}: {describe(value)} does not fit; pass a number within ±{np.finfo(dtype).max:.4g}"
            ) from None

    return pack


def _record_packer(record: Record | None, size: int, place: str) -> Packer:
    passed: object = None

    def pack(value: Any) -> bytes:
        nonlocal passed
        if type(value) is np.void and value.dtype is passed:
            return value.tobytes()
        data = _pack_by_size(value, record, size, place)
        if type(value) is np.void and value.dtype.isnative:
            passed = value.dtype
        return data

    return pack


def _is_real(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return not value.shape and value.dtype.kind in "biuf"
    return isinstance(value, numbers.Real)


def _pack_elements(value: Any, dtype: np.dtype[Any], count: int, place: str) -> bytes:
    value = from_ctypes(value)
    if isinstance(value, complex | np.complexfloating) and dtype.kind == "f":
        value = value.real, value.imag
    if isinstance(value, np.void) and value.dtype.names:  # As PyCUDA's `vec.make_float4` gives.
        value = value.item()
    values = convert_array(value, dtype, place)
    if values.shape != (count,):
        raise ArgumentError(f"{place}: got {describe(value)}; pass {count} numbers")
    return values.tobytes()


def _as_numpy(value: Any, record: Record | None, place: str) -> Any:
    """Convert ctypes' structs, and complex numbers where the type holds one. Any other value stays."""
    value = from_ctypes(value)
    if record and record.complex_dtype:
        is_complex = False
        with contextlib.suppress(TypeError, ValueError):  # Such as for a ragged list.
            is_complex = np.iscomplexobj(value)
        if is_complex:
            return convert_array(value, record.complex_dtype, place)
    return value


def _pack_by_size(value: Any, record: Record | None, size: int, place: str) -> bytes:
    value = _as_numpy(value, record, place)
    if isinstance(value, np.generic | np.ndarray) and value.size == 1 and not value.dtype.hasobject:
        # Where the type is unknown, an array with axes is more likely meant for a pointer.
        is_record = value.dtype.kind == "V"
        if value.nbytes == size and (is_record or not value.shape):
            if record:
                record.check(value.dtype, place)
            return (value if value.dtype.isnative else np.asarray(value, native(value.dtype))).tobytes()
    if record is None:
        wanted = f"its type is unknown, so pass a NumPy scalar of {size} bytes"
        wanted += {4: ", such as np.int32(1) or np.float32(1)", 8: ", or an array if it is a pointer"}.get(
            size, ""
        )
    else:
        wanted = (
            f"pass a structured scalar or a gpu.struct of {size} bytes (align=True pads a dtype as C does)"
        )
    given = f" of {value.nbytes} bytes" if isinstance(value, np.generic) else ""
    raise ArgumentError(f"{place}: got {describe(value)}{given}; {wanted}")
