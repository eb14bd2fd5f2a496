"""Lets the blocks of a cooperative launch wait for one another. Each has a thread of its own.

The kernel's code still counts the blocks and polls the count. Before each poll it sleeps here, so that the
blocks that have work to do get the cores.
"""

from __future__ import annotations

import threading

MOST_BLOCKS = 8192
"""About twice what an H100 holds at once."""
WORKSPACE = "%envreg"
"""The variable whose address is in `%envreg1` and `%envreg2`. NVIDIA's `grid.sync()` counts blocks there."""
COUNTERS = (WORKSPACE, "__y_grid_arrivals")
"""With that of the header for Clang. A launch that was stopped leaves them in mid-count."""
_SECONDS, _SECONDS_PER_BLOCK = 1e-3, 1e-4


class GridMeeting:
    def __init__(self, blocks: int) -> None:
        self._blocks, self._waiting = blocks, 0
        self._all_here = threading.Condition(threading.Lock())

    def wait(self) -> None:
        """Until every block waits, or for a short while: the poll may be of some other flag."""
        with self._all_here:
            self._waiting += 1
            if self._waiting == self._blocks:
                self._waiting = 0
                self._all_here.notify_all()
            elif not self._all_here.wait(_SECONDS + _SECONDS_PER_BLOCK * self._blocks):
                self._waiting = max(0, self._waiting - 1)
