"""Sequences of stamped frames, whether they come from a video or from image files."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Generator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import pixel_type
from yarpgpu.errors import ArgumentError, ImageError
from yarpgpu.media.files import identity
from yarpgpu.media.folders import Opener, read_ahead
from yarpgpu.media.images import Keep, Pictures, Raw, together
from yarpgpu.media.video import DEFAULT_RATE, Stamp, Track

_T = TypeVar("_T")
_S = TypeVar("_S", bound="Timed")


class Timed(Protocol):
    """A frame's place in a recording, in exact seconds."""

    @property
    def time(self) -> Fraction: ...
    @property
    def duration(self) -> Fraction: ...
    def repeated(self: _S, lap: int, shift: Fraction) -> _S: ...


def read_images(
    groups: Sequence[tuple[Path, ...]],
    type: str | None,
    rate: Fraction | None,
    on_error: Callable[[ImageError], None],
    threads: int | None = None,
    result_shape: Callable[[Array], tuple[int, ...]] = np.shape,
    keep: Keep | None = None,
    raw: Raw | None = None,
    openers: Sequence[Opener] = (),
) -> Generator[tuple[tuple[Array, ...], Stamp], None, None]:
    """Yield each group of files as frames, one for each page. With no `rate`, an animation keeps its pace.

    A group that is unreadable, or whose `result_shape` differs from the first, goes to `on_error` and leaves
    a gap in the times. `openers`, one for each file of a group, replace `type` and `raw`.
    """
    track = Track.steady(rate or DEFAULT_RATE, len(groups))
    track.sources = {identity(path): path for group in groups for path in group}
    if rate is None and len(groups) == 1:
        track.ticks = math.lcm(track.ticks, 1000)
    openers = openers or [lambda path, keep: Pictures(path, type, keep, raw)] * len(groups[0])
    first: tuple[int, ...] = ()
    reported, time = "", Fraction(0)
    with contextlib.closing(read_ahead(((group, keep) for group in groups), openers, threads)) as decoded:
        for group, getters in zip(groups, decoded, strict=True):
            try:
                for page, pictures in enumerate(together([get() for get in getters])):
                    arrays = tuple(picture.pixels for picture in pictures)
                    for path, array, opener in zip(group, arrays, openers, strict=True):
                        if opener != openers[0]:
                            continue
                        first = first or result_shape(array)
                        if result_shape(array) != first or array.shape != arrays[0].shape:
                            raise ImageError(
                                f"{path} is {_size(array, type)}, unlike the frames before it; "
                                "resize the images first"
                            )
                    stem, duration, last = group[-1].stem, 1 / track.rate, pictures[-1]
                    if last.total > 1:
                        stem += f"-{page:06}"
                        track.length = last.total if len(groups) == 1 else None
                        if last.seconds and rate is None and len(groups) == 1:
                            duration = Fraction(max(1, round(last.seconds * 1000)), 1000)
                    yield arrays, Stamp(time, duration, track, stem)
                    time += duration
                continue
            except ImageError as error:
                if str(error) != reported:  # Consecutive pairs share a file.
                    on_error(error)
                reported = str(error)
            except ArgumentError as error:
                on_error(ImageError(f"{path}: {error}"))
            time += 1 / track.rate


def _size(array: Array, type: str | None) -> str:
    with contextlib.suppress(ArgumentError):
        return "{}x{}".format(*pixel_type(type).size(array.shape))
    return f"of shape {array.shape}"


def limited(
    items: Generator[tuple[_T, _S], None, None], frames: int | None, seconds: float | None
) -> Generator[tuple[_T, _S], None, None]:
    """End after `frames` frames, or `seconds` after the first frame's timestamp."""
    span = None if seconds is None else Fraction(str(seconds))  # 0.1 is a tenth, and not the nearest float.
    with contextlib.closing(items):
        for count, (item, stamp) in enumerate(items, 1):
            if count == 1:
                start = stamp.time
            if span is not None and stamp.time - start >= span:
                return
            yield item, stamp
            if count == frames:
                return
