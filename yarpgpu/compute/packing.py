"""The quick way to check a launch whose arguments are all ordinary: numbers and plain device arrays.

It only ever accepts. What it declines goes through the converters, which give the same bytes or say why not.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from yarpgpu.compute.arguments import Converter, Pointer
from yarpgpu.compute.array import DeviceArray
from yarpgpu.compute.session import Session
from yarpgpu.compute.values import element_dtype
from yarpgpu.program.model import Parameter

QuickPacker: TypeAlias = Callable[[Sequence[Any]], bytes | None]

# `struct` checks an integer's type and range by itself, but takes anything with `__float__` for a float.
_CODES = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}
_FLOAT_CODES = {"f2": "e", "f4": "f", "f8": "d"}
_REALS = frozenset({float, int, np.float32, np.float64})
_ORDINARY = (int, float, tuple, list, np.generic, DeviceArray, type(None))


def quick_packer(
    session: Session, parameters: Sequence[Parameter], converters: Sequence[Converter]
) -> QuickPacker:
    """Return the function that lays out all arguments for `Driver.launch_packed`, or declines with None."""
    pointers: list[tuple[int, np.dtype[Any]]] = []
    reals: list[int] = []
    others: list[tuple[int, Converter]] = []
    layout, end = "<", 0
    for index, (parameter, convert) in enumerate(zip(parameters, converters, strict=True)):
        dtype = element_dtype(parameter.type) if parameter.type and parameter.type.kind == "scalar" else None
        name = "" if dtype is None else dtype.str[1:]
        if isinstance(convert, Pointer) and convert.plain_dtype is not None:
            code = "Q"
            pointers.append((index, convert.plain_dtype))
        elif name in _CODES:
            code = _CODES[name]
        elif name in _FLOAT_CODES:
            code = _FLOAT_CODES[name]
            reals.append(index)
        else:
            code = f"{parameter.size}s"
            others.append((index, convert))
        layout += f"{parameter.offset - end}x{code}"
        end = parameter.offset + parameter.size
    lay_out, count = struct.Struct(layout).pack, len(parameters)

    def pack(arguments: Sequence[Any]) -> bytes | None:
        values = [*arguments]
        if len(values) != count:
            return None
        for index, dtype in pointers:
            array = values[index]
            if (
                type(array) is not DeviceArray
                or (array._dtype is not dtype and array._dtype != dtype)
                or array._session is not session
                or array._lease.sharing is not None
            ):
                return None
            values[index] = array._address
        for index in reals:
            if type(values[index]) not in _REALS:
                return None
        for index, convert in others:
            if not isinstance(values[index], _ORDINARY):
                return None
            values[index] = value = convert(values[index])
            if type(value) is DeviceArray and value._lease.sharing is None:
                values[index] = value._address.to_bytes(8, "little")
        try:
            return lay_out(*values)
        except (struct.error, OverflowError, TypeError):
            return None

    return pack
