"""Memory that other libraries lend to a device or get from it, by DLPack or `__cuda_array_interface__`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from yarpgpu.base.hostmemory import KERNEL_ALIGNMENT
from yarpgpu.compute.memory import dlpack, peers
from yarpgpu.compute.memory.dlpack import View
from yarpgpu.compute.memory.lease import Lease, Sharing
from yarpgpu.compute.memory.strides import padded_strides, reach
from yarpgpu.compute.session.session import Session
from yarpgpu.contract import Span
from yarpgpu.errors import ArgumentError

_NO_ORDERING = -1


def borrow(session: Session, value: Any, stream: Any, place: str) -> tuple[Lease, Span, View]:
    """Take another library's array as a device buffer, with no copy. Needs the session's lock."""
    session.backlog.tidy()
    kind = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
    device = session.capabilities.dlpack_device
    try:
        view = _view(session, value, f"{place}: the {kind}")
    except (BufferError, TypeError, ValueError, RuntimeError, KeyError) as error:
        raise ArgumentError(f"{place}: the {kind} does not share its memory: {error}") from error
    itemsize = view.dtype.itemsize
    try:
        padded = view.strides and padded_strides(view.shape, view.strides, itemsize)
    except ValueError as error:
        raise ArgumentError(
            f"{place}: the {kind} is not contiguous, and {error} (shape {view.shape}, strides of "
            f"{view.strides} bytes); pass a contiguous copy, as from .contiguous() or ascontiguousarray"
        ) from None
    if view.dtype.hasobject or not view.dtype.isnative or view.address % view.dtype.alignment:
        raise ArgumentError(
            f"{place}: the {kind} holds {view.dtype} at address {view.address:#x}; "
            "pass numbers that are aligned and in the machine's byte order"
        )
    nbytes = reach(view.shape, padded, itemsize) if padded else math.prod(view.shape) * itemsize
    if not nbytes:
        lease = Lease.from_pool(session, 0)
        return lease, Span(lease.buffer, 0, 0), view
    # A borrowed buffer starts at a multiple of the widest access, so a span's offset shows its alignment.
    offset = view.address % KERNEL_ALIGNMENT
    sharing = Sharing(view.address - offset, view.keeper, read_only=view.read_only)
    if device and device[0] == dlpack.CUDA:
        sharing.join(peers.owner_of(value, device[1]) if stream is None else peers.fixed(stream, place))
    try:
        buffer = session.driver.borrow(sharing.address, offset + nbytes, writable=not view.read_only)
    except ArgumentError as error:
        raise ArgumentError(f"{place}: the {kind} {error}") from None
    lease = Lease(session, buffer, None)
    lease.share(sharing)
    return lease, Span(buffer, offset, nbytes), view


def lend(session: Session, lease: Lease, stream: int | None) -> Sharing:
    """Make memory ready for a consumer on `stream`, or on any library's if that is None. Needs the lock."""
    kind, gpu = device_of(session)
    if lease.sharing is None:
        lease.share(Sharing(*session.driver.lend(lease.buffer)))
    sharing = lease.sharing
    assert sharing is not None
    if session.bounds.unsettled:
        session.bounds.look()
    if kind != dlpack.CUDA:
        session.drain()
    elif stream != _NO_ORDERING:
        found = {sharing.join(peer) for peer in peers.consumers(gpu, stream)}
        for handle in {stream} if stream else found:
            session.driver.make_stream_wait(handle)
    return sharing


def device_of(session: Session) -> tuple[int, int]:
    if session.capabilities.dlpack_device is None:
        raise BufferError(f"the {session.name} device does not share its memory; use numpy() instead")
    return session.capabilities.dlpack_device


def _view(session: Session, value: Any, subject: str) -> View:
    ours = session.capabilities.dlpack_device
    has_dlpack = hasattr(value, "__dlpack__")
    # CUDA's interface does not name the GPU. The driver finds it from the address.
    theirs = dlpack.device_of(value) if has_dlpack else (dlpack.CUDA, None)
    if ours is None or theirs not in (ours, (ours[0], None)):
        remedy = "copy it with gpu.array" if theirs[0] == dlpack.CPU else "copy it there, or to NumPy"
        here = f"works in {_memory(*ours)}" if ours else "shares no memory"
        raise ArgumentError(
            f"{subject} is in {_memory(*theirs)}, but this {session.name} device {here}; {remedy}"
        )
    if not has_dlpack:
        return _from_cuda_interface(value)
    view = dlpack.read(value, session.driver.stream_handle())
    if not view.read_only and type(value).__module__.startswith(("jax.", "jaxlib.")):
        return view._replace(read_only=True)  # Its arrays are immutable, but its capsules do not say so.
    return view


def _from_cuda_interface(value: Any) -> View:
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise BufferError("it has a mask")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and interface.get("descr"):
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    address, read_only = interface["data"]
    shape = tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or ())) or None
    return View(int(address or 0), shape, dtype, strides, bool(read_only), value)


def _memory(kind: int, index: int | None) -> str:
    if kind == dlpack.CUDA:
        return "a GPU's memory" if index is None else f"the memory of GPU {index}"
    return "host memory" if kind == dlpack.CPU else f"the memory of DLPack device type {kind}"
