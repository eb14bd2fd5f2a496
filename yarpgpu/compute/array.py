"""Arrays in a device's memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from yarpgpu.compute.hostmemory import Array, native, overlaps_itself
from yarpgpu.compute.messages import describe
from yarpgpu.compute.pool import Block, Pool
from yarpgpu.compute.session import Session
from yarpgpu.compute.transfers import Transfers
from yarpgpu.compute.values import convert_array
from yarpgpu.driver import Span
from yarpgpu.errors import ArgumentError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


class _Lease:
    """Shared by an array and its slices. The memory goes back to the pool with the last of them."""

    __slots__ = ("_block", "_pool")

    def __init__(self, pool: Pool[Any], block: Block) -> None:
        self._pool = pool
        self._block = block

    def __del__(self) -> None:
        self._pool.give_back(self._block)


class DeviceArray:
    """A C-contiguous array on a device, from its `array`, `empty` or `zeros`, or from `execute`.

    Its memory lasts until the array and its slices are dropped, or the device is closed.
    """

    __slots__ = ("__weakref__", "_dtype", "_lease", "_session", "_shape", "_span")

    def __init__(
        self, session: Session, lease: _Lease, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._session = session
        self._lease = lease
        self._span = span
        self._shape = shape
        self._dtype = dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self._span.nbytes

    def numpy(self, out: Array | None = None) -> Array:
        """Copy to `out`, which may have any strides, or to a new array. Blocks."""
        if out is not None:
            self._check_twin(out, np.ndarray, "numpy(out=)")
            check_writable(out, "numpy(out=)")
        session = self._session
        with session.lock:
            session.check_open()
            if out is None:
                out = session.result_array(self._shape, self._dtype)
            with Transfers(session) as transfers:
                transfers.download(np.asarray(out), self._span)
        return out

    def write(self, values: ArrayLike | DeviceArray) -> None:
        """Copy in an array of this shape and dtype, or a list that fits. The source is free on return."""
        if not isinstance(values, np.ndarray | DeviceArray):
            values = convert_array(values, self._dtype, "write")
        self._check_twin(values, np.ndarray | DeviceArray, "write")
        session = self._session
        with session.lock:
            session.check_open()
            with Transfers(session) as transfers:
                if isinstance(values, np.ndarray):
                    transfers.upload(self._span, np.asarray(values))
                else:
                    source = span_on(session, values, "write")
                    if spans_overlap(source, self._span):
                        source = duplicate(session, transfers, source)
                    if source.nbytes:
                        session.driver.copy(self._span, source)

    def __getitem__(self, index: SupportsIndex | slice) -> DeviceArray:
        """A view of one item, or of a range of items, along the first axis."""
        try:
            rows = range(self._shape[0])[index]
        except IndexError:
            raise IndexError(f"index {index!r} is out of range for {describe(self)}") from None
        except (TypeError, ValueError):
            rows = None
        if isinstance(rows, int):
            first, shape = rows, self._shape[1:]
        elif rows is not None and rows.step == 1:
            first, shape = rows.start, (len(rows), *self._shape[1:])
        else:
            raise ArgumentError(
                f"a device array takes an integer or a slice without a step, on its first axis, "
                f"not {index!r}; index its numpy() instead"
            )
        itemsize = self._dtype.itemsize
        offset = self._span.offset + first * math.prod(self._shape[1:]) * itemsize
        span = Span(self._span.buffer, offset, math.prod(shape) * itemsize)
        return DeviceArray(self._session, self._lease, span, shape, self._dtype)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("an array with no axes has no length")
        return self._shape[0]

    def __iter__(self) -> Iterator[DeviceArray]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a device array reaches NumPy only as a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<DeviceArray {self._dtype} {self._shape} on {self._session.name}>"

    def _check_twin(self, other: Any, kinds: Any, place: str) -> None:
        if not isinstance(other, kinds) or other.shape != self._shape or native(other.dtype) != self._dtype:
            raise ArgumentError(f"{place}: got {describe(other)}; pass {describe(self)}, like the device's")


def allocate(session: Session, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    """An array with unspecified contents. Needs the session's lock."""
    nbytes = math.prod(shape) * dtype.itemsize
    block, buffer = session.buffers.take(nbytes)
    return DeviceArray(session, _Lease(session.buffers, block), Span(buffer, 0, nbytes), shape, dtype)


def span_on(session: Session, array: DeviceArray, place: str) -> Span:
    """The array's memory, which must be this device's."""
    if array._session is not session:
        owner = f"{'a closed' if array._session.closed else 'another'} {array._session.name} device"
        raise ArgumentError(f"{place}: the array belongs to {owner}; make one with this device's `array`")
    return array._span


def duplicate(session: Session, transfers: Transfers, span: Span) -> Span:
    """A copy of device memory that lasts for one call."""
    copy = transfers.scratch(span.nbytes)
    session.driver.copy(copy, span)
    return copy


def spans_overlap(first: Span, second: Span) -> bool:
    return first.buffer is second.buffer and max(first.offset, second.offset) < min(
        first.offset + first.nbytes, second.offset + second.nbytes
    )


def check_writable(array: Array, place: str) -> None:
    """Refuse an array that cannot take a result."""
    if overlaps_itself(array):
        raise ArgumentError(
            f"{place}: elements of the array share memory (strides {array.strides}), so it cannot take "
            "results; pass a copy"
        )
    if not array.flags.writeable:
        raise ArgumentError(f"{place}: the array is read-only, so it cannot take results; pass a copy")


def parse_shape(shape: Any, place: str) -> tuple[int, ...]:
    try:
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        lengths = (-1,)
    if any(length < 0 for length in lengths):
        raise ArgumentError(f"{place}: {shape!r} is not a shape; pass whole numbers that are not negative")
    if math.prod(lengths) >= 1 << 56:
        raise ArgumentError(f"{place}: no device holds an array of shape {lengths}; pass a smaller one")
    return lengths


def parse_dtype(dtype: Any, place: str) -> np.dtype[Any]:
    try:
        parsed: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError):
        raise ArgumentError(f"{place}: {dtype!r} is not a NumPy dtype; pass one such as np.float32") from None
    if parsed.hasobject or parsed.kind not in "biufcV" or parsed.subdtype or not parsed.itemsize:
        raise ArgumentError(f"{place}: a device cannot hold {parsed}; use numbers, or records of numbers")
    return native(parsed)
