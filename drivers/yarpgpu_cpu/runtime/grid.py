"""Lets the blocks of a cooperative launch wait for one another. Each has a thread of its own.

The kernel's code still counts the blocks and polls the count. Before each poll it sleeps here, so that the
blocks that have work to do get the cores.
"""

from __future__ import annotations

import threading
from collections import deque

MOST_BLOCKS = 8192
"""About twice what an H100 holds at once."""
WORKSPACE = "%envreg"
"""The variable whose address is in `%envreg1` and `%envreg2`. NVIDIA's `grid.sync()` counts blocks there."""
COUNTERS = (WORKSPACE, "__y_grid_arrivals")
"""With that of the header for Clang. A launch that was stopped leaves them in mid-count."""
_SECONDS, _SECONDS_PER_BLOCK = 1e-3, 1e-4


class GridMeeting:
    """Sleepers wake one another in turn. Thousands that woke at once would fight over the GIL for seconds."""

    def __init__(self, blocks: int) -> None:
        self._blocks, self._patience = blocks, _SECONDS + _SECONDS_PER_BLOCK * blocks
        self._guard = threading.Lock()
        self._waiting: list[threading.Lock] = []
        self._released: deque[threading.Lock] = deque()

    def wait(self) -> None:
        """Until every block waits, or none has come for a while: the poll may be of some other flag."""
        turn = threading.Lock()
        turn.acquire()
        try:
            with self._guard:
                self._waiting.append(turn)
                is_last = len(self._waiting) == self._blocks
            while is_last or not turn.acquire(timeout=self._patience):
                with self._guard:
                    if self._waiting[-1:] == [turn]:
                        self._released += self._waiting[:-1]
                        self._waiting.clear()
                        break
                is_last = False
        except BaseException:  # Ctrl-C. The others must not count on this sleeper.
            with self._guard:
                self._waiting = [other for other in self._waiting if other is not turn]
            raise
        finally:
            with self._guard:
                if self._released:
                    self._released.popleft().release()
