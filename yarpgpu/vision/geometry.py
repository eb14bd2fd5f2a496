"""Operations that move pixels or sample between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.messages import describe
from yarpgpu.compute.chain import Operation
from yarpgpu.errors import ArgumentError
from yarpgpu.vision import checks
from yarpgpu.vision.calibration import Calibration, inverse
from yarpgpu.vision.code import Columns, Struct, Table, known
from yarpgpu.vision.operation import KitOperation, KitStep, tunable
from yarpgpu.vision.stages import BYTE, FLOAT, Stage, Value, Work

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_LARGEST_FACTOR = 128
"""The sum of a larger square of 16 bits would not fit in an int."""
_LARGEST_MAP = 1 << 30
"""An int counts the table's elements, which are two for each pixel."""


@tunable
def resize(width: int, height: int, interpolation: str = "linear") -> Operation:
    """Scale as `cv2.resize` does: "linear", "nearest", or "area", which is best for shrinking."""
    size = checks.whole(width, "resize: width"), checks.whole(height, "resize: height")
    how = checks.choice(interpolation, "resize: interpolation", ("linear", "nearest", "area"))
    return KitOperation(KitStep("resize", lambda work, frame: _resized(frame, *size, how)))


def _resized(frame: Value, width: int, height: int, how: str = "linear") -> Value:
    given, result = frame.picture, frame.picture.sized(width, height)
    factor = given.width // width
    if given == result:
        return frame
    if given[:2] == (factor * width, factor * height) and factor <= _LARGEST_FACTOR:
        size = {"nearest": 1, "area": factor, "linear": 2 - factor % 2}[how]
        if how != "nearest" or 1 / (1 / factor) == factor:
            is_small = size <= 4 and factor <= 8
            start = 0 if how == "nearest" else (factor - size) // 2
            struct = Struct("Shrink", (), tuple(known(each, is_small) for each in (factor, start, size)))
            reads = size * size
            return frame.then(
                Stage(struct, result, "shrink", reads, lambda *_: reads, lambda n, r: n * is_small)
            )
    if how == "nearest":
        # OpenCV rounds the scale twice, which moves some pixels that lie on a boundary.
        axes = [
            (np.arange(new) * (1 / (new / old))).clip(0, old - 1)
            for new, old in ((width, given.width), (height, given.height))
        ]
        return frame.then(
            Stage(Struct("Pick", (), tuple(Table.of(each, "i4") for each in axes)), result, "sample", 1)
        )
    if how == "area":
        shrinks = width <= given.width and height <= given.height
        across, down = _areas(given.width, width, shrinks), _areas(given.height, height, shrinks)
        counts = len(across[1]), len(down[1])
        members = known(counts[0], counts[0] <= 4), known(counts[1], False)
        tables = (
            Table.of(across[0], "i4"),
            Table.of(down[0], "i4"),
            Table.of(across[1], "f4"),
            Table.of(down[1], "f4"),
        )
        taps = math.prod(counts)
        return frame.then(
            Stage(Struct("Area", (), (*members, *tables)), result, "sample", 3 * taps, lambda *_: taps)
        )
    if given.width == 1:
        return _resized(_resized(frame, 2, given.height, "nearest"), width, height)
    steps = np.int64((given.width << 32) // width), np.int64((given.height << 32) // height)
    return frame.then(Stage(Struct("Resize", (), steps), result, "sample", 12, lambda *_: 4))


def _areas(old: int, new: int, shrinks: bool) -> tuple[Array, Array]:
    """The first input of each result, and (taps, results) weights. Unless both axes shrink, there are two."""
    scale, results = 1 / (new / old), np.arange(new)
    starts = results * scale
    if shrinks:
        ends = np.minimum(starts + scale, old)
        first = np.floor(starts + 1e-3)  # OpenCV leaves out slivers, and does not make up for them.
        count = int((np.ceil(ends - 1e-3) - first).max())
        first = np.minimum(first, old - count)
        taps = first + np.arange(count)[:, None]
        shares = np.minimum(taps + 1, ends) - np.maximum(taps, starts)
        return first, np.where(shares > 1e-3, shares, 0) / (ends - starts)
    first = np.floor(starts)
    second = (results + 1 - (first + 1) * (new / old)).astype(np.float32).clip(0) % 1
    second = np.where(first < old - 1, second, 1)
    return (
        (np.minimum(first, old - 2), np.stack([1 - second, second]))
        if old > 1
        else (first, np.ones((1, new)))
    )


class Placement(NamedTuple):
    """Where `letterbox` puts a frame of `width` x `height`: a point goes to point * scale + (left, top)."""

    scale: float
    left: int
    top: int
    width: int
    height: int

    def to_frame(self, boxes: ArrayLike) -> Array:
        """Rows that start with left, top, right and bottom, in the frame's pixels and clipped to it."""
        moved = checks.reals(boxes, "to_frame: boxes", finite=False).astype(np.float32)
        if not moved.ndim or moved.shape[-1] < 4:
            raise ArgumentError(f"to_frame: got {describe(moved)}; pass rows of left, top, right and bottom")
        corners = (moved[..., :4] - [self.left, self.top] * 2) / self.scale
        moved[..., :4] = corners.clip(0, [self.width, self.height] * 2)
        return moved


class Letterbox(KitOperation):
    """What `letterbox` returns."""

    def transform(self, width: int, height: int) -> Placement:
        """Where a frame of this size goes. Its `to_frame(boxes)` maps a detector's boxes back."""
        ((_, maker),) = self.steps()
        assert maker
        size = int(maker.keywords["width"]), int(maker.keywords["height"])
        return _fitted(
            checks.whole(width, "transform: width"), checks.whole(height, "transform: height"), size
        )[0]


def _fitted(width: int, height: int, size: tuple[int, int]) -> tuple[Placement, int, int]:
    scale = min(size[0] / width, size[1] / height)
    inner = max(round(width * scale), 1), max(round(height * scale), 1)
    return Placement(scale, (size[0] - inner[0]) // 2, (size[1] - inner[1]) // 2, width, height), *inner


@tunable
def letterbox(width: int, height: int, fill: float | Sequence[float] = 114) -> Letterbox:
    """Scale a frame to fit, keeping its shape, and centre it on `fill`, as Ultralytics does."""
    size = checks.whole(width, "letterbox: width"), checks.whole(height, "letterbox: height")
    fills = checks.reals(fill, "letterbox: fill")

    def apply(work: Work, frame: Value) -> Value:
        placement, *inner = _fitted(frame.picture.width, frame.picture.height, size)
        pixel = checks.for_channels(fills, "fill", frame.picture)
        return _padded(_resized(frame, inner[0], inner[1]), size, placement.left, placement.top, pixel)

    return Letterbox(KitStep("letterbox", apply))


def _padded(frame: Value, size: tuple[int, int], left: int, top: int, fill: Sequence[float]) -> Value:
    given = frame.picture
    if given[:2] == size:
        return frame
    struct = Struct("Pad", (), (left, top, [[checks.element(each, "fill", given.dtype) for each in fill]]))
    share = given.width * given.height / math.prod(size)
    return frame.then(
        Stage(
            struct,
            given.sized(*size),
            "move",
            1,
            lambda *_: share,
            lambda n, r: n * (left % n == given.width % n == 0),
        )
    )


@tunable
def crop(x: int, y: int, width: int, height: int) -> Operation:
    """A copy of `frame[y:y + height, x:x + width]`, which must lie inside the frame."""
    x, y = checks.whole(x, "crop: x", 0), checks.whole(y, "crop: y", 0)
    width, height = checks.whole(width, "crop: width"), checks.whole(height, "crop: height")

    def apply(work: Work, frame: Value) -> Value:
        given = frame.picture
        if x + width > given.width or y + height > given.height:
            raise ArgumentError(
                f"{width}x{height} at ({x}, {y}) is not inside the {given.width}x{given.height} frame"
            )
        struct, result = Struct("Crop", (), (Columns(x), y)), given.sized(width, height)
        return frame.then(Stage(struct, result, "move", run=lambda n, r: n * (x % n == 0), is_flat=True))

    return KitOperation(KitStep("crop", apply))


@tunable
def flip(axis: int | tuple[int, int]) -> Operation:
    """As `np.flip`: axis 0 turns a frame upside down, 1 mirrors it, and (0, 1) does both."""
    axes = {
        checks.whole(each, "flip: axis", 0, 1)
        for each in (axis if isinstance(axis, tuple | list) else [axis])
    }
    return KitOperation(KitStep("flip", lambda work, frame: _flipped(frame, 1 in axes, 0 in axes)))


def _flipped(frame: Value, sides: bool, ends: bool) -> Value:
    given = frame.picture
    run: Callable[[int, int], int] = lambda n, r: n * (not sides or given.width % n == 0)  # noqa: E731
    stage = Stage(Struct("Flip", (sides, ends)), given, "move", run=run, is_flat=not sides)
    return frame.then(stage) if sides or ends else frame


@tunable
def rotate(degrees: int) -> Operation:
    """Turn a frame anticlockwise by a multiple of 90 degrees, as `np.rot90` does. `warp` takes any angle."""
    turns, rest = divmod(checks.real(degrees, "rotate: degrees") % 360, 90)
    if rest:
        raise ArgumentError(f"rotate: degrees is {degrees}; pass a multiple of 90, or use warp")

    def apply(work: Work, frame: Value) -> Value:
        if turns % 2 == 0:
            return _flipped(frame, turns == 2, turns == 2)
        given = frame.picture
        result = given.sized(given.height, given.width)
        return frame.then(Stage(Struct("Turn", (turns == 3,)), result, "turn", run=lambda n, r: r))

    return KitOperation(KitStep("rotate", apply))


@tunable
def warp(matrix: ArrayLike, width: int, height: int) -> Operation:
    """As `cv2.warpAffine` for a 2x3 matrix, and `cv2.warpPerspective` for 3x3: linear, and black outside."""
    size = checks.whole(width, "warp: width"), checks.whole(height, "warp: height")
    forward = checks.reals(matrix, "warp: matrix").astype(float)
    if forward.shape not in ((2, 3), (3, 3)):
        raise ArgumentError(f"warp: the matrix has shape {forward.shape}; pass (2, 3) or (3, 3)")
    with np.errstate(all="ignore"):
        backward = inverse(np.vstack([forward, [0, 0, 1]])[:3])[: len(forward)]
    if not (abs(backward) < 1e30).all():
        raise ArgumentError(
            f"warp: the matrix {forward.tolist()} has no inverse; pass one that keeps an area"
        )

    def apply(work: Work, frame: Value) -> Value:
        real = FLOAT if frame.picture.dtype == BYTE else np.dtype(float)
        return _sampled(frame, Struct("Warp", (real, len(backward)), ([*backward.astype(real).flat],)), size)

    return KitOperation(KitStep("warp", apply))


@tunable
def remap(map_x: ArrayLike, map_y: ArrayLike) -> Operation:
    """As `cv2.remap`: each result is the frame at (map_x, map_y), linear, and black outside."""
    if isinstance(map_x, np.ndarray) and map_x.size >= _LARGEST_MAP:
        raise ArgumentError(
            f"remap: the maps have shape {map_x.shape}, or 2^30 pixels or more; remap in strips"
        )
    x, y = (checks.reals(each, "remap: a map", finite=False) for each in (map_x, map_y))
    if x.ndim != 2 or x.shape != y.shape:
        raise ArgumentError(
            f"remap: the maps have shapes {x.shape} and {y.shape}; give both the result's (h, w)"
        )
    with np.errstate(over="ignore"):
        struct, size = Struct("Remap", (), (Table.of(np.stack([x, y], -1), "f4"),)), x.shape[::-1]
    return KitOperation(KitStep("remap", lambda work, frame: _sampled(frame, struct, size)))


@tunable
def undistort(calibration: Any) -> Operation:
    """Undo a lens's distortion, and rectify where the calibration has R and P. See `Calibration.of`."""
    camera = Calibration.of(calibration)
    tables: dict[tuple[int, int], Table] = {}  # No lru_cache, which could not be sent to a Ray worker.

    def apply(work: Work, frame: Value) -> Value:
        size = frame.picture[:2]
        camera.check_size(size)
        if size not in tables and len(tables) >= 4:
            tables.clear()
        table = tables.setdefault(size, Table(FLOAT, lambda: np.stack(camera.maps(size), -1)))
        return _sampled(frame, Struct("Remap", (), (table,)), size)

    return KitOperation(KitStep("undistort", apply))


def _sampled(frame: Value, struct: Struct, size: Sequence[int]) -> Value:
    given = frame.picture
    frame = _padded(frame, (max(given.width, 2), max(given.height, 2)), 0, 0, [0] * given.channels)
    return frame.then(Stage(struct, given.sized(*size), "sample", 20, lambda *_: 4))
