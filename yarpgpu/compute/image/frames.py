"""The kinds of image that `execute` takes, as arrays, and its results as that kind again."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from yarpgpu.base.hostmemory import Array, as_bytes
from yarpgpu.base.messages import describe
from yarpgpu.base.pixels import PixelType
from yarpgpu.compute.launch.plan import Layout
from yarpgpu.compute.memory.array import DeviceArray, as_device_array, is_foreign
from yarpgpu.compute.memory.values import check_writable
from yarpgpu.compute.session.session import Session
from yarpgpu.errors import ArgumentError
from yarpgpu.media import yarp_images
from yarpgpu.media.yarp_bindings import is_a

if TYPE_CHECKING:
    from PIL.Image import Image

AnyArray: TypeAlias = Array | DeviceArray

# The arrays that Pillow holds without loss, by dtype and channels.
_MODES = {
    ("uint8", 1): "L",
    ("uint8", 3): "RGB",
    ("uint8", 4): "RGBA",
    ("uint16", 1): "I;16",
    ("float32", 1): "F",
}


def is_pillow(value: object) -> TypeGuard[Image]:
    # Nobody holds an image without having imported Pillow, and importing it for the others is slow.
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def as_frame(session: Session, value: Any, place: str) -> AnyArray:
    """An array over the value's own memory."""
    if isinstance(value, DeviceArray):
        return value
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if is_foreign(value):
        return as_device_array(session, value, place)
    return view_of(value, place)


def as_array(copy: Callable[[Any], DeviceArray], frame: Any, place: str, pixel_type: str = "rgb") -> AnyArray:
    """What a source gives. A Pillow image becomes `pixel_type`, and `copy` takes another library's array."""
    if isinstance(frame, np.ndarray | DeviceArray):
        return frame
    if is_pillow(frame):
        return picture(frame, pixel_type)
    return copy(frame) if is_foreign(frame) else view_of(frame, place)


def picture(image: Image, pixel_type: str) -> Array:
    from yarpgpu.media.images import from_pillow

    return from_pillow(image, pixel_type)


def view_of(value: Any, place: str) -> Array:
    """An array over the memory of a YARP image, or of anything that has the buffer protocol."""
    if is_a(value, "Image"):
        return yarp_images.view(value, place)
    try:
        view = memoryview(value)
        return (
            np.frombuffer(view, np.uint8) if view.format[-1] == "c" and view.ndim == 1 else np.asarray(view)
        )
    except (TypeError, ValueError):
        hint = "; read_image reads a file" if isinstance(value, str) or hasattr(value, "__fspath__") else ""
        raise ArgumentError(
            f"{place} is {describe(value)}; pass a NumPy array, a Pillow image, bytes or a device array{hint}"
        ) from None


def several(out: Any) -> list[Any]:
    return [] if out is None else list(out) if isinstance(out, tuple | list) else [out]


def target(session: Session, out: Any, place: str) -> AnyArray | None:
    """`out` as an array. None for an empty YARP image, as `prepare` gives, which takes the result's size."""
    if is_pillow(out):
        return np.zeros(*_pillow_layout(out, place))
    if is_a(out, "Image") and yarp_images.is_empty(out):
        return None
    array = as_frame(session, out, place)
    if isinstance(array, np.ndarray):
        check_writable(array, place)
    return array


def deliver(first: Any, out: Any, results: Sequence[AnyArray], pixel: PixelType | None) -> Any:
    """What `execute` returns: `out`, or results of the first input's kind, the first of type `pixel`."""
    if out is None and len(results) == 1:
        return _like(first, results[0], pixel)
    if out is None:
        return tuple(_like(first, each, pixel if each is results[0] else None) for each in results)
    for each, result in zip(several(out), results, strict=False):
        if is_pillow(each):
            _paste(each, np.asarray(result), pixel if result is results[0] else None)
    return tuple(out) if isinstance(out, list) else out


def result_image(first: Any, out: Any, result: Layout, pixel: PixelType | None, program: str) -> Any:
    """The YARP image to compute the result into, where the input is one or `out` is unsized. Else None."""
    if out is None and not is_a(first, "Image"):
        return None
    return yarp_images.for_result(first, out, *result, pixel, f"{program}: out")


def _like(original: Any, result: AnyArray, pixel: PixelType | None = None) -> Any:
    """The result as the kind of thing that the input was, where that kind can hold it."""
    if isinstance(result, DeviceArray) or isinstance(original, np.ndarray) or is_a(original, "Image"):
        return result
    if is_pillow(original):
        picture = _decoded(result, pixel)
        return _to_pillow(picture) if _mode(Layout(picture.shape, picture.dtype)) else result
    if isinstance(original, memoryview):
        return result.data
    return result.tobytes() if isinstance(original, bytes) else bytearray(as_bytes(result).data)


def _pillow_layout(image: Image, place: str) -> Layout:
    """The array that an `out` image can be filled from."""
    for (dtype, channels), mode in _MODES.items():
        if mode == image.mode:
            return Layout((image.height, image.width, channels), np.dtype(dtype))
    raise ArgumentError(
        f"{place} is a Pillow image of mode {image.mode}; pass one of {', '.join(_MODES.values())}"
    )


def _paste(image: Image, pixels: Array, pixel: PixelType | None = None) -> None:
    from PIL.ExifTags import Base

    image.paste(_to_pillow(_decoded(pixels, pixel)))
    image.getexif().pop(Base.Orientation, None)  # The pixels are upright now.


def _mode(layout: Layout) -> str | None:
    return _MODES.get((layout.dtype.name, (*layout.shape, 1)[2])) if len(layout.shape) in (2, 3) else None


def _decoded(pixels: Array, pixel: PixelType | None) -> Array:
    from yarpgpu.media.images.encodings import decode

    return decode(pixels, pixel) if pixel and yarp_images.holds(pixel, pixels.shape, pixels.dtype) else pixels


def _to_pillow(pixels: Array) -> Image:
    from yarpgpu.media.images import to_pillow

    return to_pillow(pixels)
