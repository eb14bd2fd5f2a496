"""Pillow's images, to and from arrays."""

from __future__ import annotations

import numpy as np
from PIL import Image

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PixelType
from yarpgpu.media.images.encodings import plain
from yarpgpu.media.images.failures import reading
from yarpgpu.media.images.samples import (
    Keep,
    as_16_bits,
    as_samples,
    convert,
    pixel_type,
    rescale,
    upright,
    wanted_type,
)

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_EXIF_ORIENTATION = 0x0112


def from_pillow(image: Image.Image, type: str) -> Array:
    """Return a Pillow image as a new, upright array of a pixel type."""
    pixel = wanted_type(type)
    with reading(str(getattr(image, "filename", "") or "the Pillow image")):
        return to_array(image, pixel)


def to_pillow(array: Array) -> Image.Image:
    """Return a copy of an array as a Pillow image. Pillow has colour in 8 bits only, so that is scaled."""
    samples = as_samples(array)
    if samples.shape[2] > 1:
        return Image.fromarray(np.array(rescale(samples, np.dtype(np.uint8)), order="C"))
    native = np.float32 if samples.dtype.kind == "f" else samples.dtype.newbyteorder("=")
    return Image.fromarray(np.array(samples[..., 0], native, order="C"))


def own_type(image: Image.Image) -> str:
    """The pixel type that holds all of the image."""
    if image.mode == "F" or image.mode.startswith("I"):
        return "mono_float" if image.mode == "F" else "mono16"
    return "rgba" if image.has_transparency_data else "mono" if image.mode in ("1", "L") else "rgb"


def to_array(image: Image.Image, pixel: PixelType | None, keep: Keep | None = None) -> Array:
    pixel = pixel or pixel_type(own_type(image))
    orientation = orientation_of(image)
    if image.mode == "F":
        samples = np.asarray(image)[..., np.newaxis]
    elif image.mode.startswith("I"):
        samples = as_16_bits(np.asarray(image))[..., np.newaxis]
        if (key := image.info.get("transparency")) is not None:
            samples = np.dstack([samples, np.where(samples == key, np.uint16(0), np.uint16(65535))])
    else:
        if image.mode in ("La", "RGBa"):
            image = image.convert(image.mode.upper())
        if image.mode in ("LAB", "HSV"):
            image = image.convert("RGB")
        if image.has_transparency_data and (
            image.mode == "P" or pixel.channels == 4 or (keep and keep.alpha)
        ):
            mode = "RGBA"
        elif pixel.dtype == np.uint8:
            mode = _MODES[plain(pixel).channels]
        else:
            mode = "L" if image.mode == "L" else "RGB"
        samples = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    return convert(upright(samples, orientation), pixel, keep=keep)


def orientation_of(image: Image.Image) -> int:
    image.load()  # TIFF turns itself here, and drops the tag.
    orientation: int = image.getexif().get(_EXIF_ORIENTATION, 1)
    return orientation
