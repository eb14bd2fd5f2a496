"""The part of the driver that moves bytes."""

from __future__ import annotations

import contextlib
import time
from abc import abstractmethod
from typing import Any

import numpy as np

from yarpgpu.driver import Bytes, DeviceError, Span, TextureLayout
from yarpgpu_isolated.channel.protocol import Range
from yarpgpu_isolated.channel.shared import Pages, SharedMemory
from yarpgpu_isolated.handles import Handle, RemoteBuffer, RemoteEvent, RemoteVariable
from yarpgpu_isolated.link import WorkerLink, WorkerLost
from yarpgpu_isolated.supervisor import WorkerSupervisor, guarded, supervised

_STAGING = 16 << 20
_PIECE = 2 << 20
"""Ordinary memory is uploaded in pieces, so that the worker sends one on while the parent copies the next."""
_ALIGNMENT = 256
_REMEMBERED_VIEWS = 64


class MemoryDriver(WorkerSupervisor):
    def __init__(self) -> None:
        super().__init__()
        self._shared = SharedMemory(self._release)
        self._staging: Pages | None = None
        self._staged = 0
        """How much of the staging block the worker may still have to read."""

    @supervised
    def allocate(self, nbytes: int) -> RemoteBuffer:
        link = self._ready()
        self._shared.tidy()
        buffer = RemoteBuffer(link=link)
        link.call("allocate", buffer.number, nbytes)
        return buffer

    def free(self, buffer: RemoteBuffer) -> None:
        if buffer.kind != "block":
            self._discard(buffer, "free", at_once=buffer.kind == "allocated")

    @supervised
    def make_texture(self, layout: TextureLayout) -> tuple[RemoteBuffer, int, int]:
        link = self._ready()
        texture = RemoteBuffer(link=link)
        sampled, surface = link.call("make_texture", texture.number, layout)
        return texture, sampled, surface

    @supervised
    def write_texture(self, texture: RemoteBuffer, source: Span) -> None:
        link = self._ready()
        self._check_kept(texture, "a texture", "make it again")
        link.post("write_texture", texture.number, self._range(link, source))

    @supervised
    def read_texture(self, destination: Span, texture: RemoteBuffer) -> None:
        link = self._ready()
        self._check_kept(texture, "a texture", "make it again")
        link.post("read_texture", self._range(link, destination), texture.number)

    def free_texture(self, texture: RemoteBuffer) -> None:
        self._discard(texture, "free_texture")

    def is_lost(self, handle: Any) -> bool:
        if self._refusal:
            return False
        if handle.link is self._link:
            # An event counts as lost while its thread has yet to get the error of a refused launch.
            return type(handle) is RemoteEvent and bool(
                self._link and self._link.refusals.is_unheard_by(handle.thread)
            )
        if isinstance(handle, RemoteEvent):
            return handle.link is not None and handle.number in handle.link.pending_events
        return isinstance(handle, RemoteBuffer)

    @supervised
    def allocate_host(self, nbytes: int) -> Bytes:
        if not self._shared.has_room():
            return np.empty(nbytes, np.uint8)
        pages = self._shared.allocate(nbytes)
        self._host(self._ready(), pages, 0, nbytes)
        return np.asarray(pages)

    def map_host(self, host: Bytes) -> Span | None:
        pages: object = host.base
        if type(pages) is Pages and (block := pages.buffer) and block.link is self._link:
            return Span(block, 0, host.nbytes)
        return self._map_host(host)

    @supervised
    def _map_host(self, host: Bytes) -> Span | None:
        if not (found := self._shared.find(host)):
            return None
        link, (pages, offset), writable = self._ready(), found, host.flags.writeable
        place = self._host(link, pages, offset, host.nbytes)
        if block := pages.buffer:
            return Span(block, offset, host.nbytes)
        view = offset, host.nbytes, writable
        buffer, known = RemoteBuffer(link=link, kind="mapped"), pages.mappable.get(view)
        arguments = buffer.number, place, writable
        if known:
            link.hold("map_again", *arguments)
        elif known is None:
            if len(pages.mappable) >= _REMEMBERED_VIEWS:
                pages.mappable.clear()
            known = pages.mappable[view] = link.call("map", *arguments)
        return Span(buffer, 0, host.nbytes) if known else None

    @supervised
    def upload(self, destination: Span, source: Bytes) -> None:
        link = self._ready()
        target = self._range(link, destination)
        if isinstance(destination.buffer, RemoteVariable):
            destination.buffer.remember(destination.offset, source.tobytes())
        self._upload(link, target, source)

    @supervised
    def download(self, destination: Bytes, source: Span) -> None:
        link = self._ready()
        number, offset, nbytes = origin = self._range(link, source)
        if found := self._shared.find(destination):
            link.call("download", self._host(link, *found, nbytes), origin)
        else:
            staging = self._staging_block()
            for start in range(0, nbytes or 1, _STAGING):
                size = min(_STAGING, nbytes - start)
                link.call("download", self._host(link, staging, 0, size), (number, offset + start, size))
                link.refusals.raise_any()
                destination[start : start + size] = np.asarray(staging)[:size]
        self._caught_up(link)

    @supervised
    def copy(self, destination: Span, source: Span) -> None:
        link = self._ready()
        link.post("copy", self._range(link, destination), self._range(link, source))
        if isinstance(destination.buffer, RemoteVariable) and isinstance(source.buffer, RemoteVariable):
            # The core copies a whole variable like this, to another build of the same program.
            destination.buffer.writes = list(source.buffer.writes)

    @supervised
    def copy_rows(self, destination: Span, source: Span, *rectangle: int) -> None:
        link = self._ready()
        link.post("copy_rows", self._range(link, destination), self._range(link, source), *rectangle)

    @supervised
    def clear(self, span: Span) -> None:
        link = self._ready()
        link.post("clear", self._range(link, span))

    @supervised
    def discard(self, span: Span) -> None:
        link = self._ready()
        link.post("discard", self._range(link, span))

    @supervised
    def synchronize(self) -> None:
        if link := self._link:  # A worker that is yet to come has nothing to do.
            self._shared.tidy()
            link.call("synchronize")
            self._caught_up(link)

    @supervised
    def address(self, span: Span) -> int:
        link = self._ready()
        return int(link.call("address", self._range(link, span)))

    # The worker reports each event as it is done, so asking takes no message.

    @supervised
    def record_event(self, *, timed: bool) -> RemoteEvent:
        return _post_event(self._ready(), "record_event", timed)

    def start_download(self, destination: Bytes, source: Span) -> Any:
        event = self._start_copy("start_download", destination, source)
        return event or super().start_download(destination, source)

    def download_beside(self, destination: Bytes, source: Span) -> Any:
        event = self._start_copy("download_beside", destination, source)
        return event or super().start_download(destination, source)

    def upload_beside(self, destination: Span, source: Bytes, after: RemoteEvent | None) -> Any:
        earlier = after.number if after and after.link is self._link else None
        if event := self._start_copy("upload_beside", source, destination, earlier):
            event.launches = 0  # It waits for no kernel.
        return event or super().upload_beside(destination, source, after)

    @supervised
    def event_done(self, event: RemoteEvent) -> bool:
        link = event.link
        if link is None or link is not self._link:
            return True
        if event.number in link.pending_events:
            event.first_asked = event.first_asked or time.monotonic()
            link.listen(event.number, event.first_asked)
        link.refusals.raise_any()
        if event.number in link.pending_events:
            return False
        if event.launches == link.launches:
            link.note_idle()
        return True

    @supervised
    def seconds_between(self, start: RemoteEvent, end: RemoteEvent) -> float:
        for event in (start, end):
            self._check_kept(event, "an event", "record new ones")
        return float(self._ready().call("seconds_between", start.number, end.number))

    def free_event(self, event: RemoteEvent) -> None:
        if event.link:
            event.link.pending_events.discard(event.number)
        self._discard(event, "free_event", at_once=False)

    @abstractmethod
    def _restore_variable(self, link: WorkerLink, variable: RemoteVariable) -> None: ...

    def _range(self, link: WorkerLink, span: Span) -> Range:
        buffer, offset, nbytes = span
        if buffer.link is not link:
            if isinstance(buffer, RemoteVariable):
                self._restore_variable(link, buffer)
            self._check_kept(buffer, "a device array", "make it again")
        return buffer.number, offset, nbytes

    def _check_kept(self, handle: Handle, what: str, remedy: str) -> None:
        if handle.link and handle.link is not self._link:
            raise DeviceError(
                f"{what} of this call was lost when the isolated device restarted; {remedy}. "
                f"The cause: {handle.link.fault}"
            )

    def _host(self, link: WorkerLink, pages: Pages, offset: int, nbytes: int) -> Range:
        """A new worker gets each block when it first needs it, which keeps a restart short."""
        if pages.address not in link.adopted:
            block = RemoteBuffer("block", link=link, number=pages.address)
            is_mapped = link.call("adopt", block.number, descriptor=pages.file.fileno())
            link.adopted.add(pages.address)
            pages.buffer = block if is_mapped else None
        return pages.address, offset, nbytes

    def _release(self, address: int) -> None:
        if self._link and address in self._link.adopted:
            self._link.adopted.remove(address)
            self._link.hold("release", address)

    def _upload(self, link: WorkerLink, target: Range, source: Bytes) -> None:
        number, offset, nbytes = target
        if found := self._shared.find(source):
            link.post("upload", target, self._host(link, *found, nbytes))
            return
        staging = self._staging_block()
        for start in range(0, nbytes, _PIECE):
            size = min(_PIECE, nbytes - start)
            if self._staged + size > _STAGING:
                link.call("synchronize")
                self._staged = 0
            at = self._staged
            self._staged += -(-size // _ALIGNMENT) * _ALIGNMENT
            np.asarray(staging)[at : at + size] = source[start : start + size]
            link.post("upload", (number, offset + start, size), self._host(link, staging, at, size))

    def _staging_block(self) -> Pages:
        self._staging = self._staging or self._shared.allocate(_STAGING)
        return self._staging

    def _caught_up(self, link: WorkerLink) -> None:
        self._staged = 0
        link.note_idle()
        link.refusals.raise_any()

    @supervised
    def _start_copy(self, name: str, host: Bytes, span: Span, *more: Any) -> RemoteEvent | None:
        """Start a copy and return its event, or return None if `host` is not in shared memory."""
        if not (found := self._shared.find(host)):
            return None
        link = self._ready()
        return _post_event(link, name, self._host(link, *found, span.nbytes), self._range(link, span), *more)

    def _discard(self, handle: Handle, name: str, *more: Any, at_once: bool = True) -> None:
        """Release a handle in the worker. A fault is left for the next other call to raise."""
        if handle.link and handle.link is self._link:
            self._send_quietly(handle.link, at_once, name, handle.number, *more)

    @guarded
    def _send_quietly(self, link: WorkerLink, at_once: bool, name: str, *arguments: Any) -> None:
        with contextlib.suppress(WorkerLost):
            (link.post if at_once else link.hold)(name, *arguments)


def _post_event(link: WorkerLink, name: str, *arguments: Any) -> RemoteEvent:
    event = RemoteEvent(link.launches, link=link)
    link.pending_events.add(event.number)
    link.post(name, event.number, *arguments)
    link.listen(event.number, time.monotonic())  # Unread reports would fill the mailbox.
    return event
