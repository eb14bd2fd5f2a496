"""Writes image files, with one picture or several."""

from __future__ import annotations

import io
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PixelType
from yarpgpu.errors import ArgumentError, ImageError
from yarpgpu.media.files import RAW_SUFFIXES, replacing
from yarpgpu.media.images import arrays, encodings, netpbm
from yarpgpu.media.images.failures import check_path, writing
from yarpgpu.media.images.pillow import from_pillow, own_type, to_pillow
from yarpgpu.media.images.samples import Picture, as_samples, pixel_type, rescale, white_of

# Looking a suffix up in Pillow imports all its formats, so the common suffixes are listed here.
_FORMATS = {".npy": "NPY", ".pfm": "PFM", ".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_FORMATS |= dict.fromkeys(RAW_SUFFIXES, "RAW")
# In other formats Pillow refuses, or worse, clips or drops without a word.
_HOLD_16_BITS = {"PNG", "TIFF", "PPM", "JPEG2000"}
_HOLD_FLOATS = {"TIFF", "PFM"}
_HOLD_ALPHA = {"PNG", "TIFF", "WEBP", "AVIF", "JPEG2000", "TGA", "QOI", "DDS", "SGI", "IM"}
_ANIMATIONS = {"GIF", "PNG", "WEBP", "AVIF"}
_ICONS = {"ICO", "ICNS"}
_QUALITY = {"JPEG": 95, "WEBP": 95}
_PAGE_SECONDS = 0.1


def write_image(path: str | os.PathLike[str], image: Array | Image.Image, type: str | None = None) -> None:
    """Write an array or a Pillow image in the format that the suffix names. Blocks, and raises ImageError.

    The file appears whole or not at all. An array may have any strides, and booleans become black and white.
    `type` is the array's pixel type, if that is not gray, RGB or RGBA; a Pillow image is converted to it.
    `.npy` takes an array of any shape and type, unchanged, and `.raw` and `.yuv` take its bytes.
    """
    check_path(path, "write_image(path, image)")
    path = Path(path)
    with writing(path):
        if isinstance(image, Image.Image):
            type = type or own_type(image)
            image = from_pillow(image, type)
        array = _as_array(image)
    if type is not None:
        array = for_file(array, pixel_type(type), path)
    write_pictures(path, [Picture(array)])


def for_file(array: Array, pixel: PixelType, path: Path, coding: encodings.Coding = encodings.USUAL) -> Array:
    """What to write to this file for an array of a pixel type."""
    try:
        encodings.check(array, pixel)
        if _named(path.suffix) in ("NPY", "RAW"):
            return arrays.recode(array, pixel, arrays.named_type(path.suffix) or pixel)
        return encodings.decode(array, pixel, coding)
    except ArgumentError as error:
        raise ImageError(f"cannot write {path}: {error}") from None


def write_pictures(path: Path, pictures: Iterable[Picture]) -> None:
    """Like `write_image`, for the pages of a TIFF, the frames of an animation, or a stack in a .npy file.

    A TIFF's pages may differ in size. In an animation a page lasts 0.1 s, and equal frames in a row may
    become one.
    """
    pictures = iter(pictures)
    first = next(pictures)
    pictures = itertools.chain([first], pictures)
    with writing(path):
        kind = _format_of(path.suffix)
        if first.total > 1 and kind not in {"NPY", "RAW", "TIFF", *_ANIMATIONS}:
            raise ImageError(
                f"{path.suffix} holds one picture, and there are {first.total}; "
                "write .tiff, .png, .gif, .webp, .npy or a video"
            )
        with replacing(path) as partial, _Plain(io.FileIO(str(partial), "w+")) as file:
            if kind == "TIFF":
                from yarpgpu.media.images import tiff  # Its libraries take long to import.

                tiff.write(file, (_fit(picture.pixels, kind, path) for picture in pictures), first.total)
            elif kind == "NPY":
                _write_npy(file, first, pictures)
            elif kind == "RAW":
                _write_raw(file, _of_one_size(first, pictures), arrays.named_type(path.suffix))
            elif first.total > 1:
                _write_animation(file, list(_of_one_size(first, pictures)), kind, path)
            else:
                _write_one(file, _fit(first.pixels, kind, path), kind)


def holds_depth(suffix: str) -> bool:
    """Whether files of this kind can have more than 8 bits in a sample."""
    return _named(suffix) in {"NPY", "RAW", *_HOLD_16_BITS, *_HOLD_FLOATS}


class _Plain(io.BufferedRandom):
    """Hides the file descriptor, with which NumPy would write by itself and not say that a disk is full."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


def _named(suffix: str) -> str | None:
    return _FORMATS.get(suffix.lower()) or Image.registered_extensions().get(suffix.lower())


def _format_of(suffix: str) -> str:
    if not suffix:
        raise ImageError("the name has no suffix to choose a format by; add one, such as .png")
    if not (kind := _named(suffix)):
        raise ImageError(f"unknown file extension: {suffix}; use a format such as .png or .tiff")
    if kind in _ICONS:
        raise ImageError(f"{suffix} would resize it to an icon; use .png")
    if kind not in _FORMATS.values() and kind not in Image.SAVE:
        raise ImageError(f"{suffix} files can only be read; use .png")
    return kind


def _write_one(file: BinaryIO, samples: Array, kind: str, **options: Any) -> None:
    if kind in ("PPM", "PFM") and samples.itemsize > 1:
        netpbm.write(file, samples)
    elif samples.itemsize > 1 and samples.shape[2] > 1:  # Pillow has no such mode.
        import imagecodecs

        samples, wrapping = np.ascontiguousarray(samples), "j2k" if file.name.endswith(".j2k") else "jp2"
        if kind == "PNG":
            file.write(imagecodecs.png_encode(samples))
        else:
            file.write(imagecodecs.jpeg2k_encode(samples, codecformat=wrapping, reversible=True))
    else:
        if kind in _QUALITY:
            options["quality"] = _QUALITY[kind]
        to_pillow(samples).save(file, kind, **options)


def _write_npy(file: BinaryIO, first: Picture, pictures: Iterator[Picture]) -> None:
    if first.total == 1:
        np.save(file, first.pixels, allow_pickle=False)
        return
    header = {"descr": first.pixels.dtype.str, "fortran_order": False}
    np.lib.format.write_array_header_1_0(file, {**header, "shape": (first.total, *first.pixels.shape)})
    for picture in _of_one_size(first, pictures):
        file.write(picture.pixels.tobytes())


def _write_raw(file: BinaryIO, pictures: Iterator[Picture], pixel: PixelType | None) -> None:
    for picture in pictures:
        try:
            if pixel:
                encodings.check(picture.pixels, pixel)
        except ArgumentError as error:
            raise ImageError(f"{error}; give the array's type, and it is converted") from None
        file.write(picture.pixels.astype(picture.pixels.dtype.newbyteorder("="), copy=False).tobytes())


def _write_animation(file: BinaryIO, pictures: list[Picture], kind: str, path: Path) -> None:
    first, *rest = frames = [_fit(picture.pixels, kind, path) for picture in pictures]
    if first.itemsize > 1:
        raise ImageError(f"an animation cannot hold 16 bits; write its {len(frames)} pictures to .tiff")
    options: dict[str, Any] = {"loop": pictures[0].plays}
    if kind == "GIF":  # It counts the repeats, and shows the frame before through a transparent one.
        plays = options.pop("loop")
        options |= {} if plays == 1 else {"loop": max(plays - 1, 0)}
        options |= {"disposal": 2} if any(frame.shape[2] == 4 for frame in frames) else {}
    options["duration"] = [round(1000 * (picture.seconds or _PAGE_SECONDS)) for picture in pictures]
    _write_one(file, first, kind, save_all=True, append_images=list(map(to_pillow, rest)), **options)


def _of_one_size(first: Picture, pictures: Iterator[Picture]) -> Iterator[Picture]:
    for picture in pictures:
        if picture.pixels.shape != first.pixels.shape:
            raise ImageError("its pictures differ in size; write .tiff, or put resize in the chain")
        yield picture


def _as_array(image: Array) -> Array:
    array = np.asarray(image)
    if array.dtype.kind in "OSU":
        raise ImageError(f"a {type(image).__name__} is not an image; pass a NumPy array or a Pillow image")
    return array


def _fit(array: Array, kind: str, path: Path) -> Array:
    """Reduce an image to what a format holds."""
    samples = as_samples(array)
    if samples.shape[2] in (2, 4):
        alpha = samples[..., -1]
        is_opaque = alpha == white_of(samples.dtype)
        if kind not in _HOLD_ALPHA and is_opaque.all():
            samples = samples[..., :-1]
        elif kind not in _HOLD_ALPHA and not (kind == "GIF" and (is_opaque | (alpha == 0)).all()):
            raise ImageError(
                f"{path.suffix} cannot hold its transparency; use .png, or drop the alpha channel"
            )
        elif samples.shape[2] == 2 and kind not in ("PNG", "TIFF"):
            samples = samples[..., [0, 0, 0, 1]]
    if kind == "PFM" or (samples.dtype.kind == "f" and kind in _HOLD_FLOATS):
        return rescale(samples, np.dtype(np.float32))
    is_wide = samples.dtype.name == "uint16" and kind in _HOLD_16_BITS
    return rescale(samples, np.dtype(np.uint16 if is_wide else np.uint8))
