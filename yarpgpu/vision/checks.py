"""Checks the parameters of operations, when they are made."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.messages import describe
from yarpgpu.errors import ArgumentError
from yarpgpu.vision.stages import LONGEST_SIDE, Picture


def whole(value: Any, place: str, least: int = 1, most: int = LONGEST_SIDE) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise ArgumentError(f"{place} is {describe(value)}; pass a whole number from {least} to {most}")
    return int(value)


def real(value: Any, place: str, least: float = -math.inf, most: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not (
        abs(float(value)) < 1e38 and least <= float(value) <= most
    ):
        limits = f" from {least:g}" * (least > -math.inf) + f" to {most:g}" * (most < math.inf)
        raise ArgumentError(f"{place} is {describe(value)}; pass a number{limits}")
    return float(value)


def reals(values: Any, place: str, *, finite: bool = True) -> Array:
    """A copy, so that later changes to the caller's array cannot make a device's table stale."""
    try:
        array = np.array(values)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "iuf" or (finite and not (abs(array.astype(float)) < 1e38).all()):
        raise ArgumentError(f"{place} is {describe(values)}; pass {'finite ' * finite}numbers")
    return array


def flag(value: Any, place: str) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise ArgumentError(f"{place} is {describe(value)}; pass True or False")
    return bool(value)


def choice(value: Any, place: str, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value.lower() not in allowed:
        raise ArgumentError(f"{place} is {describe(value)}; pass {' or '.join(map(repr, allowed))}")
    return value.lower()


def dtype_among(value: Any, place: str, *allowed: str) -> np.dtype[Any]:
    try:
        name = np.dtype(value).name
    except (TypeError, ValueError):
        name = value
    return np.dtype(choice(name, place, allowed))


def for_channels(values: Array, name: str, picture: Picture) -> list[Any]:
    """One number for all channels, or one for each."""
    if values.squeeze().ndim > 1 or values.size not in (1, picture.channels):
        raise ArgumentError(
            f"{name} has {values.size} values, but the frame is {picture}; give one a channel"
        )
    return np.resize(values, picture.channels).tolist()  # type: ignore[no-any-return]


def element(value: float, name: str, dtype: np.dtype[Any]) -> int | float:
    if dtype.kind == "f":
        return float(value)
    if value % 1 or not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise ArgumentError(f"{name} is {value:g}, which a pixel of {dtype} cannot hold")
    return int(value)


def white(dtype: np.dtype[Any]) -> int:
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)
