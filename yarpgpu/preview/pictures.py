"""Makes a picture of any array."""

from __future__ import annotations

import contextlib
import io
import math

import numpy as np
from PIL import Image

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import types_fitting
from yarpgpu.errors import ArgumentError
from yarpgpu.media.images import encodings

_LONGEST_SIDE = 1280
_MOST_PLANES = 16
_PLOT = 256, 512
_NEAR_TO_FAR = [(38, 18, 90), (50, 90, 190), (30, 175, 170), (150, 215, 70), (255, 235, 90)]
_SIGNED = [(70, 150, 255), (0, 0, 0), (255, 160, 60)]


def jpeg(array: Array, encoding: str | None) -> tuple[bytes, str]:
    """The file, and a line of ASCII that says what it shows."""
    with np.errstate(all="ignore"):
        shown, caption = _drawn(array, encoding)
    file = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(shown)).save(file, "JPEG", quality=90, subsampling=0)
    return file.getvalue(), caption


def _drawn(array: Array, encoding: str | None) -> tuple[Array, str]:
    if array.dtype.kind not in "biuf":  # Records show their bytes.
        array = np.ascontiguousarray(array).view(np.uint8).reshape(*array.shape, -1)
    caption = f"{array.dtype.name} {list(array.shape)}"
    fitting = types_fitting(array.shape, array.dtype)
    pixel = next((each for each in fitting if each.encoding == encoding), None)
    if pixel and encodings.plain(pixel) != pixel:
        with contextlib.suppress(ArgumentError):  # The size does not suit the encoding.
            array, caption = encodings.decode(array, pixel), f"{caption} {pixel.encoding}"
    while array.ndim > 3:  # A batch.
        array = array[0]
    if array.ndim == 3 and array.shape[2] > 4:  # A tensor's planes come first.
        array = np.moveaxis(array, 0, 2)
    if array.ndim < 2 or (array.ndim == 2 and len(array) <= 4 and array.shape[1] >= 64):
        return _plot(np.atleast_2d(array), caption)
    array = np.atleast_3d(array)
    if array.shape[2] not in (1, 3, 4):
        array = _tiled(array[..., :_MOST_PLANES])
    step = math.ceil(max(array.shape[:2]) / _LONGEST_SIDE)
    array = array[::step, ::step]
    if array.dtype == np.uint8:
        return _opaque(array), caption
    if array.shape[2] == 1:
        return _mapped(array[..., 0], caption)
    values = array[..., :3].astype(np.float32)
    low, high = _range(values)
    caption += f", {low:.4g} to {high:.4g}"
    if array.dtype == np.uint16 or 0 <= low <= high <= 1:
        low, high = 0, 65535 if array.dtype == np.uint16 else 1
    return _bytes(values, low, high), caption


def _range(values: Array) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    return (float(known.min()), float(known.max())) if known.size else (0, 0)


def _bytes(values: Array, low: float, high: float) -> Array:
    scaled: Array = np.nan_to_num((values - low) * (255 / (high - low or 1)) + 0.5).clip(0, 255)
    return scaled.astype(np.uint8)


def _opaque(image: Array) -> Array:
    """Transparency shows a chequerboard."""
    if image.shape[2] < 4:
        return image if image.shape[2] == 3 else image[..., 0]
    y, x = np.ogrid[: len(image), : image.shape[1]]
    board = Image.fromarray(np.where((x ^ y) & 8, 150, 100).astype(np.uint8)).convert("RGBA")
    board.alpha_composite(Image.fromarray(np.ascontiguousarray(image)))
    return np.asarray(board)[..., :3]


def _mapped(plane: Array, caption: str) -> tuple[Array, str]:
    """Floats from 0 to 1 are gray, and signed numbers two colours. The rest is depth, where 0 is no value."""
    values = plane.astype(np.float32)
    low, high = _range(values)
    if low < 0:
        limit = max(-low, high)
        shown = _coloured(_bytes(values, -limit, limit), _SIGNED)
    elif high <= 1:
        shown = _bytes(values, 0, 1)
    else:
        values[values == 0] = np.nan
        shown = _coloured(_bytes(values, *_range(values)), _NEAR_TO_FAR)
    shown[~np.isfinite(values)] = 0
    return shown, f"{caption}, {low:.5g} to {high:.5g}"


def _coloured(levels: Array, stops: list[tuple[int, int, int]]) -> Array:
    places = np.linspace(0, 255, len(stops))
    table = np.stack([np.interp(np.arange(256), places, each) for each in zip(*stops, strict=True)], 1)
    coloured: Array = table.astype(np.uint8).take(levels, 0)
    return coloured


def _tiled(planes: Array) -> Array:
    height, width, count = planes.shape
    across = math.ceil(math.sqrt(count))
    padded = np.pad(planes, ((0, 0), (0, 0), (0, -count % across)))
    return padded.reshape(height, width, -1, across).transpose(2, 0, 3, 1).reshape(-1, across * width, 1)


def _plot(rows: Array, caption: str) -> tuple[Array, str]:
    """Bars, as for a histogram. Three rows are red, green and blue."""
    height, width = _PLOT
    values = rows[:3].astype(np.float32)
    low, high = _range(values)
    tops = np.fmax.reduceat(values, np.arange(width) * values.shape[1] // width, axis=1)
    is_bar = np.arange(height, 0, -1)[:, None, None] <= _bytes(tops, min(low, 0), high).T
    shown = np.where(is_bar[..., np.arange(3) % len(values)], 220, 20).astype(np.uint8)
    return shown, f"{caption}, {low:.5g} to {high:.5g}"
