"""Chooses and checks the grid and the block of a launch."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from yarpgpu.base.messages import warn
from yarpgpu.contract import Capabilities, Dim3, KernelInfo
from yarpgpu.errors import ArgumentError

# 256 threads fit a multiprocessor however many registers each needs.
_BLOCKS: tuple[Dim3, ...] = ((256, 1, 1), (32, 8, 1), (32, 4, 2))
_AXES = "xyz"


def parse_dim3(value: Any, what: str, place: str, *, least: int) -> Dim3:
    try:
        sizes = [operator.index(size) for size in (value if np.iterable(value) else (value,))]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or min(sizes) < least:
        raise ArgumentError(f"{place}: {what}={value!r}; pass one to three whole numbers of {least} or more")
    x, y, z = [*sizes, 1, 1][:3]
    return x, y, z


class Geometry:
    """The launch shapes that suit one kernel on one device."""

    def __init__(
        self, info: KernelInfo, capabilities: Capabilities, most_threads: int, is_cuda: bool = True
    ) -> None:
        self._info, self._is_cuda = info, is_cuda
        self._limits = capabilities
        self._place = info.name
        self._required = info.required_block
        self._registers = info.indexing.registers if info.indexing else frozenset()
        self._loops = bool(info.indexing and info.indexing.has_loop)
        self._unscaled = bool(info.indexing and info.indexing.unscaled_block_index)
        self._exact = bool(info.indexing and info.indexing.exact)
        self.most_threads = min(most_threads, info.max_block_threads or 1 << 30)
        self._warned = False

    def for_call(self, threads: Any, grid: Any, block: Any) -> tuple[Dim3, Dim3]:
        """The shape for a kernel call's keywords. A grid or a block that the caller gives is kept."""
        if (threads is None) == (grid is None) or (grid is not None and block is None and not self._required):
            raise ArgumentError(f"{self._place}: give either threads=, or grid= and block=")
        size = self._required if block is None else parse_dim3(block, "block", self._place, least=1)
        if grid is not None and size is not None:
            blocks = parse_dim3(grid, "grid", self._place, least=0)
        else:
            extent = parse_dim3(threads, "threads", self._place, least=0)
            for axis in (1, 2) if self._registers else ():
                if extent[axis] > 1 and not self._reads("tid", axis) and not self._reads("ctaid", axis):
                    raise ArgumentError(
                        f"{self._place} reads no index along {_AXES[axis]}, so threads={threads!r} "
                        f"would repeat the same work; pass threads={math.prod(extent)}"
                    )
            if block is None or size is None:
                return self._cover(extent, size, _shrunk(_default_block(extent), extent))
            blocks = _blocks_over(extent, size)
        if self._unscaled and blocks[0] > 1 and size[0] > 1:
            self._warn_unscaled("with the shape given, its threads repeat each other's work")
        return self.checked(blocks, size)

    def for_found(self, grid: Dim3, block: Dim3) -> tuple[Dim3, Dim3]:
        """Checks the shape that a rehearsal has found."""
        if self._unscaled and 1 in (grid[0], block[0]):
            way = "as one block" if grid[0] == 1 else "with one thread a block"
            self._warn_unscaled(f"it is launched {way}, which is right but slow")
        return self.checked(grid, block)

    def allows(self, grid: Dim3, block: Dim3) -> bool:
        return self._problem(grid, block) is None

    @property
    def limits(self) -> object:
        """Every limit that `allows` depends on, for use in a cache key."""
        return self._required, self.most_threads, self._limits.max_block, self._limits.max_grid

    @property
    def usual_shared(self) -> int:
        """The dynamic shared memory that a CUDA kernel can have by default. It is 0 in other languages."""
        room = min(self._limits.usual_shared_bytes, self._limits.max_shared_bytes)
        room -= self._info.static_shared_bytes
        return max(0, room) if self._is_cuda else 0

    def check_shared(self, shared: Any) -> int:
        room = self._limits.max_shared_bytes - self._info.static_shared_bytes
        if not isinstance(shared, int | np.integer) or not 0 <= shared <= room:
            raise ArgumentError(f"{self._place}: shared={shared!r}; on this device, pass 0 to {room} bytes")
        return int(shared)

    def _reads(self, register: str, axis: int) -> bool:
        return f"{register}.{_AXES[axis]}" in self._registers

    def _cover(self, extent: Dim3, fixed: Dim3 | None, usual: Dim3) -> tuple[Dim3, Dim3]:
        """A shape in which the kernel's own index arithmetic reaches all of `extent`."""
        if self._unscaled:
            return self._cover_unscaled(extent, fixed)
        block = fixed or self._free_block(extent, self._within_limit(usual))
        if self._exact and not fixed:
            block = self._dividing_block(extent, block)
        grid = list(_blocks_over(extent, block))
        for axis in range(3):
            if self._reads("tid", axis) and not self._reads("ctaid", axis) and grid[axis] > 1:
                # More blocks would only repeat the first, which has to loop over the rest.
                if not self._loops or not (fixed or self._reads("ntid", axis)):
                    raise self._needs_block(f"threadIdx.{_AXES[axis]} but never blockIdx.{_AXES[axis]}")
                grid[axis] = 1
        return self.checked((grid[0], grid[1], grid[2]), block)

    def _free_block(self, extent: Dim3, usual: Dim3) -> Dim3:
        block = list(usual)
        for axis, name in enumerate(_AXES):
            thread, whole_block = self._reads("tid", axis), self._reads("ctaid", axis)
            if thread and whole_block and not self._reads("ntid", axis):
                raise self._needs_block(f"threadIdx.{name} and blockIdx.{name} but never blockDim.{name}")
            if whole_block and not thread:
                block[axis] = 1
            elif thread and not whole_block:
                wider = [*block[:axis], max(1, extent[axis]), *block[axis + 1 :]]
                if math.prod(wider) <= self.most_threads and wider[axis] <= self._limits.max_block[axis]:
                    block = wider
        return block[0], block[1], block[2]

    def _dividing_block(self, extent: Dim3, usual: Dim3) -> Dim3:
        """The largest block, of no more threads than the usual one, that leaves no thread over."""
        if not any(map(operator.mod, extent, usual)):
            return usual
        room, block = math.prod(usual), []
        for length, most in zip(extent, self._limits.max_block, strict=True):
            block.append(next(size for size in range(min(room, most), 0, -1) if length % size == 0))
            room //= block[-1]
        return block[0], block[1], block[2]

    def _cover_unscaled(self, extent: Dim3, fixed: Dim3 | None) -> tuple[Dim3, Dim3]:
        # With one block, blockIdx.x is 0; with one thread a block, threadIdx.x is. The first is much the
        # faster, but needs a loop that strides by blockDim.x.
        strides = self._loops and self._reads("ntid", 0)
        if strides and extent[1:] == (1, 1) and (fixed is None or fixed[0] > 1):
            self._warn_unscaled("it is launched as one block, which is right but slow")
            return self.checked((min(extent[0], 1), 1, 1), fixed or self._within_limit(_BLOCKS[0]))
        block = fixed or (1, 1, 1)
        if block[0] > 1:
            raise ArgumentError(
                f"{self._place} starts at threadIdx.x + blockIdx.x, which misses most of the work with a "
                f"block of {block}; write threadIdx.x + blockIdx.x * blockDim.x"
            )
        self._warn_unscaled("it is launched with one thread a block, which is right but slow")
        return self.checked(_blocks_over(extent, block), block)

    def _within_limit(self, block: Dim3) -> Dim3:
        sizes = list(block)
        for axis in (2, 1, 0):
            while math.prod(sizes) > self.most_threads and sizes[axis] > 1:
                sizes[axis] //= 2
        return sizes[0], sizes[1], sizes[2]

    def checked(self, grid: Dim3, block: Dim3) -> tuple[Dim3, Dim3]:
        if problem := self._problem(grid, block):
            raise ArgumentError(f"{self._place}: {problem}")
        return grid, block

    def _problem(self, grid: Dim3, block: Dim3) -> str | None:
        limits = self._limits
        if self._required and block != self._required:
            return f"block={block}, but the kernel requires {self._required}; pass that, or no block"
        if math.prod(block) > self.most_threads:
            return f"block={block} has {math.prod(block)} threads; pass {self.most_threads} at most"
        if any(map(operator.gt, block, limits.max_block)):
            return f"block={block} is too long on an axis; pass {limits.max_block} at most"
        if any(map(operator.gt, grid, limits.max_grid)):
            return f"a grid of {grid} blocks is past the limit, {limits.max_grid}; use larger blocks"
        return None

    def _needs_block(self, reads: str) -> ArgumentError:
        return ArgumentError(
            f"{self._place} reads {reads}, so it assumes a shape of launch; "
            "give the block= that it was written for, and threads= (for execute, through the program's bind)"
        )

    def _warn_unscaled(self, consequence: str) -> None:
        if not self._warned:
            self._warned = True
            warn(
                f"{self._place} starts at threadIdx.x + blockIdx.x: {consequence}; "
                "write threadIdx.x + blockIdx.x * blockDim.x"
            )


def _default_block(extent: Dim3) -> Dim3:
    return _BLOCKS[2 if extent[2] > 1 else 1 if extent[1] > 1 else 0]


def _shrunk(block: Dim3, extent: Dim3) -> Dim3:
    """A small launch gets no more threads than the next power of two."""
    x, y, z = (
        min(size, 1 << max(0, wanted - 1).bit_length()) for size, wanted in zip(block, extent, strict=True)
    )
    return x, y, z


def _blocks_over(extent: Dim3, block: Dim3) -> Dim3:
    return -(-extent[0] // block[0]), -(-extent[1] // block[1]), -(-extent[2] // block[2])
