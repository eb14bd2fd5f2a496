"""Small stand-ins for the user's call: frames of our own, and its numbers brought down to their size."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.rehearsal.outline import Outline
from yarpgpu.rehearsal.proposals.roles import Meaning, Roles, Signature
from yarpgpu.rehearsal.terms import Term, times, value
from yarpgpu.rehearsal.trial import Memory

PERIOD = 32
"""A stand-in's sides leave the real ones' remainders by this, so that its last blocks are as full."""
_SMALL = 8
"""Whole numbers up to this stay as they are."""
_LARGE = 150
_LONGEST_STRIP = 2304
_KEYS = np.array(list(itertools.product((0, 255, 128), repeat=3)), np.uint8)
"""The pure colours that kernels look for. They lie near the end of a frame, to show how long an output is."""
_FLAT = (60, 130, 200, 95, 25, 165, 235)


class Pixels(NamedTuple):
    """An array with as many items for each pixel of the frame."""

    dtype: np.dtype[Any]
    channels: int
    is_planar: bool = False
    is_420: bool = False
    """Half as many bytes of colour follow, as in NV12."""


class Table(NamedTuple):
    """Any other array."""

    shape: tuple[int, ...]
    itemsize: int
    contents: Any
    """Gives its first bytes."""


class Invocation(NamedTuple):
    """What `execute` was given. Of arrays it holds no contents, but for tables."""

    width: int
    height: int
    inputs: Sequence[Pixels | Table]
    extras: Sequence[Any]
    """Each is Pixels, a Table, a Number or bytes."""


class Number(NamedTuple):
    value: float
    dtype: np.dtype[Any]


class Scene:
    """A call at one size, with its values at their parameters."""

    def __init__(self, call: Invocation, roles: Roles, signature: Signature, width: int, height: int) -> None:
        placing, self._signature = signature.placing, signature
        self.side_of = {f"#{index}": name.side for index, name in enumerate(signature.names)}

        self.width, self.height, self.roles = width, height, roles
        self.given: dict[int, Any] = dict(zip(roles.extras, call.extras, strict=True))
        self.given |= zip(roles.inputs, call.inputs, strict=True)
        self.frame: Pixels = self.given[roles.inputs[0]]
        numbers = {i: each.value for i, each in self.given.items() if isinstance(each, Number)}
        self.sizes: dict[str, float] = {"w": width, "h": height, **{f"#{i}": n for i, n in numbers.items()}}
        self.numbers = {f"#{i}": numbers[i] for i in placing if i in numbers and 0 < numbers[i] < 1 << 31}
        """Those that a size could be made of, as the user gave them."""
        self.whole_numbers = [name for name, number in self.numbers.items() if isinstance(number, int)]
        self.is_real = (width, height) == (call.width, call.height)
        self.is_scaled = False
        if not self.is_real:
            self._scale(
                call, {i: numbers[i] for i in placing if i in numbers and _SMALL < abs(numbers[i]) < math.inf}
            )

    def arguments(self, meaning: Meaning, frames: Mapping[int, Array]) -> list[bytes | Memory]:
        """`frames` has the contents of each of `given` that is Pixels."""
        arguments: dict[int, bytes | Memory] = dict.fromkeys(
            self.roles.outputs, Memory("output", np.zeros(0, np.uint8))
        )
        for index, terms in meaning:
            parameter = self._signature.parameters[index]
            dtype = (parameter.type and parameter.type.dtype) or "int32"
            arguments[index] = np.array([value(term, self.sizes) for term in terms]).astype(dtype).tobytes()
        for index, given in self.given.items():
            if isinstance(given, Number):
                arguments[index] = np.array(self.sizes[f"#{index}"], given.dtype).tobytes()
            elif isinstance(given, Pixels):
                arguments[index] = Memory("frame", frames[index])
            else:
                arguments[index] = Memory("table", given.contents()) if isinstance(given, Table) else given
        return [arguments[index] for index in range(len(self._signature.parameters))]

    @functools.cached_property
    def noise(self) -> dict[int, Array]:
        """Random frames, with a ramp from black to white in them, so that every bin of a histogram is met."""
        frames = {}
        for index, pixels in self._frames():
            levels = _random(index, self.width * self.height * pixels.channels).reshape(-1, pixels.channels)
            ramp = levels[len(levels) // 3 :][:256]
            ramp[...] = np.linspace(0, 255, len(ramp)).round()[:, None]
            keys = np.resize(_KEYS.T, (pixels.channels, len(_KEYS))).T[: len(levels) // 32]
            levels[len(levels) * 15 // 16 :][: len(keys)] = keys
            frames[index] = _encode(levels, pixels, pixels.is_planar)
        return frames

    def flat(self, *, as_planar: bool, with_spots: bool) -> dict[int, Array]:
        """Frames of one colour, with its channels apart or not, and with or without noise at the `spots`."""
        frames = {}
        for index, pixels in self._frames():
            colour = np.resize(np.roll(_FLAT, index), pixels.channels).astype(np.uint8)
            levels = np.tile(colour, (self.width * self.height, 1))
            if with_spots:
                where = np.roll(self.spots, 0 if index == self.roles.inputs[0] else 2, 0).reshape(-1)
                noise = _random(index, int(where.sum()) * pixels.channels).reshape(-1, pixels.channels)
                levels[where] = np.where(noise & 64, 255 - (noise & 15), noise & 15)
            frames[index] = _encode(levels, pixels, as_planar if pixels == self.frame else pixels.is_planar)
        return frames

    def ramp(self) -> dict[int, Array]:
        """Frames that get brighter to the right and downwards."""
        levels = (
            np.add.outer(np.arange(self.height), np.arange(self.width)) * 255 // (self.width + self.height)
        )
        return {
            index: _encode(
                np.repeat(levels.reshape(-1, 1), pixels.channels, 1).astype(np.uint8),
                pixels,
                pixels.is_planar,
            )
            for index, pixels in self._frames()
        }

    @functools.cached_property
    def spots(self) -> Array:
        """A few small upright patches. None lies where a shift by a third of the frame takes another."""
        spots = np.zeros((self.height, self.width), bool)
        for across, down in ((0.2, 0.08), (0.45, 0.4), (0.7, 0.72)):
            x, y = int(across * self.width), int(down * self.height)
            spots[y : y + max(8, self.height // 6), x : x + max(4, self.width // 24)] = True
        return spots

    def _frames(self) -> list[tuple[int, Pixels]]:
        return [(index, given) for index, given in self.given.items() if isinstance(given, Pixels)]

    def _scale(self, call: Invocation, numbers: Mapping[int, float]) -> None:
        """A number that is one of the frame's sizes becomes the stand-in's. Others shrink with the frame."""
        real, frame = {"w": call.width, "h": call.height}, self.frame
        known: list[Term] = ["w", "h", ("//", "w", 2), ("//", "h", 2), ("-", "w", 1), ("-", "h", 1)]
        for each in (1, frame.channels, frame.channels * frame.dtype.itemsize, 2, 3, 4):
            known += times("w", each), times("w", "h", each), times("h", each)
        free = {}
        for index, number in numbers.items():
            if matches := [term for term in known if value(term, real) == number]:
                twins = [i for i in numbers if i < index and numbers[i] == number]
                self.sizes[f"#{index}"] = value(matches[len(twins) % len(matches)], self.sizes)
            else:
                free[index] = number
        products = {
            index: times(f"#{first}", f"#{second}", each)
            for first, second in itertools.combinations(numbers, 2)
            for each in (4, 3, 1)
            for index in free
            if numbers[index] == numbers[first] * numbers[second] * each
        }
        free = {index: number for index, number in free.items() if index not in products}
        # An offset and a length together must stay inside, as they did; but too few pixels show no shape.
        largest = sorted(abs(n) for n in free.values() if abs(n) < 1 << 14)[-2:] or [1]
        ratio = max(
            min(self.width / call.width, self.height / call.height),
            (min(self.width, self.height) - 4) / sum(largest),
        )
        factor = min(1, ratio, _LARGE / largest[-1])
        scaled, last = {}, min(_SMALL - 1, min(self.width, self.height) // 4 - 1)
        for size in sorted(set(map(abs, free.values()))):
            # Odd and apart, so that no two formulas agree by chance.
            scaled[size] = last = (
                max(last + 2, min(int(size * factor), _LARGE) - 1 | 1) if factor < 1 else int(size)
            )
        for index, number in free.items():
            self.sizes[f"#{index}"] = scaled[abs(number)] * (1 if number > 0 else -1)
        for index in sorted(products, key=numbers.__getitem__):
            self.sizes[f"#{index}"] = value(products[index], self.sizes)
        self.is_scaled = any(self.sizes[f"#{index}"] != number for index, number in numbers.items())


def stand_ins(width: int, height: int, outline: Outline | None) -> list[tuple[int, int]]:
    """A wide one and a tall one."""
    (across, wider), (down, taller) = (
        (side % period + period, period)
        for side, period in zip((width, height), _periods(width, height, outline), strict=True)
    )
    long = across + wider * -(-(max(0, down - across) + 24) // wider)
    high = down + taller * -(-(max(0, across - down) + 24) // taller)
    # A size that follows the area must not seem constant, nor a row of channels seem the other side.
    while 0.8 < long * down / (across * high) < 1.25 or any(abs(long - down * k) < 12 for k in (2, 3, 4)):
        long += wider
    return [(long, down), (across, high)]


def _periods(width: int, height: int, outline: Outline | None) -> list[int]:
    """A kernel with tiles of its own may count on a side being a multiple of them, if the real one is."""
    if outline and outline.is_serial:  # It has no blocks to fill, and each pixel takes the rehearsal a turn.
        return [8, 8]
    periods = []
    for side, steps in zip((width, height), outline.steps if outline else ((), ()), strict=False):
        step = max((each for each in steps if side % each == 0 and each <= 256), default=PERIOD)
        periods.append(step * -(-PERIOD // step) if math.lcm(step, PERIOD) > 96 else math.lcm(step, PERIOD))
    return periods


def squares(side: int) -> list[tuple[int, int]]:
    return [(side % PERIOD + PERIOD * each,) * 2 for each in (2, 1)]


def slender(width: int, height: int, outline: Outline | None) -> list[tuple[int, int]]:
    """So wide and so tall that no multiple of one side covers the other."""
    sides = list(zip((width, height), _periods(width, height, outline), strict=True))
    long, short = ([(side - least) % period + least for side, period in sides] for least in (288, 18))
    return [(long[0], short[1]), (short[0], long[1])]


def strips(width: int, height: int, outline: Outline | None) -> list[tuple[int, int]]:
    """As long as the real frame, each way. They show what a block does with more items than threads."""
    sides = (width, height)
    long = [side if side <= _LONGEST_STRIP else side % 256 + _LONGEST_STRIP - 256 for side in sides]
    short = [
        min(side, (side - 18) % period + 18)
        for side, period in zip(sides, _periods(*sides, outline), strict=True)
    ]
    return [(long[0], short[1]), (short[0], long[1])]


def _random(seed: int, count: int) -> Array:
    """Bytes. NumPy's generators take longer to import than a rehearsal does."""
    mixed = (np.arange(count, dtype=np.uint32) + np.uint32(seed * 7919 + 1)) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B)
    return np.asarray((mixed ^ mixed >> 13) >> 8).astype(np.uint8)


def _encode(levels: Array, pixels: Pixels, is_planar: bool) -> Array:
    """From 0 to 255 to the whole range of small integers, and to floats from 0 to 1."""
    levels, dtype = levels.T if is_planar else levels, pixels.dtype
    if dtype.kind in "fc":
        values = (levels / 255 * (1 - 2.0**-10)).astype(dtype)
    elif dtype.kind == "V":
        values = np.repeat(levels[..., None], dtype.itemsize, -1)
    else:
        values = (levels.astype(np.uint16) * 257 if dtype == np.uint16 else levels).astype(dtype)
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return np.append(data, data[::2]) if pixels.is_420 else data
