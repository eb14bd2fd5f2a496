"""The state of all threads of a rehearsal: their registers, and which of them are running."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.contract import Dim3
from yarpgpu.ptx.syntax import Float, Group, Integer, Not, Operand, Register, Symbol
from yarpgpu.rehearsal.ptx.arithmetic import DTYPES
from yarpgpu.rehearsal.ptx.memory import Region, Space
from yarpgpu.rehearsal.trial import Trial

DATA, TABLES, VARIABLES, FIRST_PARAMETER = 1, 2, 4, 8
"""What a value depends on, as bits. DATA is the frames, which are not the user's, and all that is unknown."""
LOADED = DATA | TABLES | VARIABLES

Fetch: TypeAlias = Callable[["Threads"], Array]
Assign: TypeAlias = Callable[["Threads", Array, int], None]

_ZERO = np.zeros(1, np.uint64)


class Threads:
    """A value is an array with an item for each thread or, where they all agree, with one."""

    def __init__(self, grid: Dim3, block: Dim3, find: Callable[[Threads, str], Region | None]) -> None:
        """`find` makes the region of a variable, when that is first used."""
        self.grid, self.block = grid, block
        self.per_block = math.prod(block)
        self.count = math.prod(grid) * self.per_block
        self.all = np.arange(self.count)
        self.block_of, self.thread_of = np.divmod(self.all, self.per_block)
        self.trial = Trial()
        self.space = Space(self.trial)
        self.values: dict[str, Array] = {}
        self.sources: dict[str, int] = {}
        self.regions: dict[str, Region | None] = {}
        self._find = find
        self.mask: Array = np.ones(self.count, bool)
        self.lanes: Array = self.all
        """The threads that are running, as a mask and as indices."""
        self.others_wait = False
        """Some threads that do not run now will again, and so must keep their registers."""
        self.tosses_coins = False
        """Comparisons with loaded data come out at random, so that rare stores happen too."""
        self.placing = self.guarding = 0
        self.phase = 1
        """The number of the first thread since the last barrier, for telling races."""

    def select(self, mask: Array) -> None:
        self.mask, self.lanes = mask, np.flatnonzero(mask)

    def running(self, value: Array) -> Array:
        """The items of the running threads."""
        if len(value) == len(self.lanes):
            return value
        return np.repeat(value, len(self.lanes)) if len(value) == 1 else value.take(self.lanes)

    def spread(self, value: Array) -> Array:
        """The reverse."""
        if len(value) == self.count:
            return value
        whole = np.zeros(self.count, value.dtype)
        whole[self.lanes] = value
        return whole

    def region(self, name: str) -> Region | None:
        if name not in self.regions:
            self.regions[name] = self._find(self, name)
        return self.regions[name]

    def named(self, name: str) -> Array:
        """A special register, or the address of a variable."""
        if name not in self.values:
            region = self.region(name)
            self.values[name] = np.array(region.start if region else self._special(name), np.uint64, ndmin=1)
        return self.values[name]

    def _special(self, name: str) -> Any:
        register, _, axis = name.partition(".")
        sizes = self.block if register in ("%tid", "%ntid") else self.grid
        number = "xyz".find(axis)
        if register in ("%ntid", "%nctaid"):
            return sizes[number]
        if register in ("%tid", "%ctaid"):
            whole = self.thread_of if register == "%tid" else self.block_of
            return whole // math.prod(sizes[:number]) % sizes[number] if sizes[number] > 1 else 0
        lane = self.thread_of % 32
        known = {
            "%laneid": lane,
            "%warpid": self.thread_of // 32,
            "%lanemask_lt": (1 << lane) - 1,
            "WARP_SZ": 32,
        }
        return known.get(name, 0)


def as_type(value: Array, dtype: np.dtype[Any]) -> Array:
    """The same bits, cut or padded."""
    if value.dtype is dtype:
        return value
    if value.itemsize == dtype.itemsize and dtype.kind != "b":
        return value.view(dtype)
    bits = value.view(f"u{value.itemsize}") if value.dtype.kind == "f" else value
    return bits.astype(f"u{dtype.itemsize}").view(dtype) if dtype.kind == "f" else bits.astype(dtype)


def reader(operand: Operand, dtype: np.dtype[Any]) -> Fetch:
    if isinstance(operand, Register):
        name = operand.name

        def read(threads: Threads) -> Array:
            value = threads.values.get(name, _ZERO)
            return value if value.dtype is dtype else as_type(value, dtype)

        return read
    if isinstance(operand, Symbol):
        offset = np.uint64(operand.offset % 2**64)
        return lambda threads: as_type(threads.named(operand.name) + offset, dtype)
    if isinstance(operand, Not):
        plain = reader(operand.operand, dtype)
        return lambda threads: ~plain(threads)
    if isinstance(operand, Group) and dtype.itemsize >= len(operand.items) > 0:
        size = dtype.itemsize // len(operand.items)
        parts = [reader(item, np.dtype(f"u{size}")) for item in operand.items]
        return lambda threads: as_type(
            sum(
                (part(threads).astype(np.uint64) << 8 * size * place for place, part in enumerate(parts)),
                _ZERO,
            ),
            dtype,
        )
    constant: Array = _ZERO
    if isinstance(operand, Integer):
        constant = np.array([operand.value % 2**64], np.uint64)
        constant = constant.view(np.int64).astype(dtype) if dtype.kind == "f" else constant
    elif isinstance(operand, Float):
        constant = np.array([operand.bits], f"u{operand.width // 8}").view(f"f{operand.width // 8}")
        constant = constant.astype(dtype) if dtype.kind == "f" else constant
    constant = as_type(constant, dtype)
    return lambda _: constant


def writer(operand: Operand) -> Assign:
    """It takes the value, and what that depends on."""
    if isinstance(operand, Group):
        parts = [writer(item) for item in operand.items]

        def unpack(threads: Threads, value: Array, sources: int) -> None:
            bits, size = value.view(f"u{value.itemsize}"), max(1, value.itemsize // len(parts))
            for place, part in enumerate(parts):
                if operand.bracket == "|":
                    part(threads, ~value if place else value, sources)
                else:
                    part(threads, (bits >> 8 * size * place).astype(f"u{size}"), sources)

        return unpack
    if not isinstance(operand, Register):
        return lambda *_: None
    name, dtype = operand.name, DTYPES.get(operand.type, DTYPES["u64"])

    def write(threads: Threads, value: Array, sources: int) -> None:
        if value.itemsize != dtype.itemsize:
            value = as_type(value, dtype)
        if threads.others_wait and name in threads.values:
            value = np.where(threads.mask, value, as_type(threads.values[name], value.dtype))
            sources |= threads.sources[name]
        threads.values[name], threads.sources[name] = value, sources

    return write
