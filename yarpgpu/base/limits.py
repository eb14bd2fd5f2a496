"""The most that yarpgpu reads. docs/limits.md lists these values, and a test compares the two.

Refusing an input takes under 1 s and 500 MB, as benchmarks/limits.py measures. The compilers have no such
bound.
"""

from __future__ import annotations

import errno
import os
import select
import stat
import sys
from pathlib import Path

from yarpgpu.errors import ProgramError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

NESTING = 100
"""The depth of lists in a configuration, of brackets and scopes in PTX, of pointers, and of CPU loops."""

CONFIG_SIZE = 16 * MIB
"""A string, a command line, or a file together with what its includes and variables bring in."""
CONFIG_INCLUDE_DEPTH = 32
CONFIG_FILES = 1000
CONFIG_VARIABLE_SIZE = 64 * KIB
# Files that include another twice, and variables that use another twice, double at each step. These two stop
# a small file long before CONFIG_SIZE would.
CONFIG_REREAD_SIZE = 128 * KIB
CONFIG_VARIABLE_WORDS = 100_000

BINARY_SIZE = 256 * MIB
"""A cubin or a fatbin, and all that a fatbin unpacks to."""
TEXT_SIZE = 64 * MIB
"""PTX, or source together with its headers."""
# Headers that are read again: under another name, through a link, or for a driver that gets them pasted in.
HEADER_REREADS = 1000
HEADER_REREAD_LINES = 50_000
FATBIN_MEMBERS = 1000
PTX_VARIABLE_SIZE = 256 * GIB
PTX_IMPLIED_ZEROS = 250_000
"""The values that a module's initialisers leave out between their rows."""
CPU_OPERATIONS = 500_000
"""The most operations that the cpu driver compiles in one kernel, with its calls inlined."""

_PIPE_PATIENCE_MS = 500


def size_text(size: int) -> str:
    """A limit in the largest unit that divides it: "64 MiB"."""
    units = ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "bytes"))
    return next(f"{size // unit} {name}" for unit, name in units if size % unit == 0)


def read_file(path: Path, limit: int) -> bytes:
    """Like `Path.read_bytes`, but raises OSError for more than `limit` bytes, or a pipe with no writer."""
    too_large = OSError(errno.EFBIG, f"it is larger than the limit of {size_text(limit)}")
    with open(path, "rb", buffering=0, opener=_open_at_once) as file:
        status = os.fstat(file.fileno())
        parts: list[bytes] = []
        if status.st_size > limit:
            raise too_large
        if sys.platform != "win32":
            if stat.S_ISFIFO(status.st_mode):
                events = select.poll()
                events.register(file)
                # No event, and yet the end of the data: no writer has ever had it open.
                if not events.poll(_PIPE_PATIENCE_MS) and (first := file.read(1)) is not None:
                    if not first:
                        raise OSError(errno.ENXIO, "it is a pipe that nothing writes to")
                    parts.append(first)
            os.set_blocking(file.fileno(), True)
        # Devices and pipes claim to be empty, and a file may grow.
        size = sum(map(len, parts))
        while part := file.read(max(status.st_size - size, 64 * KIB)):
            size += len(part)
            if size > limit:
                raise too_large
            parts.append(part)
    return b"".join(parts)


def _open_at_once(path: str, flags: int) -> int:
    """Except on Windows, opening a pipe would wait for a writer that may never come."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def too_large(what: str, limit: int) -> ProgramError:
    return ProgramError(
        f"{what} is larger than the limit of {size_text(limit)}. If it is not damaged, split the program."
    )
