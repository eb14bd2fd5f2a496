"""Checks a call's values against a kernel's parameters, and gives its NumPy arrays device memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from yarpgpu.base.hostmemory import Array, native
from yarpgpu.base.messages import describe
from yarpgpu.compute.launch.shared import is_shared, pack_size
from yarpgpu.compute.launch.structs import Fields, Struct, fields_of
from yarpgpu.compute.memory.array import (
    DeviceArray,
    as_device_array,
    check_changeable,
    check_device,
    is_foreign,
    storage_of,
)
from yarpgpu.compute.memory.records import Record
from yarpgpu.compute.memory.textures import Texture, as_used, check_uses, texels_of, uses_at
from yarpgpu.compute.memory.values import element_dtype, packer
from yarpgpu.compute.session.session import Session
from yarpgpu.contract import CType, Parameter
from yarpgpu.errors import ArgumentError

POINTER_SIZE = 8
_NULL = bytes(POINTER_SIZE)
_HANDLE = np.dtype([("handle", np.uint64)])


class HostArgument(NamedTuple):
    """A NumPy array that has passed its checks, and has no device memory yet."""

    array: Array
    const: bool
    place: str


class PaddedArgument(NamedTuple):
    """A device array with gaps between its rows, of which the kernel will get a packed copy."""

    array: DeviceArray
    const: bool
    place: str


Checked: TypeAlias = bytes | DeviceArray | HostArgument | PaddedArgument | Struct
Converter: TypeAlias = Callable[[Any], Checked]


class Pointer:
    """The rules of one pointer parameter. Where its type is unknown, any array will do."""

    def __init__(self, session: Session, ctype: CType | None, place: str) -> None:
        self._session = session
        self.place = place
        self.pointee = ctype.pointee if ctype else None
        self.const = self.pointee is not None and self.pointee.const
        self.dtype = element_dtype(self.pointee)
        self._record = Record(self.pointee) if self.pointee and self.dtype is None else None
        self._count = self.pointee.count if self.pointee else 1
        self.plain_dtype = self.dtype if self._count == 1 else None
        """Any array of this dtype suits the pointer, whatever its shape."""
        # float2 and float4 are aligned to their size, float3 only to a float.
        elements = self._count if self._count != 3 else 1
        self._alignment = 1 if self.dtype is None else min(16, self.dtype.itemsize * elements)

    def __call__(self, value: Any) -> Checked:
        if isinstance(value, DeviceArray):
            if storage_of(value).dtype is not self.plain_dtype:
                self.check_elements(storage_of(value).shape, storage_of(value).dtype)
            self.check_memory(value, written=not self.const)
            return PaddedArgument(value, self.const, self.place) if storage_of(value).padded else value
        if isinstance(value, np.ndarray):
            self.check_elements(value.shape, native(value.dtype))
            return HostArgument(np.asarray(value), self.const, self.place)
        if value is None:
            return _NULL
        if is_foreign(value):
            return self(as_device_array(self._session, value, self.place))
        raise ArgumentError(
            f"{self.place}: got {describe(value)}; pass a NumPy array, a device array or None"
        )

    def check_memory(self, array: DeviceArray, *, written: bool) -> None:
        check_device(self._session, array, self.place)
        if written:
            check_changeable(array, self.place)
        span = storage_of(array).span
        if span.offset % self._alignment and not storage_of(array).padded:
            raise ArgumentError(
                f"{self.place}: the slice starts {span.offset} bytes into its array; "
                f"start it at a multiple of {self._alignment} bytes"
            )

    def check_elements(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if wanted := self._wanted_instead(shape, dtype):
            raise ArgumentError(f"{self.place}: got an array of {dtype} with shape {shape}; pass {wanted}")
        if self._record:
            self._record.check(dtype, self.place, math.prod(shape))

    def takes(self, dtype: np.dtype[Any]) -> bool:
        """Whether `dtype` is the type that the pointer points to."""
        if self.pointee and self.pointee.spelling.removeprefix("const ") == "char":
            return dtype.kind in "iuS" and dtype.itemsize == 1  # C leaves the sign of a plain char open.
        return self.dtype is None or dtype == self.dtype

    def _wanted_instead(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> str | None:
        if dtype.hasobject:
            return "an array of numbers or records"
        if self.pointee is None or self.pointee.size is None:
            return None
        size, count = self.pointee.size, self._count
        if self.pointee.dtype == "bfloat16" and dtype.kind == "f":
            return "an array of bfloat16, or its bits as uint16"
        if self.dtype is None:
            # A struct may wrap one number, as __half does, or two, as a complex type does.
            return None if dtype.itemsize == size else f"records of {size} bytes, not {dtype.itemsize}"
        if count == 1:
            return None if self.takes(dtype) else f"an array of {self.dtype}"
        if dtype == self.dtype:
            whole = shape[-1] == count if len(shape) > 1 else math.prod(shape) % count == 0
        elif dtype.kind == "c":
            whole = count == 2 and self.dtype.kind == "f" and dtype.itemsize == size
        else:
            fields = [dtype[name].base for name in dtype.names or ()]
            whole = dtype.itemsize == size and set(fields) == {self.dtype}
        return None if whole else f"{self.dtype} with a last axis of {count}, or flat in groups of {count}"


class _StructRules:
    """Checks a `gpu.struct` against its parameter's fields, and each array in it against its pointer."""

    def __init__(self, session: Session, parameter: Parameter, place: str) -> None:
        self._session, self._parameter, self._place = session, parameter, place
        self._record = Record(parameter.type or CType("struct", "record"))
        self._pointers: dict[int, Pointer] = {}

    def __call__(self, value: Struct) -> Struct:
        given, size = fields_of(value).record, self._parameter.size
        if given.nbytes != size:
            raise ArgumentError(
                f"{self._place}: got a struct of {given.nbytes} bytes ({given.dtype}); "
                f"pass one of {size} bytes (a dtype with align=True pads as C does)"
            )
        self._record.check(given.dtype, self._place)
        for offset, texture in fields_of(value).textures.items():
            texels_of(texture)[0].check(self._session, self._place)
            check_uses(texture, self._parameter, offset, f"{self._place}, the field at byte {offset}")
        for offset, array in fields_of(value).pointers.items():
            if offset not in self._pointers:
                name, ctype = self._record.pointer_at(offset) or ("", None)
                place = f"{self._place}, field {name}" if name else self._place
                self._pointers[offset] = Pointer(self._session, ctype, place)
            self._pointers[offset](array)
        return value


def place_of(kernel: str, index: int, parameter: Parameter) -> str:
    """What messages call a parameter."""
    return f"{kernel}, argument {index + 1} ({declaration_of(parameter)})"


def declaration_of(parameter: Parameter) -> str:
    spelling = parameter.type.spelling if parameter.type else f"<{parameter.size} bytes>"
    return f"{spelling} {parameter.name}" if parameter.name else spelling


def may_be_pointer(parameter: Parameter) -> bool:
    return parameter.type.kind == "pointer" if parameter.type else parameter.size == POINTER_SIZE


def _handle(session: Session, value: object, parameter: Parameter, place: str) -> Struct:
    """A texture travels as a struct of one field, which keeps it alive as structs keep their arrays."""
    texture = as_used(value, parameter, place)
    texels_of(texture)[0].check(session, place)
    return Struct(Fields(session, _HANDLE, {"handle": texture}))


def converter(session: Session, parameter: Parameter, place: str) -> Converter:
    """Return the function that checks values for one parameter."""
    ctype, size = parameter.type, parameter.size
    handle = partial(_handle, session, parameter=parameter, place=place)
    if uses_at(parameter):
        return handle
    if ctype and ctype.kind == "pointer":
        return Pointer(session, ctype, place)
    if is_shared(parameter):
        return lambda value: pack_size(value, parameter, place)
    pack = packer(ctype, size, place)
    if ctype and ctype.kind != "record":
        if ctype.dtype == "uint64" and size == POINTER_SIZE:  # The kernel may pass a texture on.
            return lambda value: handle(value) if isinstance(value, Texture) else pack(value)
        return pack
    pointer = Pointer(session, None, place) if may_be_pointer(parameter) else None
    check_struct = _StructRules(session, parameter, place)

    def convert(value: Any) -> Checked:
        if isinstance(value, Struct):
            return check_struct(value)
        if pointer and isinstance(value, Texture):
            return handle(value)
        if pointer and (value is None or isinstance(value, np.ndarray | DeviceArray) or is_foreign(value)):
            return pointer(value)
        if parameter.is_whole and isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "fc":
            raise ArgumentError(
                f"{place}: got {describe(value)} for a whole number; pass np.int{8 * size}(...)"
            )
        return pack(value)

    return convert
