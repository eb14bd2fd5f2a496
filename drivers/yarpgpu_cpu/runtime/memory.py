"""Device memory: host arrays, each behind a slot of the table that kernels check their accesses against."""

from __future__ import annotations

import ctypes
import mmap
from collections import deque
from itertools import islice

import numpy as np

from yarpgpu.driver import Bytes, DeviceError
from yarpgpu_cpu import addresses
from yarpgpu_cpu.runtime.layout import BOUNDS, MemoryRegion

NO_MEMORY: Bytes = np.empty(0, np.uint8)
_ALIGNMENT = 256
_BATCH = 64
_QUARANTINE = 4096
"""A slot is reused only after this many others were freed, so that a dangling pointer faults."""


def address_of(array: Bytes) -> int:
    return int(array.__array_interface__["data"][0])


def aligned(nbytes: int, *, zeroed: bool = False) -> Bytes:
    try:
        raw = (np.zeros if zeroed else np.empty)(nbytes + _ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise DeviceError(f"the cpu device is out of memory: it cannot allocate {nbytes} bytes") from None
    return raw[-address_of(raw) % _ALIGNMENT :][:nbytes]


class CpuBuffer:
    """A slot, and the memory that is behind it for now."""

    __slots__ = ("addressed", "data", "host", "launches", "name", "region", "slot", "start", "writable")
    data: Bytes
    host: int
    writable: int
    """How many bytes kernels may write: all of them, or none."""

    def __init__(self, slot: int, region: MemoryRegion) -> None:
        self.slot, self.region = slot, region
        self.start = addresses.slot_start(slot)
        """The address that kernels see."""
        self.name: str | None = None
        """Set for memory that kernels can reach without being given it."""
        self.addressed: dict[int, int] | None = None
        """The offsets for which `address` was asked, each with its longest span."""
        self.launches = 0
        """How many launches have been prepared with this buffer."""


class AddressSpace:
    """`CpuDriver.map_host` and `free` work on these fields themselves, since they run for every frame."""

    def __init__(self) -> None:
        # A private mapping, so that a forked child has its own table; unused pages take no memory.
        table = MemoryRegion * addresses.SLOT_COUNT
        self._table = table.from_buffer(mmap.mmap(-1, ctypes.sizeof(table), access=mmap.ACCESS_COPY))
        self.table = ctypes.addressof(self._table)
        self.buffers: dict[int, CpuBuffer] = {}
        self.unused: list[CpuBuffer] = []
        self.freed: deque[CpuBuffer] = deque()
        self._slots = iter(range(1, addresses.SLOT_COUNT))

    def vacant(self) -> CpuBuffer:
        """Take a buffer that has no memory behind it. `unused` is refilled in batches."""
        if not self.unused:
            if len(self.freed) < _QUARANTINE + _BATCH:
                self.unused += (CpuBuffer(slot, self._table[slot]) for slot in islice(self._slots, _BATCH))
            if not self.unused:
                count = min(len(self.freed), max(1, len(self.freed) - _QUARANTINE))
                self.unused += (self.freed.popleft() for _ in range(count))
            if not self.unused:
                raise DeviceError(
                    f"the cpu device holds at most {addresses.SLOT_COUNT - 1} buffers. Free some."
                )
        return self.unused.pop()

    def add(self, data: Bytes, name: str | None = None, *, constant: bool = False) -> CpuBuffer:
        buffer = self.vacant()
        buffer.data, buffer.host, buffer.name = data, address_of(data), name
        buffer.start |= addresses.CONSTANT_FLAG * constant
        buffer.writable = len(data) * (data.flags.writeable and not constant)
        BOUNDS.pack_into(buffer.region, 0, buffer.start, len(data), buffer.writable, buffer.host)
        self.buffers[buffer.slot] = buffer
        return buffer

    def remove(self, buffer: CpuBuffer) -> None:
        if self.buffers.get(buffer.slot) is buffer:
            buffer.region.readable = buffer.region.writable = 0
            del self.buffers[buffer.slot]
            self.freed.append(CpuBuffer(buffer.slot, buffer.region))

    def find(self, address: int) -> CpuBuffer | None:
        """The buffer in whose slot an address lies, in bounds or not."""
        return self.buffers.get(addresses.slot_of(address))
