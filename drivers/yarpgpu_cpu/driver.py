"""The `Driver` itself. Every operation is done when it returns.

The methods that run for every frame call no other Python function where they can help it. A frame has just
pushed the interpreter out of the processor's caches, so each such call costs microseconds.
"""

from __future__ import annotations

import ctypes
import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from yarpgpu.driver import (
    CUDA,
    Argument,
    Bytes,
    Capabilities,
    Code,
    ConfigError,
    DeviceError,
    Dim3,
    FullDriver,
    KernelInfo,
    ProgramError,
    Span,
    Target,
    TextureLayout,
    physical_memory,
    usable_cores,
)
from yarpgpu_cpu import addresses, jit
from yarpgpu_cpu.binary import MAX_FACTOR, POINTER_ALIGNMENT, Variant, double_of
from yarpgpu_cpu.checking.checker import Checker, WatchedKernel, native_checker, sizes_of
from yarpgpu_cpu.checking.unset import UnsetBytes
from yarpgpu_cpu.module import CpuModule
from yarpgpu_cpu.runtime.grid import COUNTERS, MOST_BLOCKS, GridMeeting
from yarpgpu_cpu.runtime.layout import BOUNDS, JOB_HEAD, POINTER, MemoryRegion
from yarpgpu_cpu.runtime.linking import LoadedKernel
from yarpgpu_cpu.runtime.memory import NO_MEMORY, AddressSpace, CpuBuffer, aligned
from yarpgpu_cpu.runtime.pool import ThreadPool, restore_error
from yarpgpu_cpu.runtime.services import LaunchServices, Pointers
from yarpgpu_cpu.runtime.textures import HEADER, blank_texture

if TYPE_CHECKING:
    from yarpgpu.driver import Property

_MAX_THREADS = 1024
_MAX_SHARED_BYTES = 227 << 10
"""As on an H100, so that what launches there launches here."""
_REMEMBERED_LAUNCHES = 64
_ATOMIC_ALIGNMENT = 8
"""The processor's atomics need real alignment; all other accesses take any."""
_BUSY = "the cpu device is running a kernel. A signal handler should raise, to stop it."
_new = tuple.__new__
"""Makes a NamedTuple without calling its constructor, which is a Python function."""


@dataclass(eq=False)
class _CpuKernel:
    module: CpuModule
    info: KernelInfo
    offsets: list[int]
    """The offset of each parameter."""
    size: int
    """The bytes that the parameters take."""
    variants: dict[tuple[object, ...], tuple[LoadedKernel, WatchedKernel | None]] = field(
        default_factory=dict
    )
    """The compiled variants, by all fields of their `Variant` but the kernel's name."""


_Bounds: TypeAlias = tuple[int, int, int, int]
_Narrowed: TypeAlias = Sequence[tuple[MemoryRegion, _Bounds, _Bounds]]
"""Slots that a launch changes: their bounds while it runs, and afterwards."""
_Prepared: TypeAlias = tuple[LoadedKernel, bytearray, Pointers, _Narrowed, WatchedKernel | None, object]
"""What a launch works out from its kernel, block and arguments. The bytes are the parameters, and the last
is `sizes_of` them."""


class CpuDriver(FullDriver):
    """Compiles PTX to vector code for this processor, and runs it with every access checked.

    Overlapping or oddly aligned arrays, or several slices of one array, compile another variant of a kernel.
    """

    options = frozenset({"threads", "timeout", "optimize"})
    auto_priority = 0
    languages = (CUDA,)

    def open(self, config: Property) -> None:
        def setting(key: str, valid: bool, wanted: str) -> None:
            if key in config and not (valid and config.findGroup(key).size() == 2):
                raise ConfigError(f"({config.findGroup(key).toString()}): {key} must be {wanted}.")

        threads, timeout, optimize = (config.find(key) for key in ("threads", "timeout", "optimize"))
        setting(
            "threads", threads.isInt32() and 1 <= threads.asInt32() <= _MAX_THREADS, f"1 to {_MAX_THREADS}"
        )
        setting(
            "timeout",
            not (timeout.isString() or timeout.isBool()) and 0 < timeout.asFloat64() < math.inf,
            "a number of seconds above 0",
        )
        setting("optimize", optimize.toString() in ("true", "false", "0", "1"), "true or false")
        self._threads = threads.asInt32() if "threads" in config else usable_cores()
        self._fast = optimize.toString() not in ("false", "0")
        self._check = config.find("check").toString().lower()
        self._unset = UnsetBytes() if self._check == "all" else None
        self._checker: Checker | None = None

        triple, processor, _ = jit.host()
        self.capabilities = Capabilities(
            f"{processor}, {self._threads} thread{'s' * (self._threads > 1)}",
            Target(("ptx",), triple.partition("-")[0]),
            host_is_device=True,
            dlpack_device=(1, 0),
            max_shared_bytes=_MAX_SHARED_BYTES,
            memory_bytes=physical_memory(),
            checks_bounds=True,
            checks_races=bool(self._unset),
            graphs_copy_rows=True,
        )
        self._space = AddressSpace()
        self._launch = LaunchServices(self._space, timeout.asFloat64() if "timeout" in config else None)
        if self._unset:
            self._launch.heap.on_allocate, self._launch.heap.on_free = self._unset.discard, self._unset.drop
        self._pool: ThreadPool | None = None
        self._grid_pool: ThreadPool | None = None
        self._prepared: dict[object, _Prepared] = {}
        self._has_addressed = False
        """Whether an argument's bytes may hold a pointer."""
        self._frames: list[CpuBuffer] = []
        """The slots that `round_trip` puts host memory behind."""
        self._running = 0
        """The process in which a launch is under way. Signal handlers and finalizers run meanwhile."""
        self._narrowed: _Narrowed = ()

    def close(self) -> None:
        if self._running == os.getpid():
            raise DeviceError(_BUSY)
        for pool in filter(None, (self._pool, self._grid_pool)):
            pool.close()
        del (
            self._prepared,
            self._pool,
            self._grid_pool,
            self._launch,
            self._space,
            self._frames,
            self._narrowed,
            self._checker,
            self._unset,
        )

    def allocate(self, nbytes: int) -> CpuBuffer:
        return self._space.add(aligned(nbytes))

    def free(self, buffer: CpuBuffer) -> None:
        if self._narrowed:
            self._widen()
        if self._unset:
            self._unset.drop(buffer)
        if buffer.launches > 1 or buffer.addressed:
            self._prepared.clear()
        if self._space.buffers.pop(buffer.slot, None):
            buffer.region.readable = buffer.region.writable = buffer.launches = 0
            buffer.data, buffer.addressed = NO_MEMORY, None
            self._space.freed.append(buffer)

    def discard(self, span: Span) -> None:
        if self._unset:
            self._unset.discard(span)

    def address(self, span: Span) -> int:
        buffer, offset, nbytes = span
        buffer.addressed = buffer.addressed or {}
        if nbytes > buffer.addressed.get(offset, -1):
            buffer.addressed[offset], self._has_addressed = nbytes, True
            self._prepared.clear()
        return int(buffer.start + offset)

    def borrow(self, address: int, nbytes: int, *, writable: bool) -> CpuBuffer:
        data = np.asarray(memoryview((ctypes.c_uint8 * nbytes).from_address(address)))
        data.flags.writeable = writable
        return self._space.add(data)

    def lend(self, buffer: CpuBuffer) -> tuple[int, object]:
        if self._unset:
            self._unset.drop(buffer)  # The other library's writes go unseen.
        return buffer.host, buffer.data

    def allocate_host(self, nbytes: int) -> Bytes:
        return aligned(nbytes)

    def map_host(self, host: Bytes) -> Span | None:
        address, is_read_only = host.__array_interface__["data"]
        if address % _ATOMIC_ALIGNMENT:
            return None
        space, nbytes = self._space, len(host)
        buffer = space.unused.pop() if space.unused else space.vacant()
        buffer.data, buffer.host, buffer.writable = host, address, 0 if is_read_only else nbytes
        BOUNDS.pack_into(buffer.region, 0, buffer.start, nbytes, buffer.writable, address)
        space.buffers[buffer.slot] = buffer
        return _new(Span, (buffer, 0, nbytes))

    def upload(self, destination: Span, source: Bytes) -> None:
        _bytes(destination)[:] = source
        if self._unset:
            self._unset.fill(destination)

    def download(self, destination: Bytes, source: Span) -> None:
        destination[:] = _bytes(source)

    def copy(self, destination: Span, source: Span) -> None:
        _bytes(destination)[:] = _bytes(source)
        if self._unset:
            self._unset.copy(destination, source, (1, source.nbytes), 0, 0)

    def copy_rows(
        self,
        destination: Span,
        source: Span,
        rows: int,
        width: int,
        destination_pitch: int,
        source_pitch: int,
    ) -> None:
        target = np.ndarray((rows, width), np.uint8, _bytes(destination), 0, (destination_pitch, 1))
        target[:] = np.ndarray((rows, width), np.uint8, _bytes(source), 0, (source_pitch, 1))
        if self._unset:
            self._unset.copy(destination, source, (rows, width), destination_pitch, source_pitch)

    def clear(self, span: Span) -> None:
        span.buffer.data[span.offset : span.offset + span.nbytes].fill(0)
        if self._unset:
            self._unset.fill(span)

    def make_texture(self, layout: TextureLayout) -> tuple[CpuBuffer, int, int]:
        buffer = self._space.add(blank_texture(layout))
        handle = self.address(Span(buffer, 0, len(buffer.data)))
        return buffer, handle, handle

    def write_texture(self, texture: CpuBuffer, source: Span) -> None:
        self.copy(Span(texture, HEADER.size, source.nbytes), source)

    def read_texture(self, destination: Span, texture: CpuBuffer) -> None:
        self.copy(destination, Span(texture, HEADER.size, destination.nbytes))

    def free_texture(self, texture: CpuBuffer) -> None:
        self.free(texture)

    def load(self, code: Code) -> CpuModule:
        return CpuModule(code, self._space)

    def unload(self, module: CpuModule) -> None:
        self._widen()
        module.close()
        self._prepared.clear()

    def kernel(self, module: CpuModule, info: KernelInfo) -> _CpuKernel:
        if info.symbol not in module.manifest.parameters:
            raise ProgramError(f"{module.code.name} has no kernel {info.name}")
        *offsets, size = module.manifest.parameters[info.symbol]
        return _CpuKernel(module, info, offsets, size)

    def variable(self, module: CpuModule, symbol: str) -> Span:
        buffer = module.variable(symbol)
        return Span(buffer, 0, len(buffer.data))

    def launch(
        self, kernel: _CpuKernel, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Argument]
    ) -> None:
        pid, pool, launch = os.getpid(), self._pool, self._launch
        if self._running == pid:
            raise DeviceError(_BUSY)
        prepared = self._prepared.get((kernel, block, *arguments)) or self._prepare(kernel, block, arguments)
        loaded, parameters, launch.pointers, narrowed, watched, sizes = prepared
        launch.info, launch.code_name = kernel.info, kernel.module.code.name
        launch.loaded, launch.grid, launch.block = loaded, grid, block

        blocks, launch.meeting = grid[0] * grid[1] * grid[2], None
        if kernel.info.is_cooperative:
            pool = self._start_grid(kernel, loaded, blocks)
        elif pool is None or pool.pid != pid:
            pool = self._pool = ThreadPool(self._threads, self._space.table, launch)
        scratch, spills = loaded.binary.window_bytes + shared, loaded.binary.spill_bytes
        if scratch > pool.scratch_bytes or spills > pool.spill_bytes or (blocks > 1 and not pool.has_helpers):
            pool.reserve(scratch, spills, helpers=blocks > 1)
        job = pool.job
        JOB_HEAD.pack_into(job, 0, *loaded.job_head, shared, *grid, blocks)
        loaded.parameters[:] = parameters
        loaded.dynamic_shared.readable = loaded.dynamic_shared.writable = shared

        if self._narrowed:
            self._widen()
        launch.started, launch.interrupted = time.monotonic(), False
        try:
            self._running, self._narrowed = pid, narrowed
            for region, bounds, _ in narrowed:
                BOUNDS.pack_into(region, 0, *bounds)
            if watched and self._checker:
                self._checker.run(pool, watched, sizes, shared, parameters)
            else:
                pool.run()
            for region, _, bounds in narrowed:
                BOUNDS.pack_into(region, 0, *bounds)
            self._narrowed = ()
        finally:
            self._running = 0
            if job.stop:
                restore_error(*job.error)

    def _start_grid(self, kernel: _CpuKernel, loaded: LoadedKernel, blocks: int) -> ThreadPool:
        """Ready a cooperative launch, and return a pool with a thread for each block."""
        if blocks > MOST_BLOCKS:
            raise DeviceError(
                f"{kernel.info.name} synchronises its grid, so all {blocks:,} blocks must run at once, but "
                f"the cpu device holds {MOST_BLOCKS:,}; launch fewer, and let each loop over the work"
            )
        pool = self._grid_pool
        if pool is None or pool.pid != os.getpid() or not blocks <= pool.threads <= 4 * blocks:
            self._grid_pool = None
            if pool:
                pool.close()
            pool = ThreadPool(blocks, self._space.table, self._launch)
            try:
                pool.reserve(0, 0, helpers=True)
            except RuntimeError as error:
                pool.close()
                raise DeviceError(
                    f"{kernel.info.name} synchronises its grid, which takes a thread for each of its "
                    f"{blocks:,} blocks ({error}); launch fewer, or raise `ulimit -u`"
                ) from None
            self._grid_pool = pool
        for name in loaded.binary.variables:
            if any(counter in name for counter in COUNTERS):
                kernel.module.variable(name).data.fill(0)
        self._launch.meeting = GridMeeting(blocks)
        return pool

    def _widen(self) -> None:
        """Undo the narrowing of a launch that Ctrl-C or a fork has cut short."""
        if self._running != os.getpid():
            for region, _, bounds in self._narrowed:
                BOUNDS.pack_into(region, 0, *bounds)
            self._narrowed = ()

    def round_trip(
        self,
        kernel: _CpuKernel,
        grid: Dim3,
        block: Dim3,
        arguments: Sequence[Argument],
        frames: Sequence[tuple[Span, Bytes]],
        *,
        clear: bool,
    ) -> None:
        """In the host's own memory, unless the kernel may write to an input, or the output overlaps one."""
        if self._running and self._running == os.getpid():
            raise DeviceError(_BUSY)
        while len(self._frames) < len(frames):
            self._frames.append(self._space.add(NO_MEMORY))
        output = frames[-1][1]
        low = output.__array_interface__["data"][0]
        high = low + len(output)
        mapped: dict[Argument, Span] = {}
        try:
            for buffer, (span, host) in zip(self._frames, frames, strict=False):
                is_output, nbytes = len(mapped) == len(frames) - 1, len(host)
                buffer.host = low if is_output else host.__array_interface__["data"][0]
                buffer.data, buffer.writable = host, nbytes * is_output
                BOUNDS.pack_into(buffer.region, 0, buffer.start, nbytes, buffer.writable, buffer.host)
                mapped[span] = _new(Span, (buffer, 0, nbytes))
            given = list(map(mapped.get, arguments, arguments))
            in_place = self.capabilities.host_is_device and not low % _ATOMIC_ALIGNMENT
            for other in given:
                if isinstance(other, Span) and other.buffer is not buffer:
                    begin = other.buffer.host + other.offset
                    in_place &= begin >= high or begin + other.nbytes <= low
            if in_place := in_place and len(mapped) == len(frames):
                prepared = self._prepared.get((kernel, block, *given)) or self._prepare(kernel, block, given)
                for at in prepared[0].binary.written:
                    target = prepared[2][at].buffer
                    in_place &= target is buffer or target not in self._frames
            if in_place:
                if clear:
                    output.fill(0)
                self.launch(kernel, grid, block, 0, given)
            else:
                super().round_trip(kernel, grid, block, arguments, frames, clear=True)
        finally:
            for buffer in self._frames:
                buffer.region.readable = buffer.region.writable = 0
                buffer.data = NO_MEMORY

    def interrupt(self) -> bool:
        if self._running:
            self._launch.interrupted = True
        return True

    def prepare_launch(self, kernel: _CpuKernel, block: Dim3, arguments: Sequence[Argument]) -> bool:
        if (kernel, block, *arguments) not in self._prepared:
            self._prepare(kernel, block, arguments)
        return True

    def _prepare(self, kernel: _CpuKernel, block: Dim3, arguments: Sequence[Argument]) -> _Prepared:
        """Makes no further Python call if its variant is known, and no two pointers share a buffer."""
        parameters = bytearray(2 * kernel.size + -kernel.size % POINTER.size)
        pointers: Pointers = {}
        for at, given in zip(kernel.offsets, arguments, strict=True):
            if isinstance(given, Span):
                pointers[at] = given
                POINTER.pack_into(parameters, at, given.buffer.start + given.offset)
            else:
                parameters[at : at + len(given)] = given
                if self._has_addressed and len(given) >= POINTER.size:
                    pointers |= self._pointers_in(given, at)

        hulls: dict[CpuBuffer, tuple[int, int]] = {}
        extents, misalignment, confined, distinct = [], 0, False, True
        for buffer, begin, nbytes in pointers.values():
            # Spans of one buffer share its slot, so that pointers into it stay comparable.
            own = begin, begin + nbytes
            low, high = hulls.get(buffer, own)
            hulls[buffer] = min(low, begin), max(high, begin + nbytes)
            confined |= (low, high) != own or bool(buffer.addressed or buffer.name)
            distinct &= nbytes > 0 and not buffer.name
            extents.append((buffer.host + begin, nbytes))
            misalignment |= begin % POINTER_ALIGNMENT
        end = 0
        for begin, nbytes in sorted(extents):
            distinct, end = distinct and begin >= end, begin + nbytes

        narrowed, is_repeated = [], True
        for buffer, (begin, end) in hulls.items():
            buffer.launches += 1
            is_repeated &= buffer.launches > 1
            if buffer.addressed or buffer.name:
                hulls[buffer] = 0, len(buffer.data)  # Kernels may reach the rest by another way.
            elif (nbytes := end - begin) < len(buffer.data):
                bounds = buffer.start + begin, nbytes, min(nbytes, buffer.writable), buffer.host + begin
                whole = buffer.start, len(buffer.data), buffer.writable, buffer.host
                narrowed.append((buffer.region, bounds, whole))
        if confined:
            narrowed += self._doubles(kernel, pointers, hulls, parameters)
            is_repeated &= hulls.keys().isdisjoint(self._frames)  # The doubles hold their host addresses.

        facts = block, tuple(pointers), distinct, not misalignment, self._fast, confined
        if facts not in kernel.variants:
            kernel.variants[facts] = self._specialise(kernel, Variant(kernel.info.symbol, *facts))
        loaded, watched = kernel.variants[facts]
        if factors := loaded.binary.factors:
            numbers = ((key, int.from_bytes(parameters[key[0] : sum(key)], "little")) for key in factors)
            if small := tuple(pair for pair in numbers if 0 < pair[1] <= MAX_FACTOR):
                loaded = kernel.module.specialise(Variant(kernel.info.symbol, *facts, constants=small))
        prepared = loaded, parameters, pointers, narrowed, watched, watched and sizes_of(arguments)
        # Memory that is mapped for one launch would only push out the launches that do repeat.
        if is_repeated:
            if len(self._prepared) >= _REMEMBERED_LAUNCHES:
                self._prepared.clear()
            self._prepared[(kernel, block, *arguments)] = prepared
        return prepared

    def _specialise(self, kernel: _CpuKernel, variant: Variant) -> tuple[LoadedKernel, WatchedKernel | None]:
        """The code to run and, if it is to be checked for races, the code that calls the checker."""
        plain = None if self._unset else kernel.module.specialise(variant)
        if plain and (self._check == "off" or not plain.binary.needs_sample):
            return plain, None
        native_checker()
        watched = kernel.module.specialise(variant._replace(watch="sample" if plain else "all"))
        self._checker = self._checker or Checker(self._launch, self._unset)
        return plain or watched, WatchedKernel(watched)

    def _pointers_in(self, value: bytes, start: int) -> Pointers:
        """The words of a struct, or of a number, that `address` has given out."""
        found = {}
        for at in range(-start % POINTER.size, len(value) - POINTER.size + 1, POINTER.size):
            (word,) = POINTER.unpack_from(value, at)
            buffer = self._space.find(word)
            if buffer and buffer.addressed and (offset := word - buffer.start) in buffer.addressed:
                found[start + at] = Span(buffer, offset, buffer.addressed[offset])
        return found

    def _doubles(
        self,
        kernel: _CpuKernel,
        pointers: Pointers,
        hulls: dict[CpuBuffer, tuple[int, int]],
        parameters: bytearray,
    ) -> _Narrowed:
        """Give each pointer a double with the bounds of its own span. See `transform/confine.py`."""
        doubles, narrowed = self._launch.doubles, []
        while len(doubles) < len(pointers):
            doubles.append(self._space.add(NO_MEMORY))
        for (at, (buffer, offset, nbytes)), double in zip(pointers.items(), doubles, strict=False):
            start = buffer.start + (double.slot - buffer.slot << addresses.SLOT_SHIFT)
            POINTER.pack_into(parameters, double_of(at, kernel.size), start + offset)
            # An empty span can only mark a place in another, such as its end.
            begin, end = (offset, offset + nbytes) if nbytes else hulls[buffer]
            bounds = start + begin, end - begin, min(end - begin, buffer.writable), buffer.host + begin
            narrowed.append((double.region, bounds, (0, 0, 0, 0)))
        return narrowed

    def synchronize(self) -> None:
        """Nothing is ever outstanding."""


def _bytes(span: Span) -> Bytes:
    data: Bytes = span.buffer.data[span.offset : span.offset + span.nbytes]
    return data
