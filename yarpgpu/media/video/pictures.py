"""FFmpeg's frames, to and from arrays of a pixel type.

YUV becomes RGB with swscale's accurate rounding, so lossless passes do not drift. Values are about one level
above FFmpeg's default. Gray results are written as gray RGB, or as one channel under ffv1. Frames that go to
image files stay interlaced.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PixelType
from yarpgpu.errors import ArgumentError, ImageError
from yarpgpu.media.images import encodings
from yarpgpu.media.images.samples import Keep, as_samples, convert, rescale, white_of
from yarpgpu.media.video import Colour, Track, ffmpeg

_ENDIAN = "le" if sys.byteorder == "little" else "be"
_ARRAY_FORMATS = {
    (1, 1): "gray",
    (3, 1): "rgb24",
    (4, 1): "rgba",
    (1, 2): f"gray16{_ENDIAN}",
    (3, 2): f"rgb48{_ENDIAN}",
    (4, 2): f"rgba64{_ENDIAN}",
}
"""By channels and bytes in each."""
_EXACT_FORMATS = {
    (1, 1): ("gray",),
    (3, 1): ("rgb24", "bgr0", "bgr24", "gbrp"),
    (4, 1): ("rgba", "bgra", "argb", "gbrap"),
    (1, 2): ("gray16le", "gray16be"),
    (3, 2): ("gbrp16le", "rgb48le", "rgb48be"),
    (4, 2): ("gbrap16le", "rgba64le", "rgba64be"),
}
_RGB_MATRIX, _RESERVED_MATRIX, _FULL_RANGE = 0, 3, 2
_BT601 = (2, 5, 6)  # The first is "not stated".
_CONVERTED_MATRICES = (_RGB_MATRIX, 1, 4, 7, 9, *_BT601)
_OTHER_MATRICES = {
    8: "YCgCo",
    10: "BT.2020 with constant luminance",
    11: "SMPTE 2085",
    12: "chroma-derived, with non-constant luminance",
    13: "chroma-derived, with constant luminance",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}

# swscale's flags, not all of which PyAV 17 has names for. Its quick way from YUV darkens by a level, and
# it leaves that way only for both ACCURATE_RND and FULL_CHR_H_INT. Repeating each chroma sample on the way
# in, and averaging on the way out, gives the same samples again.
_BILINEAR, _POINT, _AREA, _ACCURATE = 0x2, 0x10, 0x20, 0x40000 | 0x2000


def has_alpha(frame: Any) -> bool:
    return bool(frame.format.has_palette) or any(part.is_alpha for part in frame.format.components)


def _is_yuv(format: Any) -> bool:
    return not (format.is_rgb or format.has_palette or len(format.components) < 3)


def colour_of(frame: Any) -> Colour:
    """How a video that is made from this frame should code its colours."""
    if not _is_yuv(frame.format):
        return Colour()
    return Colour(*(int(getattr(frame, name)) for name in Colour._fields))


def _planar(pixel: PixelType) -> str:
    return "yuv420p" if pixel.is_420 else "yuv422p"


def _planes(frame: Any) -> list[Array]:
    return [
        np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))
        for plane in frame.planes
    ]


class Unpacker:
    """Turns frames into upright arrays, all of the size of the first frame."""

    def __init__(self, first: Any, pixel: PixelType, exact: bool) -> None:
        """With `exact`, losing transparency or bits is an ImageError."""
        self._pixel, self._exact = pixel, exact
        self._scaler = VideoReformatter()
        self._filter_for = functools.lru_cache(1)(ffmpeg.filter_for)
        self.size = first.width, first.height
        # A phone stores its pictures as the sensor lies, with a matrix that turns or mirrors them.
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (
            np.frombuffer(matrix, np.int32)[:5].tolist() if matrix is not None else (1, 0, 0, 0, 1)
        )
        self.transposes = abs(b) > abs(a)
        self._steps = [-1 if factor < 0 else 1 for factor in ((b, c) if self.transposes else (d, a))]
        try:
            pixel.shape(*self.size[:: -1 if self.transposes else 1])
        except ArgumentError as error:
            raise ImageError(str(error)) from None

    def __call__(self, frame: Any) -> Array:
        pixel = encodings.plain(self._pixel)
        bits, is_yuv = frame.format.components[0].bits, _is_yuv(frame.format)
        if is_yuv and frame.colorspace == _RESERVED_MATRIX:
            frame.colorspace = _BT601[0]
        if is_yuv and frame.colorspace not in _CONVERTED_MATRICES:
            raise ImageError(
                f"its colour matrix is {_OTHER_MATRICES.get(frame.colorspace, 'unknown')} (number "
                f"{frame.colorspace}), which PyAV cannot turn into RGB; convert it to BT.709 first, as with "
                "`ffmpeg -vf zscale=matrix=709`"
            )
        if is_yuv and self._pixel.is_yuv:
            return self._as_yuv(frame)
        if is_yuv:  # For chroma that lies at the left, swscale would repeat it one pixel too early.
            centred = self._filter_for(ffmpeg.layout_of(frame), "setparams", "chroma_location=center")
            centred.push(frame)
            frame = centred.pull()
        is_gray = len(frame.format.components) == 1 and not frame.format.has_palette
        channels = 4 if pixel.channels == 4 or (self._exact and has_alpha(frame)) else 3
        channels = 1 if is_gray and (bits > 8 or pixel.channels == 1) else channels
        # From RGB and gray, swscale would dither down to 8 bits.
        deep = bits > 8 and (pixel.dtype != np.uint8 or not is_yuv or self._exact)
        layout = f"grayf32{_ENDIAN}" if "grayf" in frame.format.name else _ARRAY_FORMATS[channels, 1 + deep]
        method = _POINT if (frame.width, frame.height) == self.size else _BILINEAR
        array = self._scaler.reformat(
            frame, *self.size, layout, interpolation=method | _ACCURATE
        ).to_ndarray()
        samples, white = as_samples(self._upright(array)), None
        if deep and is_yuv and frame.color_range != _FULL_RANGE:  # swscale puts white at 255 * 256.
            samples = np.minimum(samples + (samples >> 8).astype(np.uint32), 65535).astype(np.uint16)
        if 8 < bits < 16 and (is_gray or (is_yuv and deep and pixel.dtype == np.uint8)):
            samples, white = samples >> 16 - bits, 2**bits - 1
        return convert(samples, self._pixel, white, Keep(self._exact, self._exact))

    def _as_yuv(self, frame: Any) -> Array:
        """The frame's own numbers, in its own matrix and range."""
        if self._exact and (frame.format.components[0].bits > 8 or has_alpha(frame)):
            raise ImageError(f"{self._pixel.name} cannot hold all of its {frame.format.name}; use rgba16")
        layout = "yuv440p" if self.transposes and not self._pixel.is_420 else _planar(self._pixel)
        if (frame.format.name.replace("yuvj", "yuv"), frame.width, frame.height) != (layout, *self.size):
            frame = self._scaler.reformat(
                frame,
                *self.size,
                layout,
                dst_color_range=frame.color_range or 1,
                interpolation=_AREA | _ACCURATE,
            )
        return encodings.from_planes([self._upright(plane) for plane in _planes(frame)], self._pixel)

    def _upright(self, array: Array) -> Array:
        return (array.swapaxes(0, 1) if self.transposes else array)[:: self._steps[0], :: self._steps[1]]


class FramePacker:
    """Turns arrays into frames, in a pixel format that suits the encoder and the first array."""

    def __init__(self, first: Array, codec: Any, track: Track, pixel: PixelType | None) -> None:
        self._pixel, self._yuv = pixel, track.yuv
        own = [_planar(pixel)] if pixel and pixel.is_yuv else []
        colour = track.yuv if own else track.colour
        height, width, channels = _samples(self._decoded(first)).shape
        self._codec = codec
        self._scaler = VideoReformatter()
        self.size = width, height
        offered = [kind.name for kind in codec.video_formats or ()]
        wide = first.dtype.itemsize > 1
        exact = [*own, *_EXACT_FORMATS[channels, 1 + wide], *_EXACT_FORMATS[channels, 1]]
        exact += _EXACT_FORMATS[3, 1 + wide] + _EXACT_FORMATS[3, 1]
        # Every player takes 4:2:0, but it needs even sides.
        usual = ["yuv444p" if width % 2 or height % 2 else "yuv420p"]
        usual = ["yuva420p"] * (channels == 4) + usual
        if codec.name == "mjpeg":
            usual = [usual[-1].replace("yuv", "yuvj")]
            colour = colour._replace(colorspace=6, color_range=_FULL_RANGE)
        wishes = exact + usual if codec.lossless and not codec.lossy else usual + exact
        self.format = av.VideoFormat(
            next(name for name in wishes + offered if name in offered or not offered)
        )
        parts = self.format.components
        self.bits: int = parts[0].bits
        self._dtype = np.dtype(np.uint16 if wide and self.bits > 8 else np.uint8)
        self.keeps_alpha = any(part.is_alpha for part in parts)
        if self.format.is_rgb or len(parts) < 3:
            colour = colour._replace(
                colorspace=_RGB_MATRIX if self.format.is_rgb else 2, color_range=_FULL_RANGE
            )
        self.colour = colour

    def test_card(self) -> Any:
        """A frame of plain red, which shows whether channels change places."""
        return self._from_samples(np.broadcast_to(np.array([255, 0, 0], np.uint8), (*self.size[::-1], 3)))

    def shows_the_card(self, decoded: Any) -> bool:
        red, _, blue = decoded.to_ndarray(format="rgb24")[0, 0]
        return bool(red >= blue)

    def is_read_right(self, decoded: Any) -> bool:
        """Whether a frame that was written and decoded again still has its colour matrix and range."""
        ours, theirs = (
            (0 if tags.colorspace in _BT601 else 1 + tags.colorspace, tags.color_range == _FULL_RANGE)
            for tags in (self.colour, decoded)
        )
        return ours == theirs or not _is_yuv(self.format)

    def __call__(self, array: Array) -> Any:
        pixel = self._pixel
        if pixel and pixel.is_yuv and _is_yuv(self.format) and self.colour.coding == self._yuv.coding:
            with contextlib.suppress(ArgumentError):  # The other way reports what is wrong.
                if encodings.check(array, pixel) == self.size:
                    return self._from_planes(array, pixel)
        return self._from_samples(_samples(self._decoded(array)))

    def _decoded(self, array: Array) -> Array:
        try:
            return encodings.decode(array, self._pixel, self._yuv.coding) if self._pixel else array
        except ArgumentError as error:
            raise ImageError(str(error)) from None

    def _from_planes(self, array: Array, pixel: PixelType) -> Any:
        frame = av.VideoFrame(*self.size, _planar(pixel))
        planes = encodings.planes(array.reshape(pixel.shape(*self.size)), pixel)
        for plane, values in zip(_planes(frame), planes, strict=True):
            plane[...] = values
        frame.colorspace, frame.color_range = self.colour.colorspace, self.colour.color_range or 1
        return self._for_encoder(frame)

    def _from_samples(self, samples: Array) -> Any:
        height, width, channels = samples.shape
        if (width, height) != self.size:
            raise ImageError(
                f"a frame is {width}x{height}, but the first was {self.size[0]}x{self.size[1]}; "
                "put resize in the chain"
            )
        if channels == 4 and not self.keeps_alpha and (samples[..., 3] != white_of(samples.dtype)).any():
            raise ImageError(
                f"{self._codec.name} cannot hold its transparency; write .webm, the codec ffv1, or images"
            )
        samples = rescale(samples, self._dtype)
        if channels == 1 and len(self.format.components) >= 3:
            samples, channels = samples.repeat(3, axis=2), 3
        frame = av.VideoFrame.from_ndarray(
            np.ascontiguousarray(samples[..., 0] if channels == 1 else samples),
            _ARRAY_FORMATS[channels, self._dtype.itemsize],
        )
        # The scaler gives the new frame the matrix that the old one is tagged with.
        frame.colorspace, frame.color_range = self.colour.colorspace, _FULL_RANGE
        return self._for_encoder(frame)

    def _for_encoder(self, frame: Any) -> Any:
        return self._scaler.reformat(
            frame,
            format=self.format.name,
            dst_color_range=self.colour.color_range or 1,
            interpolation=_AREA | _ACCURATE,
        )


def _samples(array: Array) -> Array:
    samples = as_samples(array)
    if samples.shape[2] == 2:
        raise ImageError(
            "video has 1, 3 or 4 channels, and the result has 2; "
            "write .npy files, or give its type if that is yuyv or uyvy"
        )
    return samples
