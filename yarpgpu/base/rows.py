"""Views a camera's bytes as an image, whatever padding its rows have."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.messages import describe
from yarpgpu.base.pixels import PixelType, pixel_type
from yarpgpu.errors import ArgumentError


def frame(
    buffer: Any, type: str, width: int, height: int, step: int | None = None, *, big_endian: bool = False
) -> Array:
    """View the start of a buffer, such as bytes, an mmap or a ROS message's `data`, as an image.

    `step` is the bytes from one row to the next, and the last row may lack its padding. The array shares the
    buffer's memory. Only padded I420 is copied, since its colour rows have half the step. Raises
    ArgumentError.
    """
    pixel = pixel_type(type)
    shape, step = layout(pixel, width, height, step)
    try:
        data = np.frombuffer(buffer, np.uint8)
    except (TypeError, ValueError, BufferError):
        raise ArgumentError(
            f"frame got {describe(buffer)}; pass bytes, or another contiguous buffer"
        ) from None
    row = shape[1] * pixel.bpp
    is_split = pixel.encoding == "i420" and step != row
    needed = shape[0] * step - (step - row) // (1 + is_split)
    if len(data) < needed:
        raise ArgumentError(
            f"the buffer has {len(data)} bytes, but {width}x{height} {pixel.name} with a step of {step} "
            f"needs {needed}; check the type, the size and the step"
        )
    if is_split:
        rows = shape[0] * 2 // 3
        luma = np.ndarray((rows, row), np.uint8, data, 0, (step, 1))
        chroma = np.ndarray((rows, row // 2), np.uint8, data, rows * step, (step // 2, 1))
        return np.concatenate([luma, chroma.reshape(-1, row)])
    dtype = pixel.dtype.newbyteorder(">") if big_endian else pixel.dtype
    return np.ndarray(shape, dtype, data, 0, (step, pixel.bpp, dtype.itemsize)[: len(shape)])


def layout(pixel: PixelType, width: int, height: int, step: int | None) -> tuple[tuple[int, ...], int]:
    """The shape and the step, checked."""
    shape = pixel.shape(_count("width", width), _count("height", height))
    row = shape[1] * pixel.bpp
    step = row if step is None else _count("step", step)
    if step < row:
        raise ArgumentError(f"the step is {step}, but a row of {width} {pixel.name} pixels has {row} bytes")
    if pixel.encoding == "i420" and step % 2:
        raise ArgumentError(
            f"the step is {step}, but i420 needs an even one: its colour rows have half of it"
        )
    return shape, step


def _count(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or not 0 < operator.index(value) < 1 << 31:
        raise ArgumentError(f"the {name} is {value!r}; pass a whole number of 1 or more")
    return operator.index(value)
