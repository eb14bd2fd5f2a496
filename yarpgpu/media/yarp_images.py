"""YARP's images as NumPy arrays over their own memory.

An image is always viewed, never pointed at an array: `setExternal` crashes on a bare ndarray, and keeps the
padding that the image had before.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PIXEL_TYPES, PixelType
from yarpgpu.errors import ArgumentError
from yarpgpu.media import yarp_bindings as bindings


class ImageKind(NamedTuple):
    """One of YARP's typed images."""

    class_name: str
    vocab: str
    pixel: PixelType


KINDS = (
    ImageKind("ImageMono", "mono", PIXEL_TYPES["mono"]),
    ImageKind("ImageMono16", "mo16", PIXEL_TYPES["mono16"]),
    ImageKind("ImageRgb", "rgb", PIXEL_TYPES["rgb"]),
    ImageKind("ImageRgba", "rgba", PIXEL_TYPES["rgba"]),
    ImageKind("ImageFloat", "dec", PIXEL_TYPES["mono_float"]),
    ImageKind("ImageRgbFloat", "rgb.", PIXEL_TYPES["rgb_float"]),
    ImageKind("ImageInt", "int", PixelType("int", np.dtype(np.int32), 1, "mono")),
)
NAMES = ", ".join(kind.pixel.name for kind in KINDS)
_BY_VOCAB = {kind.vocab: kind for kind in KINDS}


class _Pixels:
    """The base of a view, which keeps the image alive."""

    def __init__(self, image: Any, pixel: PixelType) -> None:
        self.image = image
        shape = pixel.shape(image.width(), image.height())
        self.__array_interface__ = {
            "version": 3,
            "data": (int(image.getRawImage()), False),
            "typestr": pixel.dtype.str,
            "shape": shape,
            "strides": (image.getRowSize(), pixel.bpp, pixel.dtype.itemsize)[: len(shape)],
        }


def vocab_of(image: Any) -> str:
    """YARP's name for the image's pixels."""
    return vocab_of_code(image.getPixelCode())


def vocab_of_code(code: int) -> str:
    return code.to_bytes(4, "little").rstrip(b"\0").decode("latin-1") if code > 0 else "untyped"


def kind_named(name: object, place: str) -> ImageKind:
    for kind in KINDS:
        if isinstance(name, str) and name.lower() == kind.pixel.name:
            return kind
    raise ArgumentError(f"{place}: {name!r} is not a pixel type; use one of {NAMES}")


def kind_holding(shape: tuple[int, ...], dtype: np.dtype[Any]) -> ImageKind | None:
    """The kind of image that can hold such an array, if any does."""
    channels = (*shape, 1)[2] if len(shape) in (2, 3) else None
    return next(
        (kind for kind in KINDS if (kind.pixel.dtype, kind.pixel.channels) == (dtype, channels)), None
    )


def is_empty(image: Any) -> bool:
    return not (image.width() and image.height())


def view(image: Any, place: str) -> Array:
    """A view of the pixels without their padding, valid until the image is resized or read into."""
    if is_empty(image):
        raise ArgumentError(f"{place} is an empty yarp.{type(image).__name__}; resize it, or read into it")
    kind = _BY_VOCAB.get(vocab_of(image))
    if kind is None:
        raise ArgumentError(
            f"{place} is a YARP image of {vocab_of(image)} pixels; convert it to one of {NAMES}, "
            "as `rgb = yarp.ImageRgb(); rgb.copy(image)` does"
        )
    return np.asarray(_Pixels(image, kind.pixel))


def for_result(first: Any, out: Any, shape: tuple[int, ...], dtype: np.dtype[Any], place: str) -> Any:
    """A black image for a result: the empty `out` resized, or else a new image like the input `first`.

    Returns None if there is no `out` and no YARP image can hold the result.
    """
    yarp = bindings.load()
    kind = kind_holding(shape, dtype)
    if out is None:
        if kind is None:
            return None
        out = yarp.FlexImage() if isinstance(first, yarp.FlexImage) else getattr(yarp, kind.class_name)()
    if kind and isinstance(out, yarp.FlexImage):
        out.setPixelCode(getattr(yarp, kind.class_name)().getPixelCode())
    if kind is None or vocab_of(out) != kind.vocab:
        remedy = f"pass a yarp.{kind.class_name}" if kind else "pass a NumPy array"
        raise ArgumentError(
            f"{place} is a yarp.{type(out).__name__}, but the result is {dtype} with shape {shape}; {remedy}"
        )
    out.resize(shape[1], shape[0])
    out.zero()
    return out
