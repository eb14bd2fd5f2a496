"""YARP's images as NumPy arrays over their own memory.

An image is always viewed, never pointed at an array: `setExternal` crashes on a bare ndarray, and keeps the
padding that the image had before.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PIXEL_TYPES, YARP_VOCABS, PixelType, pixel_type
from yarpgpu.errors import ArgumentError
from yarpgpu.media import yarp_bindings as bindings


class ImageKind(NamedTuple):
    """A pixel type, and the YARP image that carries it."""

    class_name: str
    vocab: str
    pixel: PixelType

    @property
    def carried(self) -> PixelType:
        """YARP has one code for 4:2:0 and one for 4:2:2, so ports put the other orders into those."""
        return BY_VOCAB[self.vocab].pixel

    def new(self) -> Any:
        """An empty image."""
        image = getattr(bindings.load(), self.class_name)()
        if self.class_name == FLEX:
            image.setPixelCode(int.from_bytes(self.vocab.encode(), "little"))
        return image


FLEX = "FlexImage"
_CLASSES = {
    "mono": "Mono",
    "mo16": "Mono16",
    "rgb": "Rgb",
    "rgba": "Rgba",
    "dec": "Float",
    "rgb.": "RgbFloat",
}
BY_VOCAB = {
    vocab: ImageKind(f"Image{_CLASSES[vocab]}" if vocab in _CLASSES else FLEX, vocab, PIXEL_TYPES[name])
    for vocab, name in sorted(YARP_VOCABS.items(), key=lambda pair: pair[0] not in _CLASSES)
} | {"int": ImageKind("ImageInt", "int", PixelType("int", np.dtype(np.int32), 1, "mono"))}
_REORDERED = {"nv12": "yuva", "nv21": "yuva", "yuyv": "yuvc"}
_BY_NAME = {kind.pixel.name: kind for kind in BY_VOCAB.values()} | {
    name: ImageKind(FLEX, vocab, PIXEL_TYPES[name]) for name, vocab in _REORDERED.items()
}
NAMES = ", ".join(_BY_NAME)


class _Pixels:
    """The base of a view, which keeps the image alive."""

    def __init__(self, image: Any, pixel: PixelType) -> None:
        self.image = image
        shape, strides = layout(pixel, image.width(), image.height(), image.getRowSize())
        self.__array_interface__ = {
            "version": 3,
            "data": (int(image.getRawImage()), False),
            "typestr": pixel.dtype.str,
            "shape": shape,
            "strides": strides,
        }


def layout(pixel: PixelType, width: int, height: int, row: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and strides. YARP gives 4:2:0 one byte a pixel, so its height counts the rows of colour."""
    axes = 2 + (pixel.channels > 1)
    return (height, width, pixel.channels)[:axes], (row, pixel.bpp, pixel.dtype.itemsize)[:axes]


def vocab_of(image: Any) -> str:
    """YARP's name for the image's pixels."""
    return vocab_of_code(image.getPixelCode())


def vocab_of_code(code: int) -> str:
    return code.to_bytes(4, "little").rstrip(b"\0").decode("latin-1") if code > 0 else "untyped"


def kind_named(name: object, place: str) -> ImageKind:
    with contextlib.suppress(ArgumentError, KeyError):
        return _BY_NAME["int" if str(name).lower() == "int" else pixel_type(name).name]
    raise ArgumentError(f"{place}: {name!r} is not a pixel type that YARP has; use one of {NAMES}")


def kind_holding(
    shape: tuple[int, ...], dtype: np.dtype[Any], pixel: PixelType | None = None
) -> ImageKind | None:
    """The kind of image that holds such an array as it is: that of `pixel`, or else a typed one, if any."""
    kinds = [kind for kind in BY_VOCAB.values() if kind.pixel == pixel]
    kinds += [kind for kind in BY_VOCAB.values() if kind.class_name != FLEX]
    return next((kind for kind in kinds if holds(kind.pixel, shape, dtype)), None)


def holds(pixel: PixelType, shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    with contextlib.suppress(ArgumentError):
        pixel.size(shape)
        return pixel.dtype == dtype
    return False


def type_of(image: Any) -> PixelType | None:
    """None for what is no YARP image of known pixels."""
    kind = BY_VOCAB.get(vocab_of(image)) if bindings.is_a(image, "Image") else None
    return kind.pixel if kind else None


def is_empty(image: Any) -> bool:
    return not (image.width() and image.height())


def view(image: Any, place: str) -> Array:
    """A view of the pixels without their padding, valid until the image is resized or read into."""
    if is_empty(image):
        raise ArgumentError(f"{place} is an empty yarp.{type(image).__name__}; resize it, or read into it")
    kind = BY_VOCAB.get(vocab_of(image))
    if kind is None:
        raise ArgumentError(
            f"{place} is a YARP image of {vocab_of(image)} pixels; convert it to one of {NAMES}, "
            "as `rgb = yarp.ImageRgb(); rgb.copy(image)` does"
        )
    return np.asarray(_Pixels(image, kind.pixel))


def for_result(
    first: Any, out: Any, shape: tuple[int, ...], dtype: np.dtype[Any], pixel: PixelType | None, place: str
) -> Any:
    """A black image for a result: the empty `out` resized, or else a new image like the input `first`.

    Returns None if there is no `out` and no YARP image can hold the result.
    """
    yarp = bindings.load()
    kind = kind_holding(shape, dtype, pixel)
    if out is None:
        if kind is None:
            return None
        out = yarp.FlexImage() if isinstance(first, yarp.FlexImage) else kind.new()
    if kind and isinstance(out, yarp.FlexImage):
        out.setPixelCode(kind.new().getPixelCode())
    if kind is None or vocab_of(out) != kind.vocab:
        remedy = f"pass a yarp.{kind.class_name}" if kind else "pass a NumPy array"
        raise ArgumentError(
            f"{place} is a yarp.{type(out).__name__}, but the result is {dtype} with shape {shape}; {remedy}"
        )
    out.resize(shape[1], shape[0])
    out.zero()
    return out
