"""The pixel types that `(type NAME)` and a program's declarations can name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from yarpgpu.errors import ArgumentError

_BAYER = ("bayer_rggb", "bayer_bggr", "bayer_gbrg", "bayer_grbg")
_YUV_420 = ("nv12", "nv21", "i420")
_YUV_422 = ("yuyv", "uyvy")


class PixelType(NamedTuple):
    """How an image lies in memory. With one channel it is (h, w), and with more (h, w, channels).

    NV12, NV21 and I420 are (h * 3 // 2, w): the colour follows the brightness, in half as many rows.
    """

    name: str
    dtype: np.dtype[Any]
    channels: int
    encoding: str
    """The name without the depth. A Bayer name is the sensor's top-left 2x2."""

    @property
    def bpp(self) -> int:
        """Bytes per pixel, in a row."""
        return self.dtype.itemsize * self.channels

    @property
    def is_420(self) -> bool:
        return self.encoding in _YUV_420

    @property
    def is_yuv(self) -> bool:
        return self.encoding in _YUV_420 + _YUV_422

    @property
    def is_bayer(self) -> bool:
        return self.encoding in _BAYER

    def shape(self, width: int, height: int) -> tuple[int, ...]:
        """The shape of an image of this type. Raises ArgumentError for an odd size that it cannot have."""
        if (self.is_yuv and width % 2) or (self.is_420 and height % 2):
            sides = "width and height" if self.is_420 else "width"
            raise ArgumentError(f"{self.name} needs an even {sides}, not {width}x{height}; crop or resize it")
        if self.is_420:
            return height * 3 // 2, width
        return (height, width) if self.channels == 1 else (height, width, self.channels)

    def size(self, shape: Sequence[int]) -> tuple[int, int]:
        """The width and height of an image of this shape. Raises ArgumentError if no image has it."""
        channels = (*shape, 1)[2] if len(shape) in (2, 3) else None
        if channels != self.channels or (self.is_420 and shape[0] % 3):
            rows = "height * 3 // 2" if self.is_420 else "height"
            last = f", {self.channels}" if self.channels > 1 else ""
            raise ArgumentError(
                f"{self.name} images have the shape ({rows}, width{last}), not {tuple(shape)}"
            )
        width, height = shape[1], shape[0] * 2 // 3 if self.is_420 else shape[0]
        self.shape(width, height)
        return width, height


def _types(suffix: str, dtype: str, channels: int, *encodings: str) -> dict[str, PixelType]:
    return {each + suffix: PixelType(each + suffix, np.dtype(dtype), channels, each) for each in encodings}


PLAIN_TYPES: dict[str, PixelType] = {
    **_types("", "u1", 1, "mono"),
    **_types("16", "u2", 1, "mono"),
    **_types("", "u1", 3, "rgb"),
    **_types("", "u1", 4, "rgba"),
    **_types("_float", "f4", 1, "mono"),
    **_types("_float", "f4", 3, "rgb"),
}
"""Those that are chosen where the user names none."""

PIXEL_TYPES: dict[str, PixelType] = {
    **PLAIN_TYPES,
    **_types("_float", "f4", 4, "rgba"),
    **_types("16", "u2", 3, "rgb", "bgr"),
    **_types("16", "u2", 4, "rgba", "bgra"),
    **_types("", "u1", 3, "bgr"),
    **_types("", "u1", 4, "bgra"),
    **_types("", "u1", 1, *_YUV_420, *_BAYER),
    **_types("", "u1", 2, *_YUV_422),
    **_types("16", "u2", 1, *_BAYER),
}
"""Of several with one dtype and channels, the first is what a bare array is taken for."""

YARP_VOCABS = {
    **{name: name for name in ("mono", "rgb", "rgba", "bgr", "bgra")},
    **{"mo16": "mono16", "dec": "mono_float", "rgb.": "rgb_float", "yuva": "i420", "yuvc": "uyvy"},
    **{name[-4:]: name for name in _BAYER},
    **{f"{name[-4:-2]}16": f"{name}16" for name in _BAYER},
}
"""YARP names pixel types by vocabs: up to four letters in an int."""

_SPELLINGS = {
    **YARP_VOCABS,
    **{"yuv_420": "i420", "yuv_422": "uyvy"},
    # ROS. Its 8UC3 is OpenCV's type, and so in OpenCV's order.
    **{f"{name}8": name for name in ("mono", "rgb", "rgba", "bgr", "bgra", *_BAYER)},
    **{"8uc1": "mono", "8uc3": "bgr", "8uc4": "bgra", "16uc1": "mono16", "16uc3": "bgr16", "16uc4": "bgra16"},
    **{"32fc1": "mono_float", "32fc3": "rgb_float", "32fc4": "rgba_float"},
    **{"yuv422": "uyvy", "yuv422_yuy2": "yuyv"},
    # V4L2 and FFmpeg.
    **{"yuy2": "yuyv", "yuyv422": "yuyv", "uyvy422": "uyvy", "yuv420p": "i420", "gray": "mono"},
}


def types_fitting(shape: Sequence[int], dtype: object) -> list[PixelType]:
    """Those with an array's dtype and channels. The first is what a bare array is taken for."""
    channels = (*shape, 1)[2] if len(shape) in (2, 3) else None
    return [each for each in PIXEL_TYPES.values() if (each.dtype, each.channels) == (dtype, channels)]


def pixel_type(name: object) -> PixelType:
    """Look a type up by its name here, in ROS or in YARP, in any case, or by one of YARP's pixel codes.

    Raises ArgumentError, which lists the nearest names.
    """
    text = name if isinstance(name, str) else ""
    if type(name) is int and 0 < name < 1 << 32:
        text = name.to_bytes(4, "little").rstrip(b"\0").decode("latin-1")
    text = text[:64].lower().removeprefix("vocab_pixel_").removeprefix("encoding_")
    if pixel := PIXEL_TYPES.get(_SPELLINGS.get(text, text)):
        return pixel
    import difflib

    near = [
        _SPELLINGS.get(each, each) for each in difflib.get_close_matches(text, [*PIXEL_TYPES, *_SPELLINGS])
    ]
    hint = f" (the nearest: {', '.join(dict.fromkeys(near))})" if near else ""
    raise ArgumentError(f"{name!r} is not a pixel type{hint}; use one of {', '.join(PIXEL_TYPES)}")
