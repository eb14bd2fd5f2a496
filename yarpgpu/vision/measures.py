"""Operations that count pixels, place them in space, or work on detections."""

from __future__ import annotations

import colorsys
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from yarpgpu.compute.chain import Operation
from yarpgpu.compute.launch.plan import Layout
from yarpgpu.errors import ArgumentError
from yarpgpu.vision import checks
from yarpgpu.vision.calibration import Calibration
from yarpgpu.vision.code import Struct, Table
from yarpgpu.vision.operation import KitOperation, KitStep, tunable
from yarpgpu.vision.stages import BYTE, FLOAT, WORD, Sink, Value, Work, read, written

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MOST_BOXES = 1 << 17
_MOST_DRAWN = 1 << 15
"""`draw` in boxes.cuh has a bit of shared memory for each."""


@tunable
def histogram() -> Operation:
    """How often each value occurs, as uint32: 256 counts, or 65536 for 16 bits. Channels get a row each."""
    return KitOperation(KitStep("histogram", _counted))


def _counted(work: Work, frame: Value) -> Value:
    picture = frame.picture
    if picture.dtype not in (BYTE, WORD):
        raise ArgumentError(f"the frame is {picture}; pass uint8 or uint16")
    levels = checks.white(picture.dtype) + 1
    shape = (picture.channels, levels) if picture.channels > 1 else (levels,)
    return work.store(frame, Sink("Histogram", Layout(shape, np.dtype(np.uint32)), (levels,)))


@tunable
def equalize() -> Operation:
    """Spread the histogram evenly, as `cv2.equalizeHist`. It also takes 16 bits, and each channel apart."""

    def apply(work: Work, frame: Value) -> Value:
        picture, frame = frame.picture, work.stored(frame)
        bins = _counted(work, frame)
        table = work.new(Layout(bins.layout.shape, picture.dtype))
        pixels = picture.width * picture.height
        work.call(
            Struct("equalising", (picture.dtype,), (read(bins), written(table), pixels)), picture.channels
        )
        return frame.mapped(Struct("LookUp", (picture.dtype,), (read(table),)), 8)

    return KitOperation(KitStep("equalize", apply))


@tunable
def cloud(calibration: Any, scale: float | None = None) -> Operation:
    """The point that each pixel of a rectified depth frame sees: float32 (h, w, 3), as in depth_image_proc.

    `scale` is metres for each unit. As in ROS, the default is 0.001 for 16 bits, and 1 for floats. A depth of
    0, infinity or NaN gives NaN.
    """
    camera = Calibration.of(calibration)
    scale = None if scale is None else checks.real(scale, "cloud: scale", 1e-30)
    (fx, _, cx), (_, fy, cy), _ = camera.projection.tolist()

    def apply(work: Work, frame: Value) -> Value:
        picture = frame.picture
        if picture.channels > 1 or picture.dtype not in (WORD, FLOAT):
            raise ArgumentError(f"the frame is {picture}; pass depth, as one channel of uint16 or float32")
        camera.check_size(picture[:2])
        metres = scale or (0.001 if picture.dtype == WORD else 1.0)
        return frame.mapped(Struct("Point", (), (metres, cx, cy, 1 / fx, 1 / fy)), 4, channels=3, dtype=FLOAT)

    return KitOperation(KitStep("cloud", apply))


@tunable
def nms(
    iou: float = 0.5, *, score: float | None = None, limit: int | None = None, by_class: bool = True
) -> Operation:
    """Keep the best of overlapping detections, as torchvision's `nms` and `batched_nms` do.

    It takes float32 rows of left, top, right, bottom, score, and perhaps a class and more. It gives `limit`
    rows, by default as many: the kept ones from the best down, and then rows of NaN. A box goes if its score
    is under `score`, or its overlap with a kept one is above `iou`. With `by_class`, only its class counts.
    """
    iou, by_class = checks.real(iou, "nms: iou", 0, 1), checks.flag(by_class, "nms: by_class")
    least = -math.inf if score is None else checks.real(score, "nms: score")
    limit = None if limit is None else checks.whole(limit, "nms: limit", 1, _MOST_BOXES)

    def apply(work: Work, table: Value) -> Value:
        count, columns = _rows(table, 5, _MOST_BOXES)
        rows = count if limit is None else limit
        kept = work.new(Layout((rows, columns), FLOAT))
        left = work.new(Layout((count + 256,), np.dtype(np.int32)))
        arrays = read(work.stored(table)), written(kept), written(left)
        work.call(
            Struct(
                "suppress", (), (*arrays, count, columns, rows, iou, least, int(by_class and columns > 5))
            ),
            1,
        )
        return kept

    return KitOperation(KitStep("nms", apply, "table"))


@tunable
def draw_boxes(colours: ArrayLike | None = None, width: int = 2) -> Operation:
    """Outline boxes on a copy of a frame, as torchvision's `draw_bounding_boxes` does.

    Its inputs are the frame and a table as `nms` gives, of which four columns are enough. A row of NaN ends
    the table. `colours` is a pixel, or a list of them for the classes in turn. By default each has a hue.
    """
    width = checks.whole(width, "draw_boxes: width")
    given = None if colours is None else checks.reals(colours, "draw_boxes: colours")
    if given is not None and not given.size:
        raise ArgumentError("draw_boxes: colours is empty; pass at least one pixel, or leave it out")

    def apply(work: Work, frame: Value, table: Value | None = None) -> Value:
        picture, frame = frame.picture, work.stored(frame)
        hues = [(*colorsys.hsv_to_rgb(number * 0.618 % 1, 1, 1), 1) for number in range(32)]
        own = np.array(hues)[:, : picture.channels] if picture.channels > 2 else np.ones(1)
        pixels = np.atleast_2d(np.rint(own * checks.white(picture.dtype)) if given is None else given)
        palette = [
            [
                checks.element(each, "a colour", picture.dtype)
                for each in checks.for_channels(pixel, "a colour", picture)
            ]
            for pixel in pixels
        ]
        result = work.new(picture.layout)
        if table is not None:
            count, columns = _rows(table, 4, _MOST_DRAWN)
            arrays = read(work.stored(table)), written(result), Table.of(palette, picture.dtype)
            numbers = *picture[:2], count, columns, width, len(palette)
            work.call(
                Struct("draw", (picture.dtype, picture.channels), (*arrays, *numbers)),
                max(count, 1),
                frame.slot,
            )
        return result

    return KitOperation(KitStep("draw_boxes", apply, input_count=2))


def _rows(table: Value, columns: int, most: int) -> tuple[int, int]:
    shape, dtype = table.layout
    if len(shape) != 2 or shape[1] < columns or dtype != FLOAT:
        names = ", ".join(("left", "top", "right", "bottom", "score")[:columns])
        raise ArgumentError(f"the table is {table.layout}; pass float32 rows that start with {names}")
    if shape[0] > most:
        raise ArgumentError(
            f"the table has {shape[0]} rows, and the limit is {most}; drop the low scores first"
        )
    return shape[0], shape[1]
