"""Describes the structs of include/yarpgpu/vision, and writes the kernel that builds and runs them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from yarpgpu.base.hostmemory import Array

C_TYPES = {
    np.dtype(np.uint8): "u8",
    np.dtype(np.uint16): "u16",
    np.dtype(np.int16): "short",
    np.dtype(np.int32): "int",
    np.dtype(np.uint32): "unsigned",
    np.dtype(np.int64): "long long",
    np.dtype(np.float16): "Half",
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
}


class Struct(NamedTuple):
    """`name<arguments..., the types of some members...>{members...}`.

    A member that is a Struct or an Either gives the template its type. Every number and array is a parameter
    of the kernel, so one compiled kernel serves all sizes and settings. A list of members is an array.
    """

    name: str
    arguments: tuple[Any, ...] = ()
    members: tuple[Any, ...] = ()


class Either(NamedTuple):
    """Two ways to the same bytes. Plain kernels use the second, so that few of them serve every case."""

    tuned: Any
    plain: Any


class Columns(NamedTuple):
    """A distance along a row, in pixels. It grows where a frame is read as one wide channel."""

    pixels: int


@dataclass(frozen=True, eq=False)
class Table:
    """Constant data, which is computed when a device first needs it."""

    dtype: np.dtype[Any]
    values: Callable[[], Array]

    @classmethod
    def of(cls, values: Any, dtype: Any) -> Table:
        array = np.array(values, dtype)
        return cls(array.dtype, lambda: array)


class Slot(NamedTuple):
    """An array of one call: an input, a result or something between."""

    number: int
    dtype: np.dtype[Any]
    is_written: bool = False


def known(value: int | Columns, when: bool = True) -> Either:
    """A number that a tuned kernel is compiled for."""
    return Either(Struct("Known", (value,)) if when else value, value)


class Writer:
    """Collects one kernel's parameters while it writes expressions."""

    def __init__(self, is_tuned: bool = False, spread: int = 1) -> None:
        self._is_tuned, self._spread = is_tuned, spread
        self.values: list[Any] = []
        self._parameters: list[str] = []

    def kernel(self, *lines: str) -> str:
        body = "".join(f"    {line}\n" for line in lines)
        return (
            "#include <yarpgpu/vision.cuh>\nusing namespace yarpgpu::vision;\n"
            f"__global__ void kit({', '.join(self._parameters)})\n{{\n{body}}}\n"
        )

    def type_of(self, item: Any) -> str:
        item = self._chosen(item)
        if not isinstance(item, Struct):
            return "int"
        arguments = [*map(self._argument, item.arguments)]
        arguments += [self.type_of(each) for each in item.members if isinstance(each, Struct | Either)]
        return f"{item.name}<{', '.join(arguments)}>" if arguments else item.name

    def value_of(self, item: Any) -> str:
        item = self._chosen(item)
        if isinstance(item, Struct | list):
            return f"{{{', '.join(map(self.value_of, item.members if isinstance(item, Struct) else item))}}}"
        if isinstance(item, Slot | Table):
            is_written = isinstance(item, Slot) and item.is_written
            ctype = f"{'' if is_written else 'const '}{C_TYPES[item.dtype]}* __restrict__"
        else:
            ctype = C_TYPES[item.dtype] if isinstance(item, np.generic) else type(item).__name__
        name = f"p{len(self.values)}"
        self.values.append(item.item() if isinstance(item, np.generic) else item)
        self._parameters.append(f"{ctype} {name}")
        return name

    def _chosen(self, item: Any) -> Any:
        if isinstance(item, Either):
            item = item.tuned if self._is_tuned else item.plain
        return item.pixels * self._spread if isinstance(item, Columns) else item

    def _argument(self, item: Any) -> str:
        item = self._chosen(item)
        if isinstance(item, np.dtype):
            return C_TYPES[item]
        return str(item).lower() if isinstance(item, bool) else str(item)
