"""Reads an array's shape and dtype as a frame, and holds it to what the program and the config say."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from yarpgpu.compute.image.formats import BYTE, Format
from yarpgpu.compute.image.fragment import Fragment
from yarpgpu.compute.image.settings import DEFAULT_SIDE, Settings
from yarpgpu.compute.launch.plan import Layout
from yarpgpu.errors import ArgumentError
from yarpgpu.rehearsal.proposals.roles import Roles
from yarpgpu.rehearsal.proposals.scenes import Pixels

MOST_CHANNELS = 4
_MOST_BANDS = 64
_LARGEST_FRAME = 2**31 - 1  # Kernels index frames with an int.


def read_first(
    fragment: Fragment, roles: Roles, layout: Layout, settings: Settings
) -> tuple[int, int, Pixels]:
    """The width, the height and the pixels."""
    shape, place = layout.shape, f"{fragment.program}: the input"
    pixels = fragment.input_format(0, settings, roles)
    if (
        not 1 <= len(shape) <= 3
        or not layout.nbytes
        or layout.dtype.kind not in "biufcV"
        or layout.dtype.hasobject
    ):
        raise ArgumentError(f"{place} is {layout}; pass numbers in a shape of (h, w) or (h, w, channels)")
    yuv = pixels.pixel if pixels.pixel and pixels.pixel.is_yuv else None
    if len(shape) == 1:
        width, height = settings.width or DEFAULT_SIDE, settings.height or DEFAULT_SIDE
        return width, height, _read_flat(layout, pixels, width, height, place)
    height, width, channels = (*shape, 1)[:3]
    if yuv:
        with _at(place):
            width, height = yuv.size(shape)
    is_planar = not yuv and (
        max(height, MOST_CHANNELS) < channels and pixels.stated_bpp != channels * layout.dtype.itemsize
    )
    if is_planar:
        channels, height, width = shape
    if (is_planar and channels > 1 and pixels.is_whole) or (channels > _MOST_BANDS and not pixels.stated_bpp):
        raise ArgumentError(
            f"{place} is {layout}, which is planes or a batch of frames; pass one frame of (h, w, channels) "
            "at a time. np.moveaxis(planes, 0, -1) makes one of planes"
        )
    pixels.check(layout.dtype, channels, place)
    if settings.width not in (None, width) or settings.height not in (None, height):
        given = " ".join(f"({key} {side})" for key, side in zip("wh", settings[:2], strict=True) if side)
        raise ArgumentError(
            f"{place} is {width}x{height}, but the device has {given}; call resize({width}, {height}), "
            "or leave w and h out of the config"
        )
    return width, height, Pixels(layout.dtype, channels, is_planar and channels > 1, bool(yuv and yuv.is_420))


def read_further(
    fragment: Fragment, roles: Roles, number: int, layout: Layout, width: int, height: int, first: Pixels
) -> Pixels | None:
    """None for an input that is a table and no frame."""
    place = f"{fragment.program}: the {ordinal(number)}input"
    pointer = fragment.pointers[roles.inputs[number]]
    is_like_first = fragment.is_like_first(number, roles)
    if first.is_420 and is_like_first and lie_alike(layout, Layout((height * 3 // 2, width), BYTE)):
        return first
    is_strict = fragment.entry.info.needs_layouts or (is_like_first and fragment.declared_input is not None)
    pixels = as_pixels(layout, width, height)
    claimed = fragment.input_format(number, Settings(), roles)
    if (
        len(layout.shape) == 1
        and layout.nbytes
        and layout.nbytes % (width * height) == 0
        and width * height > 256 * (not fragment.signature.is_documented)
    ):
        dtype = claimed.dtype if layout.dtype == BYTE and claimed.dtype is not None else layout.dtype
        pixels = Pixels(dtype, max(1, layout.nbytes // (width * height * dtype.itemsize)))
    if pixels is None:
        if is_strict or roles.inputs[number] in roles.outputs or not layout.nbytes:
            raise ArgumentError(f"{place} is {layout}, but the first is {width}x{height}; pass one size")
        pointer.check_elements(*layout)
        return None
    claimed.check(pixels.dtype, pixels.channels, place)
    if is_like_first and (pixels != first if is_strict else pixels.dtype != first.dtype):
        if first.is_420:
            raise ArgumentError(
                f"{place} is {layout}, but the first has {height * 3 // 2} rows; pass one size"
            )
        raise ArgumentError(
            f"{place} has pixels of {pixels.channels} x {pixels.dtype}, but the first has "
            f"{first.channels} x {first.dtype}; convert one"
        )
    return pixels


def as_pixels(layout: Layout, width: int, height: int) -> Pixels | None:
    """If it has the frame's size."""
    shape = layout.shape
    if len(shape) in (2, 3) and shape[:2] == (height, width):
        return Pixels(layout.dtype, math.prod(shape[2:]))
    if len(shape) == 3 and shape[1:] == (height, width):
        return Pixels(layout.dtype, shape[0], shape[0] > 1)
    return None


def output_pixel(
    fragment: Fragment, roles: Roles, index: int, dtype: np.dtype[Any] | None, frame: Pixels
) -> tuple[np.dtype[Any], int, bool]:
    """An output's element type and channels, and whether those are fixed. What is open is as in the input."""
    claim, bpp = fragment.output_claim(index, roles), frame.dtype.itemsize * frame.channels
    own = fragment.input_format(0, Settings(), roles)
    if dtype is None:
        if (
            claim.dtype is not None
            and own.is_packed(frame.dtype, frame.channels)
            and claim.dtype == own.dtype
        ):
            return frame.dtype, frame.channels, True
        if claim.is_char and frame.dtype == np.int8:
            return frame.dtype, frame.channels, False
        dtype = claim.dtype if claim.dtype is not None else frame.dtype if claim.bpp in (None, bpp) else BYTE
    elif not claim.admits(dtype, None):
        raise ArgumentError(f"out_dtype is {dtype}, but for its output {claim.source}; leave out_dtype out")
    if claim.bpp:
        return dtype, claim.bpp // dtype.itemsize, True
    return dtype, frame.channels * (len(frame.dtype.names or "1") if dtype != frame.dtype else 1), False


def check_output_size(fragment: Fragment, width: int, height: int) -> None:
    if fragment.declared_output:
        with _at(f"{fragment.program}: the output"):
            fragment.declared_output.shape(width, height)


def check_size(fragment: Fragment, layouts: Sequence[Layout]) -> None:
    if max(layout.nbytes for layout in layouts) > _LARGEST_FRAME:
        raise ArgumentError(
            f"{fragment.program}: an int cannot index a frame of 2 GiB or more; execute it in strips"
        )


def lie_alike(given: Layout, wanted: Layout) -> bool:
    """Shapes may differ by a batch or a channel axis of 1, or by being flat."""
    if len(given.shape) == 1 and given.dtype in (BYTE, wanted.dtype) and given.nbytes == wanted.nbytes:
        return True
    return given.dtype == wanted.dtype and image_axes(given.shape) == image_axes(wanted.shape)


def image_axes(shape: Sequence[int]) -> tuple[int, ...]:
    """A network's input, (1, 3, h, w), is still one image."""
    shape = shape[1:] if len(shape) == 4 and shape[0] == 1 else shape
    return (*shape, 1) if len(shape) == 2 else tuple(shape)


def ordinal(number: int) -> str:
    return ("", "second ", "third ")[number] if number < 3 else f"{number + 1}th "


@contextlib.contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except ArgumentError as error:
        raise ArgumentError(f"{place}: {error}") from None


def _read_flat(layout: Layout, pixels: Format, width: int, height: int, place: str) -> Pixels:
    dtype = pixels.dtype if layout.dtype == BYTE and pixels.dtype is not None else layout.dtype
    if (yuv := pixels.pixel) and yuv.is_yuv:
        with _at(place):
            size = math.prod(yuv.shape(width, height))
        if layout.nbytes != size:
            raise ArgumentError(
                f"{place} is a flat buffer of {layout.nbytes} bytes, but {yuv.name} at (w {width}) "
                f"(h {height}) has {size}; set w and h in the config, call resize, or use yarpgpu.frame"
            )
        pixels.check(dtype, yuv.channels, place)
        return Pixels(dtype, yuv.channels, is_420=yuv.is_420)
    bpp = pixels.bpp or max(1, layout.nbytes // (width * height * dtype.itemsize)) * dtype.itemsize
    if layout.nbytes != width * height * bpp:
        raise ArgumentError(
            f"{place} is a flat buffer of {layout.nbytes} bytes, but (w {width}) (h {height}) (bpp {bpp}) "
            f"make {width * height * bpp}; set w and h in the config or call resize, or pass an array of "
            "(h, w, channels)"
        )
    channels = max(1, bpp // dtype.itemsize)
    pixels.check(dtype, channels, place)
    return Pixels(dtype, channels)
