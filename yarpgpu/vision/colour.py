"""Operations on single pixels: encodings, thresholds and tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from yarpgpu.base.pixels import PixelType, pixel_type
from yarpgpu.compute.chain import Operation
from yarpgpu.compute.launch.plan import Layout
from yarpgpu.errors import ArgumentError
from yarpgpu.vision import checks
from yarpgpu.vision.code import Struct, known
from yarpgpu.vision.operation import KitOperation, KitStep, tunable
from yarpgpu.vision.stages import FLOAT, WORD, Picture, Sink, Stage, Value, Work

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


@tunable
def convert(source: str, target: str, *, matrix: str = "bt601", full_range: bool = False) -> Operation:
    """Change a frame's encoding, as `cv2.cvtColor` does. The names are pixel types, or ROS's for them.

    The depth stays: "rgb" also stands for 16 bits and floats. `matrix`, "bt601" or "bt709", and `full_range`
    describe YUV. YUV and mono exchange their brightness unscaled, as OpenCV reads it.
    """
    given, wanted = pixel_type(source), pixel_type(target)
    matrix = checks.choice(matrix, "convert: matrix", ("bt601", "bt709"))
    colours = matrix == "bt709", checks.flag(full_range, "convert: full_range")

    def apply(work: Work, frame: Value) -> Value:
        width, height = given.size(frame.layout.shape)
        dtype = frame.picture.dtype
        for name, pixel in ((source, given), (target, wanted)):
            is_fixed = pixel.is_yuv or str(name).lower() != pixel.encoding
            if dtype != pixel.dtype and (is_fixed or dtype not in (WORD, FLOAT)[: 2 - pixel.is_bayer]):
                raise ArgumentError(f"the frame is {dtype}, but {name} is {pixel.dtype}; the depth must stay")
        layout = Layout(wanted.shape(width, height), dtype)
        if given.encoding == wanted.encoding:
            return frame
        frame, order = _unpacked(frame, given, Picture(width, height, 3, dtype))
        if order == "yuv" and wanted.encoding == "mono":
            return frame.mapped(Struct("Channels", (0,)), 0, channels=1)
        if given.is_bayer and wanted.encoding == "mono":
            return frame.mapped(Struct("Gray", (0, 14)), 5, channels=1)
        if order == "yuv" and not wanted.is_yuv:
            frame, order = frame.mapped(Struct("YuvToRgb", colours), 6), "rgb"
        if order == "mono" and wanted.is_yuv:
            frame = frame.mapped(Struct("Colourless"), 0, channels=3)
        elif order != "yuv":
            frame = _ordered(frame, order, "rgb" if wanted.is_yuv or wanted.is_bayer else wanted.encoding)
            frame = frame.mapped(Struct("RgbToYuv", colours), 6) if wanted.is_yuv else frame
        if wanted.is_420:
            return work.store(frame, Sink("To420", layout, (wanted.encoding.upper(),)))
        if wanted.is_yuv:
            packed = Struct("To422", (wanted.encoding.index("y"),))
            return frame.then(Stage(packed, frame.picture._replace(channels=2), "pairs", 2, is_even=True))
        return (
            frame.mapped(Struct("ToBayer", (), (_red(wanted),)), 4, channels=1) if wanted.is_bayer else frame
        )

    return KitOperation(KitStep("convert", apply, given.name, encoding=wanted.encoding))


def _red(bayer: PixelType) -> int:
    return bayer.encoding[-4:].index("r")


def _unpacked(frame: Value, given: PixelType, result: Picture) -> tuple[Value, str]:
    """The frame with all of each pixel's channels, and their order."""
    if given.is_bayer:
        if min(result[:2]) < 3:
            raise ArgumentError(f"a Bayer frame has at least 3x3 pixels, not {result.width}x{result.height}")
        struct = Struct("FromBayer", (), (known(_red(given)),))
        stage = Stage(
            struct, result, "filter", 6, lambda n, r: (1 + 2 / n) * (1 + 2 / r), radius=1, is_even=True
        )
        return frame.then(stage), "rgb"
    if not given.is_yuv:
        return frame, given.encoding
    if given.is_420:
        struct = Struct("From420", (given.encoding.upper(),))
    else:
        struct = Struct("From422", (given.encoding.index("y"),))
    reads = 3 if given.encoding == "i420" else 2
    stage = Stage(
        struct,
        result,
        "pairs",
        1,
        lambda n, r: reads if n == 1 else 1.5,
        lambda n, r: n * (given.encoding != "i420" or result.width % n == 0),
        is_even=True,
    )
    return frame.then(stage), "yuv"


def _ordered(frame: Value, order: str, wanted: str) -> Value:
    if order == wanted:
        return frame
    if wanted == "mono":
        return frame.mapped(Struct("Gray", (order.index("r"),)), 5, channels=1)
    places = tuple(order.find(each) if order != "mono" or each == "a" else 0 for each in wanted)
    return frame.mapped(Struct("Channels", places), 0, channels=len(places))


@tunable
def threshold(level: float, value: float | None = None) -> Operation:
    """Elements above `level` become `value`, and the others 0. The default is white: 255, 65535 or 1.0."""
    level = checks.real(level, "threshold: level")
    value = None if value is None else checks.real(value, "threshold: value")

    def apply(work: Work, frame: Value) -> Value:
        dtype = frame.picture.dtype
        high = checks.element(checks.white(dtype) if value is None else value, "value", dtype)
        least: Any = float(np.nextafter(np.float32(level), np.float32(np.inf)))
        if dtype != FLOAT:
            least = max(math.floor(level) + 1, int(np.iinfo(dtype).min))
            least, high = (least, high) if least <= checks.white(dtype) else (0, 0)
        return frame.mapped(Struct("Threshold", (dtype,), (least, high)), 2, is_flat=True)

    return KitOperation(KitStep("threshold", apply))


@tunable
def tensor(
    mean: float | Sequence[float] = 0, std: float | Sequence[float] = 1, dtype: DTypeLike = "float32"
) -> Operation:
    """A network's input, (channels, height, width): (value / 255 - mean) / std, as in torchvision.

    16 bits are divided by 65535 instead, and floats by nothing. `dtype` may also be float16.
    """
    means, deviations = checks.reals(mean, "tensor: mean"), checks.reals(std, "tensor: std")
    if (abs(deviations) < 1e-30).any():
        raise ArgumentError(
            f"tensor: std is {std!r}, and nothing can be divided by 0; pass 1 to keep the scale"
        )
    wanted = checks.dtype_among(dtype, "tensor: dtype", "float32", "float16")

    def apply(work: Work, frame: Value) -> Value:
        picture = frame.picture
        over = 1 / np.array(checks.for_channels(deviations, "std", picture), float)
        gains = (over / checks.white(picture.dtype)).tolist()
        offsets = (-over * checks.for_channels(means, "mean", picture)).tolist()
        frame = frame.mapped(
            Struct("Normalise", (wanted, picture.channels), (gains, offsets)), 2, dtype=wanted
        )
        return work.store(
            frame, Sink("Planar", Layout((picture.channels, picture.height, picture.width), wanted))
        )

    return KitOperation(KitStep("tensor", apply, "rgb" if 3 in (means.size, deviations.size) else "native"))
