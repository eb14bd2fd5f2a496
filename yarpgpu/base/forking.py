"""Keeps a forked child from libraries that do not survive a fork, and gives it copies of page-locked memory.

On cuda, results and host arrays are shared mappings: without copies, the child would see the parent's later
frames and could overwrite them. The copies are made before the fork, which makes the fork slower.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import threading
import weakref
from ctypes import c_int, c_size_t, c_void_p
from typing import Protocol

from yarpgpu.base.system import at_fork
from yarpgpu.errors import SetupError

_MAP_FIXED = 0x10


class Mapped(Protocol):
    """A block of memory that is valid while this object lives."""

    address: int
    nbytes: int


_mapped: set[weakref.ref[Mapped]] = set()
_forking = threading.local()
_started_in: dict[str, int] = {}


def claim(library: str) -> None:
    """Raise SetupError if the parent process has used `library`, whose threads a forked child lacks."""
    if _started_in.setdefault(library, os.getpid()) != os.getpid():
        raise SetupError(
            f"this process was forked from one that has used {library}, so it cannot; start processes with "
            'multiprocessing.get_context("spawn"), or open (device isolated) with it as the subdevice'
        )


def copy_at_fork(memory: Mapped) -> None:
    """Give forked children their own copy of a shared mapping, an object with `address` and `nbytes`."""
    _mapped.add(weakref.ref(memory, _mapped.discard))


def _read(address: int, nbytes: int) -> bytes:
    return bytes((ctypes.c_char * nbytes).from_address(address))


def _before() -> None:
    alive = [memory for reference in list(_mapped) if (memory := reference()) is not None]
    _forking.copies = [(memory, _read(memory.address, memory.nbytes)) for memory in alive]


def _in_parent() -> None:
    _forking.copies = []


def _in_child() -> None:
    copies, _forking.copies = getattr(_forking, "copies", []), []
    _mapped.clear()
    for memory, contents in copies:
        # A small block shares its pages, perhaps with another library's.
        start, end = memory.address, memory.address + memory.nbytes
        head = _read(start - start % mmap.PAGESIZE, start % mmap.PAGESIZE)
        tail = _read(end, -end % mmap.PAGESIZE)
        _map_privately(start - len(head), len(head) + len(contents) + len(tail))
        for address, part in (start - len(head), head), (start, contents), (end, tail):
            ctypes.memmove(address, part, len(part))


def _map_privately(address: int, nbytes: int) -> None:
    if sys.platform != "win32":
        call = ctypes.CDLL(None, use_errno=True).mmap
        call.argtypes, call.restype = (c_void_p, c_size_t, c_int, c_int, c_int, c_size_t), c_void_p
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        if call(address, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0) != address:
            raise OSError(ctypes.get_errno(), "page-locked arrays stay shared with the parent process")


at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
