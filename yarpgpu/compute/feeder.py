"""A thread that reads a user's iterable, so that results need not wait for its next item."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from yarpgpu.base.messages import describe
from yarpgpu.errors import ArgumentError

_LONGEST_FRAME_PERIOD = 1.0


class Feeder:
    """`work` runs on the thread, and should return soon after `stopped` is set."""

    def __init__(self, work: Callable[[], None], name: str) -> None:
        self.stopped = False
        self.in_source = False
        """Whether the thread may be waiting for the iterable, which nothing can interrupt."""
        self.thread = threading.Thread(
            target=contextvars.copy_context().run, args=(work,), name=name, daemon=True
        )

    def start(self) -> None:
        self.thread.start()

    def join(self) -> None:
        """Wait for the thread, but not for a source that has gone silent."""
        if self.thread is threading.current_thread():  # The garbage collector runs on any.
            return
        while self.thread.is_alive():
            self.thread.join(_LONGEST_FRAME_PERIOD)
            if self.in_source:
                return


def iterate(items: Iterable[Any], place: str) -> Iterator[Any]:
    try:
        return iter(items)
    except TypeError:
        raise ArgumentError(f"{place}: got {describe(items)}; pass a list, a generator or the like") from None


def may_reuse(frames: Iterable[Any]) -> bool:
    """Whether asking for a frame may overwrite the last. If not, uploads can queue with no gap between."""
    return type(frames) not in (list, tuple, np.ndarray, type(iter([])), type(iter(())))
