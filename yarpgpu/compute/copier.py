"""Copies large host arrays on a few threads, since one core is several times slower than the bus."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import TYPE_CHECKING

import numpy as np

from yarpgpu.compute.hostmemory import Array

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

_THREADS = 4
_PIECE_BYTES = 768 << 10
_SMALLEST_SHARED = 2 << 20  # Below this, waking a thread costs more than it saves.


class Copier:
    """The caller works too, so a helper that wakes late costs nothing."""

    def __init__(self, *, threaded: bool) -> None:
        self._helpers = min(_THREADS, _usable_cores()) - 1 if threaded else 0
        self._executor: ThreadPoolExecutor | None = None

    def copy(self, to: Array, source: Array, arrived: Callable[[int, int], None] | None = None) -> None:
        """Copy between arrays of one shape.

        `arrived(start, stop)` is called on this thread as each range of `to`'s bytes becomes complete.
        """
        if not self._helpers or to.nbytes < _SMALLEST_SHARED:
            _copy(to, source)
            if arrived:
                arrived(0, to.nbytes)
            return
        if to.flags.c_contiguous and source.flags.c_contiguous:
            to, source = to.reshape(-1), source.reshape(-1)
        row_bytes = to.nbytes // len(to)
        step = max(1, _PIECE_BYTES // row_bytes)
        waiting = deque(range(0, len(to), step))
        copied: SimpleQueue[int | BaseException] = SimpleQueue()

        def copy_one() -> bool:
            try:
                row = waiting.popleft()
            except IndexError:
                return False
            _copy(to[row : row + step], source[row : row + step])
            copied.put(row)
            return True

        def help_out() -> None:
            try:
                while copy_one():
                    pass
            except BaseException as error:
                copied.put(error)

        pieces = len(waiting)
        try:
            self._start(help_out)
            for _ in range(pieces):
                if copied.empty():
                    copy_one()
                row = copied.get()
                if isinstance(row, BaseException):
                    raise row
                if arrived:
                    arrived(row * row_bytes, min(row + step, len(to)) * row_bytes)
        except BaseException:
            # No helper may still be writing once the caller has its memory back.
            waiting.clear()
            self.close()
            raise

    def close(self) -> None:
        """End the threads. A later copy starts new ones."""
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown()

    def _start(self, work: Callable[[], None]) -> None:
        if self._executor is None:
            from concurrent.futures import ThreadPoolExecutor

            self._executor = ThreadPoolExecutor(self._helpers, "yarpgpu-copy")
        # Once the main thread has ended, an executor takes no work; the caller then does it all.
        with contextlib.suppress(RuntimeError):
            for _ in range(self._helpers):
                self._executor.submit(work)


def _copy(to: Array, source: Array) -> None:
    channels = to.shape[-1] if to.ndim > 1 else 0
    if 1 < channels <= 4 and not (_has_packed_rows(to) and _has_packed_rows(source)):
        # NumPy's inner loop would run over the channels alone, which makes a BGR view several times slower.
        for channel in range(channels):
            np.copyto(to[..., channel], source[..., channel])
    else:
        np.copyto(to, source)


def _has_packed_rows(image: Array) -> bool:
    return image.strides[-2:] == (image.shape[-1] * image.itemsize, image.itemsize)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
