"""A driver moves bytes and launches kernels. Checking, pooling and image handling belong to the core."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from yarpgpu.program.model import Code, Dim3, KernelInfo, Target

if TYPE_CHECKING:
    from yarpgpu.config import Property

CONTRACT_VERSION = 1

Bytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]
"""Host memory: a flat, contiguous array of bytes."""


class Span(NamedTuple):
    """A range of bytes in a buffer. `buffer` is the driver's own handle, which the core never looks into."""

    buffer: Any
    offset: int
    nbytes: int


Argument: TypeAlias = Span | bytes
"""A kernel argument: memory for a pointer, or the bytes of a value (a null pointer is eight zeros)."""


@dataclass(frozen=True)
class Capabilities:
    """What an open driver can do. The core decides by these, never by a driver's name."""

    description: str
    """The hardware, in words, for `yarpgpu devices`."""
    target: Target
    host_is_device: bool = False
    """Kernels reach host memory as fast as any other, so `map_host` always beats a copy."""
    max_block_threads: int = 1024
    max_block: Dim3 = (1024, 1024, 64)
    max_grid: Dim3 = (2**31 - 1, 65535, 65535)
    max_shared_bytes: int = 48 * 1024
    """Static and dynamic shared memory together, for one block."""


class DeviceDriver(ABC):
    """Anything that `PolyDriver` can open, as in YARP. `view` hands out the interfaces that it inherits."""

    options: ClassVar[frozenset[str] | None] = None
    """The config keys that `open` reads, or None where they are not declared.

    `open` gets these under the spelling given here, whatever their case in the user's config.
    """

    @abstractmethod
    def open(self, config: Property) -> bool | None:
        """Take hold of the device. To fail, raise an error that says why, or return False."""

    @abstractmethod
    def close(self) -> bool | None:
        """Give back everything. Called once, and only after `open` succeeded."""


class Driver(DeviceDriver):
    """A device that runs kernels. `PolyDriver` wraps it in an `IGPUDevice`.

    The core calls one method at a time, from any thread, with arguments that it has checked. Operations
    take effect in the order of the calls; each may return before it has run, unless it says otherwise.
    Failures are `DeviceError`, `ProgramError` or `KernelFault`.
    """

    contract: ClassVar[int] = CONTRACT_VERSION
    """The version of this contract that the driver was written for."""

    auto_priority: ClassVar[int | None] = None
    """`(device auto)` tries drivers from the highest priority down, and never one with None."""

    capabilities: Capabilities
    """Set by `open`."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """Return a buffer of `nbytes` > 0 with unspecified contents, aligned to 256 bytes."""

    @abstractmethod
    def free(self, buffer: Any) -> None:
        """Release a buffer from `allocate` or `map_host`, once earlier operations are done with it."""

    def allocate_host(self, nbytes: int) -> Bytes:
        """Return host memory that this device copies fastest: page-locked, where that matters.

        It lives as long as the array or any view of it does, even past `close`.
        """
        return np.empty(nbytes, np.uint8)

    def map_host(self, host: Bytes) -> Span | None:
        """Let kernels use `host` in place, or return None where they cannot.

        The core passes the span's buffer to `free`, and synchronizes before it touches `host` again.
        """
        return None

    @abstractmethod
    def upload(self, destination: Span, source: Bytes) -> None:
        """Copy to the device. The core leaves `source` alive and unchanged until the next blocking call."""

    @abstractmethod
    def download(self, destination: Bytes, source: Span) -> None:
        """Copy from the device. Blocks until this and all earlier operations are done."""

    @abstractmethod
    def copy(self, destination: Span, source: Span) -> None:
        """Copy between spans of one size that do not overlap."""

    @abstractmethod
    def clear(self, span: Span) -> None:
        """Fill with zeros."""

    @abstractmethod
    def load(self, code: Code) -> Any:
        """Return a module for code in one of the target's languages. It lives until `unload` or `close`."""

    @abstractmethod
    def unload(self, module: Any) -> None:
        """Release a module, with its kernels and variables."""

    @abstractmethod
    def kernel(self, module: Any, info: KernelInfo) -> Any:
        """Return the handle by which `launch` runs one of the module's kernels."""

    @abstractmethod
    def variable(self, module: Any, symbol: str) -> Span:
        """Return the memory of a module variable."""

    @abstractmethod
    def launch(
        self, kernel: Any, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Argument]
    ) -> None:
        """Run a kernel on a grid that is not empty, with `shared` bytes of dynamic shared memory."""

    @abstractmethod
    def synchronize(self) -> None:
        """Block until all earlier operations are done, and raise the fault of any that failed."""
