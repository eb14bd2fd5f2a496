"""The calls that need Linux: anonymous memory files, semaphores, and children that die with their parent."""

from __future__ import annotations

import ctypes
import fcntl
import io
import mmap
import os
import resource
import signal
import time
from ctypes import c_int, c_long, c_size_t, c_ulong, c_void_p

SEMAPHORE_BYTES = 128
"""Room for a sem_t, on cache lines of its own."""
HUGE_PAGE = 2 << 20

_MAP_FAILED = c_void_p(-1).value
_MAP_FIXED, _MADV_COLLAPSE = 0x10, 25
_PR_SET_PDEATHSIG = 1

# Python's mmap keeps a descriptor for as long as the mapping lives.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_long
_libc.mmap.restype = c_void_p
_libc.munmap.argtypes = c_void_p, c_size_t
_libc.madvise.argtypes = c_void_p, c_size_t, c_int


class Semaphore:
    """A POSIX semaphore in shared memory. Only sleeping and waking a sleeper enter the kernel."""

    def __init__(self, address: int) -> None:
        self._pointer = c_void_p(address)

    def create(self, count: int) -> None:
        if _libc.sem_init(self._pointer, True, count):
            raise _last_error()

    def give(self) -> None:
        _libc.sem_post(self._pointer)

    def take(self, seconds: float) -> bool:
        """Releases the GIL. A signal ends the wait early."""
        if not _libc.sem_trywait(self._pointer):
            return True
        if not seconds:
            return False
        if hasattr(_libc, "sem_clockwait"):  # Since glibc 2.30. Setting the time of day does not disturb it.
            end = _timespec(time.monotonic() + seconds)
            return not _libc.sem_clockwait(self._pointer, time.CLOCK_MONOTONIC, end)
        return not _libc.sem_timedwait(self._pointer, _timespec(time.time() + seconds))


def memory_file(nbytes: int) -> io.FileIO:
    """Zeroed memory that lasts while some process has it open or mapped, and so cannot be left behind."""
    file = io.FileIO(os.memfd_create("yarpgpu"), "r+")
    try:
        file.truncate(nbytes)
    except BaseException:
        file.close()
        raise
    return file


def duplicate(descriptor: int) -> io.FileIO:
    """The copy is never 0, 1 or 2. Those are free in a daemon, and a child would take them for stdio."""
    return io.FileIO(fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3))


def map_shared(file: io.FileIO, nbytes: int) -> int:
    """Whole huge pages get an address that suits them."""
    access = mmap.PROT_READ | mmap.PROT_WRITE
    if nbytes % HUGE_PAGE:
        return _map(None, nbytes, access, mmap.MAP_SHARED, file.fileno())
    room = _map(None, nbytes + HUGE_PAGE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
    address = room + -room % HUGE_PAGE
    unmap(room, address - room)
    unmap(address + nbytes, room + HUGE_PAGE - address)
    return _map(address, nbytes, access, mmap.MAP_SHARED | _MAP_FIXED, file.fileno())


def use_huge_pages(address: int, nbytes: int) -> None:
    """Ask for huge pages, which Linux 6.1 and later give if it has them free. The contents stay."""
    if not nbytes % HUGE_PAGE:
        for start in range(address, address + nbytes, HUGE_PAGE):
            ctypes.string_at(start, 1)  # It passes over a range that has never been touched.
        _libc.madvise(address, nbytes, _MADV_COLLAPSE)


def unmap(address: int, nbytes: int) -> None:
    _libc.munmap(address, nbytes)


def descriptor_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def die_with(parent: int) -> None:
    """Have Linux kill this process when the *thread* that started it ends."""
    if _libc.prctl(_PR_SET_PDEATHSIG, c_ulong(signal.SIGKILL)):
        raise _last_error()
    if os.getppid() != parent:
        os._exit(0)


def _map(wanted: int | None, nbytes: int, access: int, flags: int, descriptor: int) -> int:
    address: int = _libc.mmap(wanted, nbytes, access, flags, descriptor, 0)
    if address == _MAP_FAILED:
        raise _last_error()
    return address


def _timespec(seconds: float) -> ctypes.Array[c_long]:
    return (c_long * 2)(*divmod(int(seconds * 1e9), 10**9))


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
