"""Files that hold an array and say nothing of its colours: NumPy's .npy, and a camera's raw frames."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from yarpgpu.base import rows
from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PIXEL_TYPES, PixelType
from yarpgpu.errors import ArgumentError, ImageError
from yarpgpu.media.files import RAW_SUFFIXES
from yarpgpu.media.images import encodings
from yarpgpu.media.images.samples import Keep, Picture, as_samples, convert
from yarpgpu.media.memory import new_frame

NPY = b"\x93NUMPY"


class Raw(NamedTuple):
    """What a raw file does not say."""

    size: Sequence[int]
    step: int | None = None
    type: str | None = None
    """The stored type, if that is not the one to read as."""


def named_type(suffix: str) -> PixelType | None:
    """The type that a raw file's suffix states, as .nv12 does."""
    return PIXEL_TYPES.get(suffix.lower()[1:]) if suffix.lower() in RAW_SUFFIXES else None


def recode(array: Array, source: PixelType, target: PixelType, keep: Keep | None = None) -> Array:
    if source == target:
        return array
    if source.is_yuv and target.is_yuv and source.is_420 == target.is_420:
        return encodings.from_planes(encodings.planes(array, source), target)
    return convert(as_samples(encodings.decode(array, source)), target, keep=keep)


def read_raw(path: Path, pixel: PixelType | None, raw: Raw | None, keep: Keep | None) -> Iterator[Picture]:
    stored = named_type(path.suffix) or (PIXEL_TYPES[raw.type] if raw and raw.type else pixel)
    if raw is None or stored is None or (path.suffix.lower() == ".yuv" and stored.name == "rgb"):
        raise ImageError('a raw file needs its pixel type and size, as in type="nv12", size=(1920, 1080)')
    if not isinstance(raw.size, tuple | list) or len(raw.size) != 2:
        raise ImageError(f"size is {raw.size!r}; pass (width, height)")
    width, height = raw.size
    shape, step = rows.layout(stored, width, height, raw.step)
    if path.exists() and not path.is_file():
        raise ImageError("raw frames must be in a plain file; pass a pipe's bytes to yarpgpu.frame")
    with path.open("rb") as file:
        length, each = os.fstat(file.fileno()).st_size, shape[0] * step
        if not length or length % each:
            raise ImageError(
                f"it has {length} bytes, but a frame of {width}x{height} {stored.name} with a step of {step} "
                f"has {each}; check the type, the size and the step"
            )
        for _ in range(length // each):
            if file.readinto((data := new_frame((each,))).data) != each:
                raise ImageError("it was cut short while it was read; wait until it is complete")
            view = rows.frame(data, stored.name, width, height, step)
            yield Picture(recode(np.ascontiguousarray(view), stored, pixel or stored, keep), length // each)


def read_npy(
    file: BinaryIO, pixel: PixelType | None, keep: Keep | None, first_only: bool
) -> Iterator[Picture]:
    """Reads a picture, planes or a stack. Under rgb, which is the default, other arrays stay as they are."""
    try:
        array = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "pickle" in str(error):
            raise ImageError("it holds Python objects, which are not safe to load; save numbers") from None
        raise
    is_stack = array.ndim == 4 and array.dtype == np.uint8 and not first_only and array.shape[3] <= 4
    if pixel is None or (pixel.name == "rgb" and not (is_stack or _is_picture(array))):
        yield Picture(array)
        return
    is_layered = array.ndim == 3 and array.shape[2] > 4
    if is_layered and len(array) in (3, 4) and pixel.channels >= 3:
        array, is_layered = np.moveaxis(array, 0, -1), False
    pictures = array if array.size and (is_layered or array.ndim == 4) else array[np.newaxis]
    for picture in pictures:
        yield Picture(_as_type(picture, pixel, keep), len(pictures))


def _is_picture(array: Array) -> bool:
    with contextlib.suppress(ImageError):
        as_samples(array)
        return True
    return False


def _as_type(array: Array, pixel: PixelType, keep: Keep | None) -> Array:
    """An array that has the type's shape and dtype is taken to be of that type."""
    with contextlib.suppress(ArgumentError):
        return np.ascontiguousarray(array.reshape(pixel.shape(*encodings.check(array, pixel))), pixel.dtype)
    if not _is_picture(array):
        raise ImageError(
            f"it holds {array.dtype} with shape {array.shape}, which is no picture; read it with type=None"
        )
    samples = as_samples(array)
    return convert(samples.astype(samples.dtype.newbyteorder("="), copy=False), pixel, keep=keep)
