"""Arrays in a device's memory."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from yarpgpu.base.hostmemory import Array, address_of, native
from yarpgpu.base.messages import describe
from yarpgpu.compute.memory.futures import Event, Future, start_read
from yarpgpu.compute.memory.lease import Lease, Loan
from yarpgpu.compute.memory.overlap import Upload, check_point, finished_upload, start_upload
from yarpgpu.compute.memory.storage import Storage
from yarpgpu.compute.memory.strides import Ints, indexed, padded_strides, reach, reshaped
from yarpgpu.compute.memory.transfers import Transfers
from yarpgpu.compute.memory.values import check_writable, convert_array, parse_dtype, parse_shape
from yarpgpu.compute.session.session import Session
from yarpgpu.contract import Span
from yarpgpu.errors import ArgumentError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from yarpgpu.compute.memory.dlpack import View

Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


class DeviceArray:
    """An array on a device, from its `array`, `asarray`, `empty` or `zeros`, or from `execute`.

    It is contiguous, or a view with gaps between its rows. Its memory lasts until the array and its views are
    dropped, or the device is closed.
    """

    __slots__ = ("__weakref__", "_storage")

    def __init__(
        self, session: Session, lease: Lease | Loan, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._storage = storage = Storage()
        storage.session, storage.lease, storage.span = session, lease, span
        storage.shape, storage.dtype, storage.padded = shape, dtype, None
        storage.extent = extent = span[1:]
        storage.address = lease.address + extent[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._storage.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._storage.dtype

    @property
    def ndim(self) -> int:
        return len(self._storage.shape)

    @property
    def size(self) -> int:
        return math.prod(self._storage.shape)

    @property
    def nbytes(self) -> int:
        return self._storage.nbytes

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one item to the next, along each axis."""
        return self._storage.strides

    @property
    def lost(self) -> bool:
        """Whether the array's memory was lost when the device restarted after a fault."""
        own = self._storage
        with own.session.lock:
            return not own.session.closed and own.session.driver.is_lost(own.span.buffer)

    def numpy(self, out: Array | None = None) -> Array:
        """Copy to `out`, which may have any strides, or to a new array. Blocks."""
        self._check_out(out, "numpy(out=)")
        own, session = self._storage, self._storage.session
        with session.lock:
            session.check_live("numpy()")
            if out is None:
                out = session.results.array(own.shape, own.dtype)
            session.backlog.flush()  # An earlier `numpy_async` may write to `out` too.
            session.downloads.flush()
            with Transfers(session) as transfers:
                span = own.packed_copy(transfers) if own.padded else own.use(transfers)
                transfers.download(np.asarray(out), span)
        return out

    def numpy_async(self, out: Array | None = None, *, overlap: bool = False) -> Future:
        """Start to copy what the array holds after all calls so far, and return at once.

        Leave `out` alone until the future is done. You may drop the array at once. With `overlap`, later
        calls run beside the copy, and must not change the array. A contiguous slice of a `host_array` is
        written directly. Any other `out` is staged, and the call blocks while 256 MiB of staged copies are
        under way. A device's first future may wait for earlier work.
        """
        self._check_out(out, "numpy_async(out=)")
        own, session = self._storage, self._storage.session
        with session.lock:
            session.check_live("numpy_async()")
            if own.padded:
                return self.copy().numpy_async(out, overlap=overlap)
            if out is None:
                out = session.results.array(own.shape, own.dtype)
            if own.lease.sharing is None:
                return start_read(session, own.span, out, own.lease.lease() if overlap else None)
            with Transfers(session) as transfers:
                return start_read(session, own.use(transfers), out)

    def write(self, values: ArrayLike | DeviceArray) -> None:
        """Copy in an array of this shape and dtype, or a list that fits. `values` may change afterwards."""
        check_changeable(self, "write")
        own, session = self._storage, self._storage.session
        with session.lock:
            session.check_open()
            values = as_source(session, values, "write")
            if not isinstance(values, np.ndarray | DeviceArray):
                values = convert_array(values, own.dtype, "write")
            self._check_twin(values, np.ndarray | DeviceArray, "write")
            with Transfers(session) as transfers:
                if isinstance(values, DeviceArray):
                    check_device(session, values, "write")
                    source = values._storage
                    if own.may_overlap(source):
                        own.fill(transfers, source.packed_copy(transfers))
                    else:
                        own.fill(transfers, source.use(transfers), source.padded)
                elif own.padded:
                    transfers.upload(packed := transfers.scratch(own.nbytes), np.asarray(values))
                    own.fill(transfers, packed)
                else:
                    transfers.upload(own.use(transfers), np.asarray(values))

    def write_async(self, values: Array, *, after: Event | Future | None = None) -> Upload:
        """As `write` from a NumPy array, but the copy may go on after the return. Later calls wait for it.

        `after` is an event or a `numpy_async` future. The copy runs beside the calls made since then, so
        those must not use this array. If `after` is None or older than the array, the copy runs beside
        downloads only. A page-locked source must stay unchanged until the upload is done.
        """
        self._check_twin(values, np.ndarray, "write_async")
        own, session = self._storage, self._storage.session
        with session.lock:
            session.check_live("write_async()")
            check_point(session, after)
            if own.padded:
                check_changeable(self, "write_async")
                packed = allocate(session, own.shape, own.dtype)
                started = packed.write_async(values)
                self.write(packed)
                return started
            if own.lease.sharing is None and (
                upload := start_upload(session, own.span, own.lease.lease(), np.asarray(values), after)
            ):
                return upload
            self.write(values)
            return finished_upload(session, values)

    def revocable(self) -> DeviceArray:
        """A view of the whole array, for someone who may use it only until `revoke`."""
        own = self._storage
        own.session.lends = True
        return _view(own.session, Loan(own.lease), own.span, own.shape, own.dtype, own.padded)

    def revoke(self, reason: str = "this array was revoked; use the one that it was a view of") -> None:
        """Make later use of a view from `revocable`, or of its slices, an ArgumentError with this text."""
        loan = self._storage.lease
        if type(loan) is not Loan:
            raise ArgumentError(f"revoke: {self!r} is not from revocable(); drop it instead")
        loan.refusal, loan.lender = reason, None

    def clear(self) -> None:
        """Fill with zeros. May return at once."""
        own, session = self._storage, self._storage.session
        with session.lock:
            if session.state.direct and own.lease.sharing is None and own.span.nbytes:
                session.driver.clear(own.span)
                return
            session.check_open()
            check_changeable(self, "clear")
            if own.span.nbytes:
                with Transfers(session) as transfers:
                    transfers.driver.clear(own.use(transfers))

    def copy(self) -> DeviceArray:
        """A contiguous copy on the device. May return at once."""
        own = self._storage
        with own.session.lock:
            own.session.check_open()
            array = allocate(own.session, own.shape, own.dtype)
            array.write(self)
        return array

    def reshape(self, *shape: Shape) -> DeviceArray:
        """A view in another shape, in which one length may be -1. Raises ArgumentError if it needs a copy."""
        own = self._storage
        lengths = parse_shape(shape[0] if len(shape) == 1 else shape, "reshape", self.size)
        try:
            strides = own.padded and reshaped(own.shape, own.padded, own.dtype.itemsize, lengths)
            return _view(own.session, own.lease, own.span, lengths, own.dtype, strides)
        except ValueError as error:
            raise ArgumentError(
                f"reshape: {describe(self)} has no view of shape {lengths}, since {error}; reshape its copy()"
            ) from None

    def ravel(self) -> DeviceArray:
        """The elements along one axis. As in NumPy, it is a view of a contiguous array, or else a copy."""
        return (self.copy() if self._storage.padded else self).reshape(-1)

    def view(self, dtype: DTypeLike) -> DeviceArray:
        """The same bytes as another dtype. If its size differs, the last axis changes its length."""
        own, new = self._storage, parse_dtype(dtype, "view")
        *outer, last = own.shape or (1,)
        length, rest = divmod(last * own.dtype.itemsize, new.itemsize)
        try:
            if rest or not (own.shape or length == 1):
                raise ValueError(f"its last axis does not divide into elements of {new.itemsize} bytes")
            if own.span.offset % new.alignment:
                raise ValueError(f"it does not start at a multiple of {new.alignment} bytes")
            strides = own.padded and (*own.padded[:-1], new.itemsize)
            return _view(own.session, own.lease, own.span, own.shape and (*outer, length), new, strides)
        except ValueError as error:
            raise ArgumentError(f"view: {describe(self)} cannot be seen as {new}, since {error}") from None

    def __getitem__(self, index: Any) -> DeviceArray:
        """A view, as in NumPy, by integers, slices, None and `...`. A row's pixels must stay side by side."""
        own = self._storage
        buffer, start, nbytes = own.span
        if type(index) is int and not own.padded and own.shape and 0 <= index < own.shape[0]:
            nbytes //= own.shape[0]  # Loops take a row for each step, so this case is quick.
            span = Span(buffer, start + index * nbytes, nbytes)
            return DeviceArray(own.session, own.lease, span, own.shape[1:], own.dtype)
        offset, shape, strides = indexed(own.shape, own.strides, index)
        span = Span(buffer, start + min(offset, nbytes), reach(shape, strides, own.dtype.itemsize))
        try:
            return _view(own.session, own.lease, span, shape, own.dtype, strides)
        except ValueError as error:
            raise ArgumentError(
                f"index {index!r} of {describe(self)} gives no view on a device, since {error}; "
                "take whole pixels from a range of columns, or index its numpy() instead"
            ) from None

    def __setitem__(self, index: Any, values: ArrayLike | DeviceArray) -> None:
        """As `write` to a view. Values from the host are converted if they fit, and broadcast."""
        target = self[index]
        values = as_source(self._storage.session, values, "assignment")
        if not isinstance(values, DeviceArray):
            values = convert_array(values, self.dtype, "assignment")
            with contextlib.suppress(ValueError):  # `write` names both shapes.
                values = np.broadcast_to(values, target.shape)
        target.write(values)

    def __len__(self) -> int:
        if not self._storage.shape:
            raise TypeError("an array with no axes has no length")
        return self._storage.shape[0]

    def __iter__(self) -> Iterator[DeviceArray]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """Read-only unless a copy was asked for, since a write to it would never reach the device."""
        if copy is False:
            raise ValueError("a device array reaches NumPy only as a copy")
        values = np.asarray(self.numpy(), dtype)
        values.flags.writeable = bool(copy)
        return values

    def __dlpack_device__(self) -> tuple[int, int]:
        from yarpgpu.compute.memory.exchange import device_of

        return device_of(self._storage.session)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """For `torch.from_dlpack` and its like. The consumer keeps the memory, even past `close`.

        Before the device reuses the memory, it waits for every stream of the GPU. That blocks the host under
        a driver older than CUDA 12.5, and CUDA forbids it while another library captures a graph. bfloat16 is
        the only record type that can be exported.
        """
        from yarpgpu.compute.memory import dlpack, peers

        own = self._storage
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            if dl_device[0] != dlpack.CPU or copy is False:
                raise BufferError(f"{self!r} is on DLPack device {device}, not {dl_device}; use numpy()")
            host = self.numpy()
            view = dlpack.View(address_of(host), own.shape, own.dtype, None, False, host)
            return dlpack.write(view, (dlpack.CPU, 0), max_version, copied=True)
        array = self
        if copy:
            with own.session.lock:
                own.session.check_live("sharing an array")
                array = self.copy()
        return dlpack.write(
            array._lend(stream or peers.LEGACY_STREAM), device, max_version, copied=bool(copy)
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        from yarpgpu.compute.memory import dlpack

        device = self._storage.session.capabilities.dlpack_device
        if device is None or device[0] != dlpack.CUDA:
            raise AttributeError(f"{self!r} is not in a GPU's memory, so it has no __cuda_array_interface__")
        view = self._lend(None)
        interface = dlpack.array_interface(view if self.nbytes else view._replace(address=0))
        return {**interface, "stream": self._storage.session.driver.stream_handle()}

    def __repr__(self) -> str:
        own = self._storage
        return f"<DeviceArray {own.dtype} {own.shape} on {own.session.name}>"

    def _lend(self, stream: int | None) -> View:
        from yarpgpu.compute.memory import dlpack, exchange

        own = self._storage
        with own.session.lock:
            own.session.check_live("sharing an array")
            sharing = exchange.lend(own.session, own.lease.lease(), stream)
            if isinstance(own.lease, Loan):
                own.lease.export(sharing)
        address = sharing.address + own.span.offset
        return dlpack.View(address, own.shape, own.dtype, own.padded, sharing.read_only, self)

    def _check_out(self, out: Array | None, place: str) -> None:
        if out is not None:
            self._check_twin(out, np.ndarray, place)
            check_writable(out, place)

    def _check_twin(self, other: Any, kinds: Any, place: str) -> None:
        own = self._storage
        if not isinstance(other, kinds) or other.shape != own.shape or native(other.dtype) != own.dtype:
            raise ArgumentError(f"{place}: got {describe(other)}; pass {describe(self)}, like the device's")


class PaddedArray(DeviceArray):
    """A view with gaps. Quick paths test for `DeviceArray` itself, and so decline this type at no cost."""

    __slots__ = ()

    def clear(self) -> None:
        own, session = self._storage, self._storage.session
        with session.lock:
            session.check_open()
            check_changeable(self, "clear")
            with Transfers(session) as transfers:
                transfers.driver.clear(zeros := transfers.scratch(own.nbytes))
                own.fill(transfers, zeros)


storage_of: Callable[[DeviceArray], Storage] = operator.attrgetter("_storage")
"""An `attrgetter` costs no Python call, and every launch uses this."""


def allocate(session: Session, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    """An array with unspecified contents. Needs the session's lock."""
    nbytes = math.prod(shape) * dtype.itemsize
    lease = Lease.from_pool(session, nbytes)
    span = tuple.__new__(Span, (lease.buffer, 0, nbytes))  # `Span(...)` runs Python code.
    if session.capabilities.checks_races:
        session.driver.discard(span)
    return DeviceArray(session, lease, span, shape, dtype)


def backing(array: DeviceArray) -> DeviceArray:
    """A flat view from the first element to the last, gaps included, for a kernel that takes a pitch."""
    own = array._storage
    return DeviceArray(own.session, own.lease, own.span, (own.span.nbytes // own.dtype.itemsize,), own.dtype)


def _view(
    session: Session, lease: Lease | Loan, span: Span, shape: Ints, dtype: np.dtype[Any], strides: Ints | None
) -> DeviceArray:
    """A ValueError says why a device cannot take the strides."""
    padded = strides and padded_strides(shape, strides, dtype.itemsize)
    array = (PaddedArray if padded else DeviceArray)(session, lease, span, shape, dtype)
    array._storage.padded = padded or None
    return array


def is_foreign(value: object) -> bool:
    """Whether this is an array of a library other than NumPy."""
    if isinstance(value, np.ndarray | DeviceArray):
        return False
    # Ask the type first, since reading the attribute may be slow, or fail.
    name = "__cuda_array_interface__"
    return hasattr(type(value), "__dlpack__") or hasattr(type(value), name) or hasattr(value, name)


def as_device_array(session: Session, value: Any, place: str, stream: Any = None) -> DeviceArray:
    """One of this device's arrays, or another library's memory as one."""
    if isinstance(value, DeviceArray):
        check_device(session, value, place)
        return value
    from yarpgpu.compute.memory.exchange import borrow

    with session.lock:
        session.check_open()
        lease, span, view = borrow(session, value, stream, place)
        return _view(session, lease, span, view.shape, view.dtype, view.strides)


def as_source(session: Session, values: Any, place: str) -> Any:
    """Values to copy from. Another library's array becomes NumPy's or the device's, by where it lies."""
    if not is_foreign(values):
        return values
    from yarpgpu.compute.memory import dlpack

    if hasattr(values, "__dlpack__") and dlpack.device_of(values)[0] == dlpack.CPU:
        try:
            return np.from_dlpack(values)
        except (BufferError, RuntimeError) as error:
            raise ArgumentError(f"{place}: NumPy cannot read {describe(values)}: {error}") from error
    return as_device_array(session, values, place)


def check_device(session: Session, array: DeviceArray, place: str) -> None:
    if (its := array._storage.session) is not session:
        owner = f"{'a closed' if its.closed else 'another'} {its.name} device"
        raise ArgumentError(f"{place}: the array belongs to {owner}; make one with this device's `array`")


def is_kept_elsewhere(array: DeviceArray) -> bool:
    """Whether another library may still hold what it took from one of the array's revocable views."""
    sharing = array._storage.lease.sharing
    return sharing is not None and any(loan() for loan in sharing.loans)


def check_changeable(array: DeviceArray, place: str) -> None:
    if (sharing := array._storage.lease.sharing) and sharing.read_only:
        raise ArgumentError(
            f"{place}: got {describe(array)} that is read-only, but this call may write to it; "
            "pass a copy, from gpu.array, or make the pointer const"
        )


def check_packed(array: DeviceArray, place: str) -> None:
    """Refuse a view with gaps where only its address is handed on."""
    if array._storage.padded:
        raise ArgumentError(f"{place}: got {describe(array)} with gaps between its rows; pass its copy()")


def checked_span(array: object, place: str) -> Span:
    if not isinstance(array, DeviceArray):
        raise ArgumentError(f"{place}: got {describe(array)}; pass a device array")
    check_packed(array, place)
    with array._storage.session.lock:
        array._storage.session.check_live(f"{place}()")
        array._storage.lease.lease()  # Refuses a revoked one.
        return array._storage.span
