"""What one `execute` produces and launches, for arrays of certain shapes and dtypes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from yarpgpu.contract import Dim3
from yarpgpu.rehearsal.finding import Start


class Layout(NamedTuple):
    """An array, without its contents."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype} with shape {self.shape}"


class Input(NamedTuple):
    parameter: int
    """The parameter's index. An input that only seeds an in-place output has an index past the last."""
    layout: Layout
    is_changed: bool
    """The kernel may write to it, and so gets a copy."""


class Output(NamedTuple):
    parameter: int
    layout: Layout
    start: Start
    clears: tuple[bool, bool]
    """Whether to clear it before the launch: [0] in memory that we allocate, [1] in the caller's `out`."""
    source: int | None
    """For a kernel that works in place, the index of the input that it starts as."""

    @classmethod
    def of(cls, index: int, layout: Layout, start: Start, source: int | None = None) -> Output:
        return cls(index, layout, start, (start != "filled", start == "counted"), source)


class Plan(NamedTuple):
    shape: tuple[Dim3, Dim3, int]
    """The grid, the block and the bytes of dynamic shared memory."""
    values: list[Any]
    """For each parameter, the size that it gets, or None."""
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    extras: tuple[int, ...] = ()
    """The parameters that take the caller's extra values."""
    steering: tuple[tuple[int, Any], ...] = ()
    """The extra numbers that this plan depends on, by their positions among the extras."""
    tables: tuple[tuple[int, tuple[int, ...] | None], ...] = ()
    """Likewise, the shapes of the extra arrays."""
    integers: tuple[int, ...] = ()
    """The parameters that are sizes, and so take an int even where their type is unknown."""
    streaming: bool = False
    spare: list[None] = []  # noqa: RUF012 (never changed)
    trailing: list[Any] = []  # noqa: RUF012
    """For a kernel that needs them, each image's packed `ImageLayout`."""
    refusal: str = ""
    """The error, if the rehearsal saw an overrun or a race. The kernel is launched only to get its fault."""
    needs_out: bool = False

    @property
    def ports(self) -> tuple[Input | Output, ...]:
        return *self.inputs, *self.outputs
