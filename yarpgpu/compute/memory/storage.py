"""The memory behind a device array: what it overlaps, and copies within the device."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from yarpgpu.base.hostmemory import Array, overlap
from yarpgpu.compute.memory.lease import Lease, Loan
from yarpgpu.compute.memory.strides import Ints, packed_strides, row_copies
from yarpgpu.compute.memory.transfers import Transfers
from yarpgpu.compute.session.session import Session
from yarpgpu.contract import Span

_ANYWHERE = 1 << 12
"""An address for a buffer that no other library knows. NumPy takes 0 for no memory."""


class Storage:
    """A device array's memory and layout. It has no `__init__`, so that making one costs no Python call."""

    __slots__ = ("address", "dtype", "extent", "lease", "padded", "session", "shape", "span")

    session: Session
    lease: Lease | Loan
    span: Span
    """From the first element to the last, with any gaps between rows."""
    extent: tuple[int, int]
    """The span's offset and size."""
    address: int
    shape: Ints
    dtype: np.dtype[Any]
    padded: Ints | None
    """The strides, if there are gaps."""

    @property
    def strides(self) -> Ints:
        return self.padded or packed_strides(self.shape, self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize if self.padded else self.span.nbytes

    def use(self, transfers: Transfers) -> Span:
        transfers.use(self.lease)
        return self.span

    def packed_copy(self, transfers: Transfers) -> Span:
        """The elements with no gaps, in memory that lasts for one call."""
        span, copy = self.use(transfers), transfers.scratch(self.nbytes)
        self._copy(transfers, copy, None, span, self.padded)
        return copy

    def fill(self, transfers: Transfers, source: Span, padded: Ints | None = None) -> None:
        """Copy in elements of this shape, which lie packed or by the strides `padded`. The gaps stay."""
        self._copy(transfers, self.use(transfers), self.padded, source, padded)

    def may_overlap(self, other: Storage) -> bool:
        """Whether the spans overlap, if only in their gaps."""
        distance = other.span.offset - self.span.offset
        if self.lease.lease() is not other.lease.lease():
            if not (self.lease.sharing and other.lease.sharing):
                return False
            distance += other.lease.sharing.address - self.lease.sharing.address
        return max(0, distance) < min(self.span.nbytes, distance + other.span.nbytes)

    def overlaps(self, other: Storage | Array) -> bool:
        """On the CPU, memory that was exchanged may be a NumPy array's too."""
        if isinstance(other, np.ndarray):
            return self.lease.sharing is not None and overlap(self._outline(), other)
        if not self.may_overlap(other):
            return False
        return not (self.padded or other.padded) or overlap(self._outline(), other._outline())

    def identity(self) -> object:
        """Equal for two views of the very same elements."""
        sharing = self.lease.sharing
        start = (sharing.address + self.span.offset,) if sharing else (self.lease.lease(), self.span.offset)
        return start, self.shape, self.padded, self.dtype.itemsize

    def _outline(self) -> Array:
        """A NumPy array that lies as this one does. It must never be read."""
        sharing = self.lease.sharing
        interface = {
            "version": 3,
            "shape": (*self.shape, self.dtype.itemsize),
            "strides": (*self.strides, 1),
            "typestr": "|u1",
            "data": ((sharing.address if sharing else _ANYWHERE) + self.span.offset, True),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def _copy(
        self, transfers: Transfers, target: Span, to_strides: Ints | None, source: Span, strides: Ints | None
    ) -> None:
        if not (to_strides or strides):
            if source.nbytes:
                transfers.driver.copy(target, source)
            return
        shape, itemsize = self.shape, self.dtype.itemsize
        packed = packed_strides(shape, itemsize)
        for to, at, rows, width, to_pitch, pitch in row_copies(
            shape, itemsize, to_strides or packed, strides or packed
        ):
            transfers.driver.copy_rows(
                Span(target.buffer, target.offset + to, (rows - 1) * to_pitch + width),
                Span(source.buffer, source.offset + at, (rows - 1) * pitch + width),
                *(rows, width, to_pitch, pitch),
            )
