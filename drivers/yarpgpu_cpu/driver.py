"""The `Driver` itself. Every operation is done when it returns."""

from __future__ import annotations

import ctypes
import math
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from yarpgpu.driver import CUDA, Argument, Bytes, Capabilities, Code, Dim3, Driver, KernelInfo, Span, Target
from yarpgpu.errors import ConfigError, DeviceError, ProgramError
from yarpgpu_cpu import jit
from yarpgpu_cpu.binary import POINTER_ALIGNMENT, Variant
from yarpgpu_cpu.module import Loaded, Module
from yarpgpu_cpu.runtime.memory import AddressSpace, Buffer, address_of, aligned, physical_memory
from yarpgpu_cpu.runtime.pool import Pool, usable_cores
from yarpgpu_cpu.runtime.services import Heap, Launch

if TYPE_CHECKING:
    from yarpgpu.config import Property

_MAX_THREADS = 1024
_MAX_SHARED_BYTES = 227 << 10
"""As on an H100, so that what launches there launches here."""
_REMEMBERED_LAUNCHES = 64


@dataclass(eq=False)
class _Kernel:
    module: Module
    info: KernelInfo
    layout: list[int]
    """Its parameters' offsets, and then their end."""


class _Prepared(NamedTuple):
    """What a launch works out from its kernel, block and arguments."""

    loaded: Loaded
    parameters: bytearray
    narrowed: list[tuple[Buffer, int, int]]
    """The buffers of which the arguments cover only a range."""


class CpuDriver(Driver):
    """Compiles PTX to vector code for this processor, and runs it with every access checked."""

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
        self._timeout = timeout.asFloat64() if "timeout" in config else None
        self._fast = optimize.toString() not in ("false", "0")

        triple, processor, _ = jit.host()
        self.capabilities = Capabilities(
            f"{processor}, {self._threads} thread{'s' * (self._threads > 1)}",
            Target(("ptx",), triple.partition("-")[0]),
            host_is_device=True,
            dlpack_device=(1, 0),
            max_shared_bytes=_MAX_SHARED_BYTES,
            memory_bytes=physical_memory(),
        )
        self._space = AddressSpace()
        self._heap = Heap(self._space)
        self._addressed: set[Buffer] = set()
        """Buffers that kernels may also reach through a pointer in a struct."""
        self._pool: Pool | None = None
        self._prepared: dict[object, _Prepared] = {}
        self._running: tuple[int, Launch] | None = None
        """The launch that is under way, and in which process."""
        self._narrowed: Sequence[tuple[Buffer, int, int]] = ()

    def close(self) -> None:
        self._refuse_during_launch()
        if self._pool:
            self._pool.close()
        del self._prepared, self._pool, self._heap, self._space, self._addressed, self._narrowed

    def _refuse_during_launch(self) -> None:
        """Signal handlers and finalizers run during a launch, on the launching thread."""
        if self._running and self._running[0] == os.getpid():
            raise DeviceError(
                "the cpu device is running a kernel. A signal handler should raise, to stop it."
            )

    def allocate(self, nbytes: int) -> Buffer:
        return self._space.add(aligned(nbytes))

    def free(self, buffer: Buffer) -> None:
        self._addressed.discard(buffer)
        self._widen()
        self._space.remove(buffer)
        self._prepared.clear()

    def address(self, span: Span) -> int:
        self._addressed.add(span.buffer)
        self._prepared.clear()
        return int(span.buffer.start + span.offset)

    def borrow(self, address: int, nbytes: int, *, writable: bool) -> Buffer:
        data = np.asarray(memoryview((ctypes.c_uint8 * nbytes).from_address(address)))
        data.flags.writeable = writable
        return self._space.add(data)

    def lend(self, buffer: Buffer) -> tuple[int, object]:
        return buffer.host, buffer.data

    def allocate_host(self, nbytes: int) -> Bytes:
        return aligned(nbytes)

    def map_host(self, host: Bytes) -> Span | None:
        # The processor's atomics need real alignment; all other accesses take any.
        return None if address_of(host) % 8 else Span(self._space.add(host), 0, len(host))

    def upload(self, destination: Span, source: Bytes) -> None:
        _bytes(destination)[:] = source

    def download(self, destination: Bytes, source: Span) -> None:
        destination[:] = _bytes(source)

    def copy(self, destination: Span, source: Span) -> None:
        _bytes(destination)[:] = _bytes(source)

    def clear(self, span: Span) -> None:
        _bytes(span).fill(0)

    def load(self, code: Code) -> Module:
        return Module(code, self._space)

    def unload(self, module: Module) -> None:
        self._widen()
        module.close()
        self._prepared.clear()

    def kernel(self, module: Module, info: KernelInfo) -> _Kernel:
        if info.symbol not in module.manifest.parameters:
            raise ProgramError(f"{module.code.name} has no kernel {info.name}")
        return _Kernel(module, info, module.manifest.parameters[info.symbol])

    def variable(self, module: Module, symbol: str) -> Span:
        buffer = module.variable(symbol)
        return Span(buffer, 0, len(buffer.data))

    def launch(
        self, kernel: _Kernel, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Argument]
    ) -> None:
        self._refuse_during_launch()
        prepared = self._prepared.get((kernel, block, *arguments))
        loaded, parameters, narrowed = prepared or self._remember(kernel, block, arguments)

        pid = os.getpid()
        if self._pool is None or self._pool.pid != pid:
            self._pool = Pool(self._threads, self._space.table)
        loaded.describe(self._pool.job, grid, shared, parameters)
        service = Launch(
            kernel.info,
            kernel.module.code.name,
            loaded,
            grid,
            block,
            arguments,
            self._space,
            self._heap,
            self._timeout,
            time.monotonic(),
        )
        self._widen()
        self._narrowed = narrowed
        try:
            self._running = pid, service
            for buffer, begin, end in narrowed:
                buffer.expose(begin, end)
            self._pool.run(
                math.prod(grid), loaded.binary.window_bytes + shared, loaded.binary.spill_bytes, service
            )
        finally:
            self._running = None

    def interrupt(self) -> bool:
        if running := self._running:
            running[1].interrupted = True
        return True

    def prepare_launch(self, kernel: _Kernel, block: Dim3, arguments: Sequence[Argument]) -> bool:
        if (kernel, block, *arguments) not in self._prepared:
            self._remember(kernel, block, arguments)
        return True

    def _widen(self) -> None:
        """Undo the last launch's narrowing. Not at its end, which Ctrl-C or a fork may cut short."""
        for buffer, _, _ in self._narrowed:
            buffer.expose(0, len(buffer.data))
        self._narrowed = ()

    def _remember(self, kernel: _Kernel, block: Dim3, arguments: Sequence[Argument]) -> _Prepared:
        if len(self._prepared) >= _REMEMBERED_LAUNCHES:
            self._prepared.clear()
        prepared = self._prepared[(kernel, block, *arguments)] = self._prepare(kernel, block, arguments)
        return prepared

    def _prepare(self, kernel: _Kernel, block: Dim3, arguments: Sequence[Argument]) -> _Prepared:
        *offsets, size = kernel.layout
        parameters = bytearray(size)
        pointers: list[int] = []
        hulls: dict[Buffer, tuple[int, int]] = {}
        misalignment = 0
        for at, given in zip(offsets, arguments, strict=True):
            if isinstance(given, Span):
                # Spans of one buffer share their bounds, so that pointers into it stay comparable.
                buffer, begin, nbytes = given
                low, high = hulls.get(buffer) or (begin, begin + nbytes)
                hulls[buffer] = min(low, begin), max(high, begin + nbytes)
                pointers.append(at)
                misalignment |= begin % POINTER_ALIGNMENT
                given = (buffer.start + begin).to_bytes(8, "little")
            parameters[at : at + len(given)] = given
        distinct = len(hulls) == len(pointers) and _apart(hulls) and self._addressed.isdisjoint(hulls)
        variant = Variant(kernel.info.symbol, block, tuple(pointers), distinct, not misalignment, self._fast)
        narrowed = [
            (buffer, begin, end)
            for buffer, (begin, end) in hulls.items()
            if end - begin < len(buffer.data) and buffer not in self._addressed
        ]
        return _Prepared(kernel.module.specialise(variant), parameters, narrowed)

    def synchronize(self) -> None:
        """Nothing is ever outstanding."""


def _bytes(span: Span) -> Bytes:
    data: Bytes = span.buffer.data[span.offset : span.offset + span.nbytes]
    return data


def _apart(buffers: Iterable[Buffer]) -> bool:
    """No two overlap, as mapped host arrays may, and kernels know none by another way."""
    end = 0
    for buffer in sorted(buffers, key=attrgetter("host")):
        if buffer.host < end or buffer.name:
            return False
        end = buffer.host + len(buffer.data)
    return True
