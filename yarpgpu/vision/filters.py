"""Operations over a square of pixels. Borders and anchors are OpenCV's defaults."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from yarpgpu.compute.chain import Operation
from yarpgpu.errors import ArgumentError
from yarpgpu.vision import checks
from yarpgpu.vision.code import Columns, Either, Struct, Table, known
from yarpgpu.vision.operation import KitOperation, KitStep, tunable
from yarpgpu.vision.stages import BYTE, FLOAT, SHORT, WORD, Stage, Value, Work

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_LARGEST = 255
_LARGEST_MEDIAN = 31
_LARGEST_UNROLLED = 11
# From the centre outwards, in 256ths: the weights that OpenCV takes for these sizes where no sigma is given.
_SMALL_GAUSSIANS = {3: [128, 64], 5: [96, 64, 16], 7: [72, 56, 28, 8], 9: [60, 51, 30, 13, 4]}


def _separable(frame: Value, size: int, across: Struct, down: Struct, *dtypes: Any, step: int = 1) -> Value:
    """`across` and `down` are taps, and `dtypes` their results."""
    given, radius = frame.picture, size // 2
    if size == 1:
        return frame
    is_known = size % 2 == 1 and size <= _LARGEST_UNROLLED and radius < min(given[:2])
    length = known(size, is_known)
    is_narrow = (
        is_known and size <= 5 and given.dtype == BYTE and (across.name == "Extreme" or dtypes[1] == SHORT)
    )
    between = given._replace(width=-(-given.width // step), dtype=dtypes[0])
    result = between._replace(height=-(-given.height // step), dtype=dtypes[1])
    return frame.then(
        Stage(
            Struct("Across", (step,), (length, known(Columns(1)), across)),
            between,
            "filter",
            size + 2,
            lambda n, r: step + (size - step) / n,
            lambda n, r: 1 if n == 1 else n * step * is_known,
            is_flat=step == 1,
            radius=radius,
            step=step,
            is_narrow=is_narrow,
        ),
        Stage(
            Struct("Down", (step,), (length, down)),
            result,
            "filter",
            size + 2,
            lambda n, r: step + (size - step) / r if is_known else size,
            is_flat=step == 1,
            is_narrow=is_narrow,
        ),
    )


def _in_floats(
    weights: Sequence[float], dtype: np.dtype[Any], factor: float = 1.0, sign: int = 1, *, clips: bool = False
) -> Struct:
    listed = Struct("Listed", (FLOAT,), (Table.of(weights, FLOAT),))
    finish = Struct("Clipped", (dtype,)) if clips else Struct("Scaled", (dtype,), (factor,))
    return Struct("Weighted", (FLOAT, sign), (listed, finish))


def _in_integers(weights: Sequence[int], finish: Struct, sign: int = 1, *, are_fixed: bool = True) -> Struct:
    listed = Struct("Listed", (SHORT,), (Table.of(weights, SHORT),))
    whole = Struct("Whole", (*weights, weights[-1], weights[-1])[:3])
    return Struct("Weighted", ("int", sign), (Either(whole if are_fixed else listed, listed), finish))


def _odd(size: Any, place: str, most: int, least: int = 1) -> int:
    if checks.whole(size, place, least, most) % 2 == 0 and size:
        raise ArgumentError(f"{place} is {size}; pass an odd number")
    return int(size)


@tunable
def gaussian(size: int, sigma: float = 0) -> Operation:
    """As `cv2.GaussianBlur`. With a sigma of 0 it follows from the size, and with a size of 0 the reverse."""
    size, sigma = _odd(size, "gaussian: size", _LARGEST, 0), checks.real(sigma, "gaussian: sigma", 0)
    if not size and not 0 < sigma <= _LARGEST // 8:
        raise ArgumentError(f"gaussian: with a size of 0, pass a sigma above 0 and up to {_LARGEST // 8}")

    def apply(work: Work, frame: Value) -> Value:
        dtype = frame.picture.dtype
        length = size or round(sigma * (6 if dtype == BYTE else 8) + 1) | 1
        weights = _gaussian_weights(length, sigma)
        if dtype != BYTE:
            return _separable(
                frame, length, _in_floats(weights, FLOAT), _in_floats(weights, dtype), FLOAT, dtype
            )
        # In 256ths. Rounding the running sum from the outside in carries each weight's error to the next.
        outer = np.diff(np.rint(np.cumsum([0, *weights[:0:-1]]) * 256))[::-1].astype(int).tolist()
        whole = [256 - 2 * sum(outer), *outer]
        across, down = (
            _in_integers(whole, Struct("Shifted", each), are_fixed=False) for each in ((WORD, 0), (BYTE, 16))
        )
        return _separable(frame, length, across, down, WORD, BYTE)

    return KitOperation(KitStep("gaussian", apply))


def _gaussian_weights(size: int, sigma: float) -> list[float]:
    if not sigma and size in _SMALL_GAUSSIANS:
        return [weight / 256 for weight in _SMALL_GAUSSIANS[size]]
    sigma = max(sigma or 0.15 * size + 0.35, 1e-3)
    weights = [math.exp(-0.5 * (distance / sigma) ** 2) for distance in range(size // 2 + 1)]
    return [weight / (2 * math.fsum(weights) - 1) for weight in weights]


@tunable
def box(size: int) -> Operation:
    """The mean of each square, as `cv2.blur`."""
    size = checks.whole(size, "box: size", 1, _LARGEST)
    ones, share = [1] * (size // 2 + 1), 1 / size**2

    def apply(work: Work, frame: Value) -> Value:
        dtype = frame.picture.dtype
        if dtype != BYTE:
            return _separable(
                frame, size, _in_floats(ones, FLOAT), _in_floats(ones, dtype, share), FLOAT, dtype
            )
        across, down = Struct("Shifted", (WORD, 0)), Struct("Scaled", (BYTE,), (share,))
        return _separable(frame, size, _in_integers(ones, across), _in_integers(ones, down), WORD, BYTE)

    return KitOperation(KitStep("box", apply))


@tunable
def sobel(dx: int, dy: int, dtype: DTypeLike | None = None) -> Operation:
    """A derivative of order 0, 1 or 2 along each axis, as `cv2.Sobel` with its size of 3.

    Bytes give int16, and other frames float32, which hold every result. Another `dtype` clips.
    """
    orders = checks.whole(dx, "sobel: dx", 0, 2), checks.whole(dy, "sobel: dy", 0, 2)
    if not any(orders):
        raise ArgumentError("sobel: dx and dy are both 0; pass sobel(1, 0) or sobel(0, 1)")
    names = "uint8", "uint16", "int16", "float32"
    stated = None if dtype is None else checks.dtype_among(dtype, "sobel: dtype", *names)
    (weights_x, sign_x), (weights_y, sign_y) = (
        (([2, 1], 1), ([0, 1], -1), ([-2, 1], 1))[each] for each in orders
    )

    def apply(work: Work, frame: Value) -> Value:
        if frame.picture.dtype != BYTE:
            result = FLOAT if stated is None else stated
            across, down = (
                _in_floats(weights_x, FLOAT, sign=sign_x),
                _in_floats(weights_y, result, sign=sign_y, clips=result != FLOAT),
            )
            return _separable(frame, 3, across, down, FLOAT, result)
        exact, result = Struct("Shifted", (SHORT, 0)), SHORT if stated is None else stated
        finish = exact if result == SHORT else Struct("Scaled", (result,), (1.0,))
        across, down = _in_integers(weights_x, exact, sign_x), _in_integers(weights_y, finish, sign_y)
        return _separable(frame, 3, across, down, SHORT, result)

    return KitOperation(KitStep("sobel", apply))


@tunable
def erode(size: int) -> Operation:
    """The least value in each square, as `cv2.erode` with a square of ones."""
    return _extreme("erode", size)


@tunable
def dilate(size: int) -> Operation:
    """The greatest value in each square, as `cv2.dilate` with a square of ones."""
    return _extreme("dilate", size)


def _extreme(name: str, size: int) -> Operation:
    size = checks.whole(size, f"{name}: size", 1, _LARGEST)

    def apply(work: Work, frame: Value) -> Value:
        dtype = frame.picture.dtype
        taps = Struct("Extreme", (dtype, name == "dilate"))
        return _separable(frame, size, taps, taps, dtype, dtype)

    return KitOperation(KitStep(name, apply))


@tunable
def median(size: int) -> Operation:
    """The median of each square, as `cv2.medianBlur`. Sizes 3 and 5 are by far the quickest."""
    size = _odd(size, "median: size", _LARGEST_MEDIAN)
    is_known = size in (3, 5)
    struct = Struct("Median", (), (known(size, is_known), known(Columns(1))))

    def apply(work: Work, frame: Value) -> Value:
        if size == 1:
            return frame
        passes = 1 if is_known else 8 * frame.picture.dtype.itemsize
        return frame.then(
            Stage(
                struct,
                frame.picture,
                "filter",
                passes * size**3,
                lambda n, r: (1 + (size - 1) / n) * (1 + (size - 1) / r) if is_known else passes * size**2,
                lambda n, r: n * (is_known or n == 1),
                is_flat=True,
                radius=size // 2,
            )
        )

    return KitOperation(KitStep("median", apply))


@tunable
def pyramid(levels: int) -> Operation:
    """A tuple of `levels` frames: a copy of the frame, and then each `cv2.pyrDown` of the one before."""
    levels = checks.whole(levels, "pyramid: levels", 1, 17)

    def apply(work: Work, frame: Value) -> list[Value]:
        dtype, weights, frames = frame.picture.dtype, [6, 4, 1], [work.stored(frame)]
        across, down = _in_floats(weights, FLOAT), _in_floats(weights, dtype, 1 / 256)
        if dtype == BYTE:
            across, down = (_in_integers(weights, Struct("Shifted", each)) for each in ((WORD, 0), (BYTE, 8)))
        between = WORD if dtype == BYTE else FLOAT
        while len(frames) < levels:
            frames.append(work.store(_separable(frames[-1], 5, across, down, between, dtype, step=2)))
        return frames

    return KitOperation(KitStep("pyramid", apply, output_count=levels))
