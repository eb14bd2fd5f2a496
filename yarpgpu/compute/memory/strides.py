"""Where an array's elements lie: indexing, reshaping and copying, as arithmetic on shapes and strides.

Strides are in bytes. An array may have gaps between its rows and between its frames, but none inside a row.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, TypeAlias

from yarpgpu.base.messages import describe
from yarpgpu.errors import ArgumentError

Ints: TypeAlias = tuple[int, ...]

_MOST_CHANNELS = 4
"""A last axis up to this long, of three or more, is taken for the channels of a pixel."""


def packed_strides(shape: Ints, itemsize: int) -> Ints:
    return tuple(itertools.accumulate(shape[::-1], operator.mul, initial=itemsize))[-2::-1]


def reach(shape: Ints, strides: Ints, itemsize: int) -> int:
    """The bytes from the start of the first element to the end of the last."""
    if 0 in shape:
        return 0
    return itemsize + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def padded_strides(shape: Ints, strides: Ints, itemsize: int) -> Ints | None:
    """The strides, or None if the array is contiguous. A ValueError says why a device cannot take them.

    An axis of length 1 may come with any stride, and gets the one that follows from the next axis.
    """
    if 0 in shape:
        return None
    packed_axes = 2 if len(shape) > 2 and shape[-1] <= _MOST_CHANNELS else 1
    kept: list[int] = []
    step = covered = itemsize
    for length, given in zip(shape[::-1], strides[::-1], strict=True):
        stride = given if length > 1 else step
        if stride < 0:
            raise ValueError("it runs backwards")
        if stride != step and len(kept) < packed_axes:
            raise ValueError("the pixels of a row do not lie side by side")
        if stride < covered:
            raise ValueError("its axes are transposed, or overlap")
        if stride % itemsize:
            raise ValueError("its rows are not a whole number of elements apart")
        kept.append(stride)
        step, covered = stride * length, covered + stride * (length - 1)
    return None if covered == math.prod(shape) * itemsize else tuple(kept[::-1])


def indexed(shape: Ints, strides: Ints, index: Any) -> tuple[int, Ints, Ints]:
    """The offset, shape and strides that NumPy's basic indexing gives."""
    keys = index if isinstance(index, tuple) else (index,)
    ellipses = sum(key is ... for key in keys)
    spare = len(shape) - sum(key is not None for key in keys) + ellipses
    if spare < 0 or ellipses > 1:
        raise IndexError(f"index {index!r} does not fit the {len(shape)} axes of shape {shape}")
    offset, rest = 0, zip(shape, strides, strict=True)
    axes: list[tuple[int, int]] = []
    for key in keys:
        if key is None or key is ...:
            axes += [(1, 0)] if key is None else itertools.islice(rest, spare)
            continue
        length, stride = next(rest)
        try:
            chosen = None if isinstance(key, bool) else range(length)[key]
        except IndexError:
            raise IndexError(f"index {key!r} is out of range for an array of shape {shape}") from None
        except (TypeError, ValueError):
            chosen = None
        if chosen is None or (isinstance(chosen, range) and chosen.step < 0):
            raise ArgumentError(
                "a device array takes integers, slices with a positive step, None and ..., "
                f"not {describe(key)}; index its numpy() instead"
            )
        if isinstance(chosen, range):
            axes.append((len(chosen), stride * chosen.step))
        offset += stride * (chosen.start if isinstance(chosen, range) else chosen)
    axes += rest
    return offset, tuple(length for length, _ in axes), tuple(stride for _, stride in axes)


def reshaped(shape: Ints, strides: Ints, itemsize: int, wanted: Ints) -> Ints:
    """The strides of the same elements in another shape. Raises ValueError if there are none."""
    runs = _runs(shape, itemsize, strides)
    result, left, step = [], 1, itemsize
    for length in wanted[::-1]:
        while left == 1 and length > 1:
            left, step = runs.pop(0)
        if left % length:
            raise ValueError("a new axis would cross the gaps between its rows")
        result.append(step)
        left, step = left // length, step * length
    return tuple(result[::-1])


def row_copies(shape: Ints, itemsize: int, target: Ints, source: Ints) -> Iterator[Ints]:
    """Splits a copy into 2-D ones: an offset on each side, the rows, their width, and each side's pitch."""
    (count, _, _), *outer = _runs(shape, itemsize, target, source)
    width = count * itemsize
    outer.sort()  # The longest axis gives the rows, so that the copies are few.
    rows, *pitches = outer.pop() if outer else (1, width, width)
    for place in itertools.product(*(range(run[0]) for run in outer)):
        offsets = (sum(at * run[side] for at, run in zip(place, outer, strict=True)) for side in (1, 2))
        yield *offsets, rows, width, *pitches


def _runs(shape: Ints, itemsize: int, *layouts: Ints) -> list[list[int]]:
    """A length and each layout's stride, from the last axis on. Axes with no gap between them are merged."""
    runs = [[1, *(itemsize for _ in layouts)]]
    for length, *strides in reversed([*zip(shape, *layouts, strict=True)]):
        count, *steps = runs[-1]
        if length == 1 or strides == [count * step for step in steps]:
            runs[-1][0] *= length
        else:
            runs.append([length, *strides])
    return runs
