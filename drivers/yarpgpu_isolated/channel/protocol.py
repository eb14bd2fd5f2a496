"""What the parent and a worker say to each other. Frames are not sent: they lie in shared memory.

The parent sends `(steps, wants_reply, thread)`, where a step is a method of `Operations` by name, and its
arguments. The first two are "open", with an `Order`, and "opened", whose reply is the config keys that the
subdevice knows, and either its name and capabilities or an error. The worker sends `(kind, value)`:

    reply     what the last step returned
    error     in place of a reply; the subdevice goes on
    refused   the thread and the error of a launch, which nobody waited for
    failed    the KernelFault after which this worker does nothing more
    done      the numbers of events that the subdevice has come to
    print, warning, log
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from yarpgpu_isolated.channel.mailbox import Mailbox
from yarpgpu_isolated.channel.shared import Pages

WorkerStep: TypeAlias = tuple[str, tuple[Any, ...]]

Range: TypeAlias = tuple[int, int, int]
"""A buffer or a block of shared memory by its number, an offset and a size."""


class Order(NamedTuple):
    """What a worker is to open."""

    config: str
    added: dict[str, str]
    """The drivers from `Drivers.add`, each as "module:Class"."""
    timeout: float | None
    log_level: int
    name: str | None = None
    """The driver that the first worker opened, so that `auto` never goes on with another."""


class Board:
    """The shared memory through which the two talk. Beside it is a socket pair, to pass descriptors."""

    NBYTES = 2 * Mailbox.NBYTES + 16

    def __init__(self, pages: Pages, *, create: bool) -> None:
        self.requests = Mailbox(pages, 0, create=create)
        self.reports = Mailbox(pages, Mailbox.NBYTES, create=create)
        self.clock = np.asarray(pages).data[self.NBYTES - 16 : self.NBYTES - 8].cast("d")
        """The worker writes the time of its last progress here, plus what it is allowed for slow work."""
        self.launcher = np.asarray(pages).data[self.NBYTES - 8 : self.NBYTES].cast("Q")
        """The worker writes here whose launches may be running, so that even its death has a culprit."""
