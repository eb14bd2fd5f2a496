"""A camera's calibration, and the maps that undo its distortion."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.messages import describe
from yarpgpu.errors import ArgumentError
from yarpgpu.vision import calibration_files as files

_COUNTS = {"plumb_bob": (4, 5), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}
_LONGEST_SIDE = 32767
_STRIP_PIXELS = 1 << 14  # The arrays of a strip stay in the cache.


@dataclass(frozen=True, eq=False, init=False)
class Calibration:
    """A camera's intrinsics, as read-only float64 arrays. Equal calibrations compare and hash alike.

    Without a `model`, the number of coefficients tells plumb_bob from rational_polynomial. A `rotation` or
    `projection` of zeros counts as none, as in ROS. Everything here raises ArgumentError.
    """

    matrix: Array
    """K, 3x3."""
    distortion: Array
    """The coefficients, in OpenCV's order."""
    model: str
    """plumb_bob, rational_polynomial or equidistant."""
    width: int | None
    height: int | None
    rotation: Array
    """R, or the identity."""
    projection: Array
    """The left 3x3 of P, or K: the camera matrix of the undistorted image."""

    def __init__(
        self,
        matrix: Any,
        distortion: Any = (),
        model: str | None = None,
        *,
        width: int | None = None,
        height: int | None = None,
        rotation: Any = None,
        projection: Any = None,
    ) -> None:
        matrix = _camera(_square(matrix, "the camera matrix"), "the camera matrix")
        model, distortion = _lens(model, files.numbers(distortion, "the distortion"))
        rotation = _square(np.zeros(9) if rotation is None else rotation, "the rotation")
        rotation = rotation if rotation.any() else np.eye(3)
        if abs(rotation @ rotation.T - np.eye(3)).max() > 0.01:
            raise ArgumentError(f"the rotation {rotation.tolist()} is no rotation; calibrate again")
        projection = _square(matrix if projection is None else projection, "the projection", (9, 12))
        projection = _camera(projection, "the projection") if projection.any() else matrix
        if width is not None or height is not None:
            width, height = _size((width, height))
        for array in (matrix, distortion, rotation, projection):
            array.flags.writeable = False
        vars(self).update(matrix=matrix, distortion=distortion, rotation=rotation, projection=projection)
        vars(self).update(model=model, width=width, height=height)

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], *, camera: int | None = None, model: str | None = None
    ) -> Calibration:
        """Read ROS's camera_info YAML, an echo of that topic, or OpenCV's FileStorage YAML or XML.

        `camera` is 1 or 2, for a stereo file. `model` is for a file that names none. A file may have 2 MiB.
        """
        try:
            return cls(**files.arguments(files.load(path), camera, model))
        except ArgumentError as error:
            raise ArgumentError(f"cannot read the calibration {os.fspath(path)}: {error}") from None

    @classmethod
    def of(cls, source: Any) -> Calibration:
        """Take a Calibration, a path, a dict with a file's keys, or a CameraInfo message of ROS 1 or 2.

        With binning or a region of interest, the result describes the images that the camera sends.
        """
        if isinstance(source, Calibration):
            return source
        if isinstance(source, str | os.PathLike):
            return cls.read(source)
        if not (hasattr(source, "keys") or hasattr(source, "distortion_model")):
            raise ArgumentError(
                f"{describe(source)} is no calibration; pass a file's path, a CameraInfo message, or "
                "Calibration(matrix, distortion)"
            )
        return cls(**files.arguments(source))

    def maps(self, size: Sequence[int] | None = None) -> tuple[Array, Array]:
        """For each pixel of the undistorted image, its x and y in the camera's image, as float32 (h, w).

        They follow OpenCV's `initUndistortRectifyMap`, and that of `cv2.fisheye` for equidistant. `size` is
        the frames' (width, height), which must be the calibration's if that has one.
        """
        if size is None and self.width is None:
            raise ArgumentError("the calibration has no image size; pass the frames' (width, height)")
        width, height = _size((self.width, self.height) if size is None else size)
        self.check_size((width, height))
        # BLAS and libm round differently from one machine to the next. Sums, products and roots do not.
        to_ray = inverse(_product(self.projection, self.rotation))
        distort = _equidistant if self.model == "equidistant" else _pinhole
        (fx, _, cx), (_, fy, cy), _ = self.matrix
        map_x, map_y = np.empty((height, width), np.float32), np.empty((height, width), np.float32)
        columns, rows = np.arange(float(width)), np.arange(float(height))[:, None]
        step = max(1, _STRIP_PIXELS // width)
        with np.errstate(all="ignore"):
            for top in range(0, height, step):
                strip = slice(top, top + step)
                x, y = distort(self.distortion.tolist(), *_transformed(to_ray, columns, rows[strip]))
                map_x[strip], map_y[strip] = fx * x + cx, fy * y + cy
        return map_x, map_y

    def check_size(self, size: tuple[int, int]) -> None:
        """Refuse frames of this width and height, if the calibration is for others."""
        if self.width is not None and size != (self.width, self.height):
            raise ArgumentError(
                f"the frame is {size[0]}x{size[1]}, but the calibration is for {self.width}x{self.height}; "
                "calibrate at this size, or resize the frame first"
            )

    def _key(self) -> tuple[Any, ...]:
        return tuple(
            tuple(each.flat) if isinstance(each, np.ndarray) else each for each in vars(self).values()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


def _square(given: Any, name: str, counts: tuple[int, ...] = (9,)) -> Array:
    return files.numbers(given, name, counts).reshape(3, -1)[:, :3].copy()


def _camera(matrix: Array, name: str) -> Array:
    if not matrix.any():
        raise ArgumentError(f"{name} is all zeros, so the camera is not calibrated; calibrate it")
    if min(matrix[0, 0], matrix[1, 1]) <= 0 or matrix[1, 0] or matrix[2].tolist() != [0, 0, 1]:
        raise ArgumentError(
            f"{name} is {matrix.tolist()}; give [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], with fx and fy above 0"
        )
    return matrix


def _lens(model: object, coefficients: Array) -> tuple[str, Array]:
    count = len(coefficients)
    model = model or ("rational_polynomial" if count > 5 else "plumb_bob")
    name = str(model).strip().lower().replace("fisheye", "equidistant")
    if name not in _COUNTS:
        raise ArgumentError(f"the distortion model {model!r} is unknown; use {', '.join(_COUNTS)}")
    counts = _COUNTS[name]
    if count in counts:
        return name, coefficients
    if not count:
        return name, np.zeros(counts[-1])
    if count > counts[-1] and not coefficients[counts[-1] :].any():  # Some drivers pad the list.
        return name, coefficients[: counts[-1]]
    raise ArgumentError(f"{name} has {' or '.join(map(str, counts))} distortion coefficients, not {count}")


def _size(size: Any) -> tuple[int, int]:
    width, height = files.numbers(size, "the image size", (2,))
    if not all(1 <= side <= _LONGEST_SIDE and side % 1 == 0 for side in (width, height)):
        raise ArgumentError(
            f"the image size is {width:g}x{height:g}; give whole numbers from 1 to {_LONGEST_SIDE}"
        )
    return int(width), int(height)


def _product(a: Array, b: Array) -> Array:
    return np.asarray(a[:, :1] * b[0] + a[:, 1:2] * b[1] + a[:, 2:] * b[2])


def inverse(matrix: Array) -> Array:
    cofactors = np.cross(matrix[[1, 2, 0]], matrix[[2, 0, 1]])
    return np.asarray(cofactors.T / math.fsum(matrix[0] * cofactors[0]))


def _transformed(matrix: Array, x: Array, y: Array) -> list[Any]:
    """The matrix times (x, y, 1). Without its zero terms, a row or a column of pixels stays one."""
    return [(a * x if a else 0) + ((b * y if b else 0) + c) for a, b, c in matrix]


def _series(x: Array, coefficients: Sequence[float]) -> Any:
    """1 + c0 x + c1 x^2 + ..."""
    total: Any = 0.0
    for coefficient in reversed(coefficients):
        if coefficient or np.ndim(total):
            total += coefficient
            total *= x
    return total + 1


def _pinhole(coefficients: list[float], x: Array, y: Array, z: Array) -> tuple[Array, Array]:
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tau_x, tau_y = (*coefficients, *[0.0] * 10)[:14]
    x, y = x / z, y / z
    r2 = x * x + y * y
    # The terms that x and y share: the radial factor, and the tangential ones in 2xy, 2x^2 and 2y^2.
    factor = _series(r2, (k1, k2, k3)) / _series(r2, (k4, k5, k6)) + 2 * p1 * y + 2 * p2 * x
    x, y = x * factor + r2 * (p2 + s1 + (s2 and s2 * r2)), y * factor + r2 * (p1 + s3 + (s4 and s4 * r2))
    if tau_x or tau_y:
        cos_x, sin_x, cos_y, sin_y = math.cos(tau_x), math.sin(tau_x), math.cos(tau_y), math.sin(tau_y)
        tilt = [[cos_x, 0, 0], [-sin_x * sin_y, cos_y, 0], [sin_y, -cos_y * sin_x, cos_y * cos_x]]
        x, y, z = _transformed(np.array(tilt), x, y)
        return x / z, y / z
    return x, y


def _equidistant(coefficients: list[float], x: Array, y: Array, z: Array) -> tuple[Array, Array]:
    """A ray from behind the camera goes to infinity."""
    r2 = (x / z) ** 2 + (y / z) ** 2
    # The angle over its tangent: halve the angle three times, and then the arctangent's series is short.
    ratio: Any = 1.0
    square = r2
    for _ in range(3):
        half = 1 / (1 + np.sqrt(1 + square))
        ratio, square = ratio * half, square * half * half
    ratio *= 8 * _series(square, [(-1) ** n / (2 * n + 1) for n in range(1, 8)])
    scale = ratio * _series(ratio * ratio * r2, coefficients) / z
    if np.min(z) > 0:
        return x * scale, y * scale
    x, y = (np.where(z > 0, each * scale, np.where(each > 0, -np.inf, np.inf)) for each in (x, y))
    return x, y
