"""Struct arguments with device arrays and textures in their fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from yarpgpu.base.hostmemory import Array, address_of
from yarpgpu.base.messages import describe
from yarpgpu.compute.memory.array import DeviceArray, as_device_array, check_packed, is_foreign, storage_of
from yarpgpu.compute.memory.textures import Texture, texels_of
from yarpgpu.compute.memory.values import convert_array
from yarpgpu.compute.session.session import Session
from yarpgpu.errors import ArgumentError


class Fields:
    """The bytes of a struct, and the arrays that it points to."""

    def __init__(self, session: Session, dtype: np.dtype[Any], fields: Mapping[str, Any]) -> None:
        if not dtype.names:
            raise ArgumentError(
                f"struct: {dtype} has no fields; pass a structured dtype, made with align=True"
            )
        self.session = session
        self.pointers: dict[int, DeviceArray] = {}
        """The array in each pointer field that has one, by the field's offset in bytes."""
        self.textures: dict[int, Texture] = {}
        self.record = np.zeros((), dtype)
        self._fill(self.record, fields, "struct")

    def _fill(self, target: Array, value: Any, place: str) -> None:
        """`target` is a view of one field."""
        names = target.dtype.names
        is_pointer = target.dtype == np.uint64
        if target.shape and (names or is_pointer):
            if not isinstance(value, list | tuple | np.ndarray) or len(value) != len(target):
                raise ArgumentError(f"{place}: got {describe(value)}; pass a list of {len(target)} values")
            for index, item in enumerate(value):
                self._fill(target[index, ...], item, f"{place}[{index}]")
        elif names and isinstance(value, Mapping):
            if set(value) != set(names):
                given = ", ".join(map(str, value)) or "none"
                raise ArgumentError(f"{place}: got the fields {given}; give exactly {', '.join(names)}")
            for name in names:
                self._fill(target[name], value[name], f"{place}, field {name}")
        elif isinstance(value, Texture) and is_pointer:
            texels, as_surface = texels_of(value)
            texels.check(self.session, place)
            target[...] = texels.handles[as_surface]
            self.textures[address_of(target) - address_of(self.record)] = value
        elif value is None or isinstance(value, DeviceArray) or is_foreign(value):
            if not is_pointer:
                raise ArgumentError(
                    f"{place}: got {describe(value)} for {target.dtype}; declare a pointer field as np.uintp"
                )
            target[...] = 0 if value is None else self._address(target, value, place)
        elif names and getattr(value, "dtype", None) != target.dtype:
            raise ArgumentError(f"{place}: got {describe(value)}; pass a dict of {', '.join(names)}")
        else:
            if is_pointer and isinstance(value, np.ndarray):
                raise ArgumentError(f"{place}: got {describe(value)}; pass a device array or None")
            converted = convert_array(value, target.dtype, place)
            if converted.shape != target.shape:
                wanted = f"an array of shape {target.shape}" if target.shape else "one value"
                raise ArgumentError(f"{place}: got {describe(value)}; pass {wanted}")
            target[...] = converted

    def _address(self, target: Array, value: Any, place: str) -> int:
        array = as_device_array(self.session, value, place)
        check_packed(array, place)
        self.pointers[address_of(target) - address_of(self.record)] = array
        return self.session.driver.address(storage_of(array).span)


class Struct:
    """A value for a struct parameter, from `gpu.struct`. It never changes, and keeps its arrays alive."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def __repr__(self) -> str:
        fields = self._fields
        return f"<Struct of {fields.record.nbytes} bytes on {fields.session.name}: {fields.record}>"


fields_of: Callable[[Struct], Fields] = attrgetter("_fields")
