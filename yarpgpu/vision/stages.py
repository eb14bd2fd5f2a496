"""What operations are made of: stages, which can fuse, and the work that a chain of them comes to."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from yarpgpu.compute.launch.plan import Layout
from yarpgpu.errors import ArgumentError
from yarpgpu.vision.code import Slot, Struct, Writer

BYTE, WORD, SHORT, FLOAT = map(np.dtype, ("u1", "u2", "i2", "f4"))
LONGEST_SIDE = 65535
_LARGEST_ARRAY = (2 << 30) - 1


class Picture(NamedTuple):
    width: int
    height: int
    channels: int
    dtype: np.dtype[Any]

    @property
    def layout(self) -> Layout:
        return Layout((self.height, self.width, self.channels)[: 2 + (self.channels > 1)], self.dtype)

    @property
    def bpp(self) -> int:
        return self.channels * self.dtype.itemsize

    def sized(self, width: int, height: int) -> Picture:
        return self._replace(width=width, height=height)

    def __str__(self) -> str:
        return f"{self.width}x{self.height} with {self.channels} x {self.dtype}"


class Stage(NamedTuple):
    """A source of vision.cuh. Its struct is given without the first members: its size and its input."""

    struct: Struct
    result: Picture
    kind: Literal["point", "pairs", "filter", "move", "turn", "shrink", "sample"]
    """How it reads. A point or a filter keeps columns in place. Pairs come from reads of two pixels."""
    work: float = 0
    """About how many instructions one element of the result takes."""
    reads: Callable[[int, int], float] = lambda columns, rows: 1
    """The pixels that it reads for each of a tile's."""
    run: Callable[[int, int], int] = lambda columns, rows: columns
    """For such a tile, how many columns it reads at once. 0 if it cannot make the tile."""
    is_flat: bool = False
    """It treats each channel alike and apart."""
    radius: int = 0
    """How many pixels it reads to each side."""
    step: int = 1
    is_even: bool = False
    """It is quickest on tiles of two rows and two columns, or more."""
    is_narrow: bool = False
    """It takes a few steps on bytes or shorts, of which a CPU does many at once."""
    owner: str = ""


class Sink(NamedTuple):
    """A sink of vision.cuh, with the template's arguments after its element and its way of writing."""

    name: str
    layout: Layout
    arguments: tuple[Any, ...] = ()


class Value(NamedTuple):
    """An array of a call, with the stages that are still to be applied to it."""

    slot: int
    stored: Layout
    stages: tuple[Stage, ...] = ()

    @property
    def layout(self) -> Layout:
        return self.stages[-1].result.layout if self.stages else self.stored

    @property
    def picture(self) -> Picture:
        return self.stages[-1].result if self.stages else picture_of(self.stored)

    def then(self, *stages: Stage) -> Value:
        for stage in stages:
            _check_size(stage.result.layout, stage.result)
        return self._replace(stages=(*self.stages, *stages))

    def mapped(self, change: Struct, work: float, *, is_flat: bool = False, **changes: Any) -> Value:
        """With each pixel changed by a function of vision.cuh. `changes` are the result's."""
        result = self.picture._replace(**changes)
        return self.then(Stage(Struct("Map", (), (change,)), result, "point", work, is_flat=is_flat))


class Store(NamedTuple):
    """Stages and a sink, which become one kernel or several."""

    value: Value
    sink: Sink
    slot: int


class KitKernel(NamedTuple):
    text: str
    values: list[Any]
    """A number, a Table or a Slot for each parameter."""
    grid: tuple[int, int]
    block: tuple[int, int]
    note: str
    start: Literal["filled", "counted"] | int = "filled"
    """What its first result starts as: anything, zeros, or a copy of that slot."""


class Work:
    """Operations add to it, in order. Its first slots are the inputs."""

    def __init__(self, inputs: Sequence[Layout]) -> None:
        self.slots = [*inputs]
        self.jobs: list[Store | KitKernel] = []

    def new(self, layout: Layout) -> Value:
        _check_size(layout)
        self.slots.append(layout)
        return Value(len(self.slots) - 1, layout)

    def store(self, value: Value, sink: Sink | None = None) -> Value:
        """A new array of the value."""
        sink = sink or Sink("Packed", value.picture.layout)
        result = self.new(sink.layout)
        self.jobs.append(Store(value, sink, result.slot))
        return result

    def stored(self, value: Value) -> Value:
        return self.store(value) if value.stages else value

    def call(self, function: Struct, blocks: int, start: Literal["filled"] | int = "filled") -> None:
        """Launch a function of vision.cuh, in blocks of 256 threads."""
        writer = Writer()
        text = writer.kernel(
            f"{writer.type_of(function)}({', '.join(map(writer.value_of, function.members))});"
        )
        self.jobs.append(KitKernel(text, writer.values, (blocks, 1), (256, 1), function.name, start))


def read(value: Value) -> Slot:
    return Slot(value.slot, value.stored.dtype)


def written(value: Value) -> Slot:
    return Slot(value.slot, value.stored.dtype, is_written=True)


def picture_of(layout: Layout) -> Picture:
    shape = (*layout.shape, 1) if len(layout.shape) == 2 else layout.shape
    if len(shape) != 3 or not 1 <= shape[2] <= 4:
        raise ArgumentError(f"got {layout}; pass (height, width), or (height, width, channels) with up to 4")
    if layout.dtype not in (BYTE, WORD, SHORT, FLOAT):
        raise ArgumentError(f"got {layout}; pass uint8, uint16, int16 or float32")
    picture = Picture(shape[1], shape[0], shape[2], layout.dtype)
    _check_size(layout, picture)
    return picture


def _check_size(layout: Layout, picture: Picture | None = None) -> None:
    if picture and not 1 <= min(picture[:2]) <= max(picture[:2]) <= LONGEST_SIDE:
        raise ArgumentError(f"a frame would be {picture}; each side must be from 1 to {LONGEST_SIDE}")
    if math.prod(layout.shape) * layout.dtype.itemsize > _LARGEST_ARRAY:
        raise ArgumentError(f"an array would be {layout}, which is 2 GiB or more; execute it in strips")
