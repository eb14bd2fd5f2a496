"""What a component's output carries."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from yarpgpu.compute.memory.array import Shape
from yarpgpu.compute.memory.values import parse_dtype, parse_shape
from yarpgpu.errors import ArgumentError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class Buffer:
    """An output of device arrays, which reuses a ring of them.

    A missing `shape` or `dtype` is taken from the first input, or in a source from the first `send`.
    `acquire` gives zeros, unless `clear=False` promises that every byte will be written.
    """

    def __init__(
        self, shape: Shape | None = None, dtype: DTypeLike | None = None, *, clear: bool = True
    ) -> None:
        self.shape: Any = None if shape is None else parse_shape(shape, "Buffer")
        self.dtype: Any = None if dtype is None else parse_dtype(dtype, "Buffer")
        self.clear = clear

    @property
    def is_complete(self) -> bool:
        return self.shape is not None and self.dtype is not None

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.shape) * self.dtype.itemsize)

    def like(self, other: Any) -> Buffer:
        """A copy whose missing shape and dtype are taken from an array or another Buffer."""
        return Buffer(
            other.shape if self.shape is None else self.shape,
            other.dtype if self.dtype is None else self.dtype,
            clear=self.clear,
        )

    def __repr__(self) -> str:
        return f"Buffer({self.shape}, {self.dtype})"


class Bundle:
    """An output of several device arrays. A frame's data is `make(**arrays)`: pass a dataclass, say."""

    def __init__(self, make: Callable[..., Any] = SimpleNamespace, /, **fields: Buffer) -> None:
        if not callable(make) or not fields:
            raise ArgumentError("Bundle takes an optional class, then a Buffer for each field by its name")
        for name, field in fields.items():
            if not isinstance(field, Buffer) or not field.is_complete:
                raise ArgumentError(f"Bundle: {name} is {field!r}; pass Buffer(shape, dtype)")
        self.make = make
        self.fields = fields

    def __repr__(self) -> str:
        return f"Bundle({', '.join(f'{name}={field}' for name, field in self.fields.items())})"


class Message:
    """An output of Python objects, which are passed as they are."""

    def __repr__(self) -> str:
        return "Message()"


class Relay:
    """An output that passes on frames of the first input with no copy, for a component that filters them."""


PortLayout: TypeAlias = Buffer | Bundle | Message
PortKind: TypeAlias = PortLayout | Relay


class Item(NamedTuple):
    """A source's iterable yields this in place of an array, to give a frame its own timestamp or `meta`."""

    data: Any
    timestamp: float | None = None
    meta: Any = None
