"""Warns or fails when a fault destroys the frame that a "latest" join keeps, since all others are then
dropped.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from yarpgpu.base.messages import warn
from yarpgpu.errors import DeviceError
from yarpgpu.flow.engine.graph import Link, Node
from yarpgpu.flow.engine.ring import Ticket
from yarpgpu.ptx.graphs import reachable

_REMEDY = "send it again from the sender's `recover`, or as a Message"


class KeptFrames:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._waiting_for: dict[Link, tuple[int, float]] = {}
        """For each input whose kept frame is lost: the link's count of sent frames, and the time."""
        self._first_due: dict[Link, float] = {}
        """For each input whose first frame may be lost: when to warn."""

    def check(self, frames: Sequence[Ticket]) -> None:
        """Call this before the component processes these frames."""
        node = self._node
        for link, frame in zip(node.links, frames, strict=True):
            if link in node.join.used_up() or not is_lost(frame) or is_lost(frames[0]):
                continue
            lost = f"a fault took the newest frame of {link.name}"
            # After `stop`, only the frames under way are left to lose, as in any fault.
            if link.ended and not link.frames and not node.control.stopped:
                raise DeviceError(f"{lost}, whose sender has ended; {_REMEDY}")
            sent, since = self._waiting_for.setdefault(link, (link.sent, time.monotonic()))
            if sent != link.sent:
                del self._waiting_for[link]
            elif time.monotonic() - since >= node.control.patience:
                self._waiting_for[link] = sent, math.inf
                warn(f"{lost}, and {node.name} drops all frames until the next comes; {_REMEDY}")

    def check_missing(self, missing: Sequence[Link]) -> float | None:
        """Warn if a fault may have taken an input's first frame. Returns when to ask again, or None.

        This is never an error, since a sender may rightly send nothing.
        """
        node, now = self._node, time.monotonic()
        for link in missing:
            if link in node.join.used_up() or not (hit := _faulty_sender(link)):
                continue
            due = self._first_due.setdefault(link, now + node.control.patience)
            if due < math.inf and (link.ended or now >= due):
                self._first_due[link] = math.inf
                warn(
                    f"{node.name} can process nothing before a frame comes from {link.name}, and a fault "
                    f"took one in {hit.name}; if that was the only one, {_REMEDY}"
                )
        return min((due for due in self._first_due.values() if now < due < math.inf), default=None)


def is_lost(frame: Ticket) -> bool:
    slot = frame.slot
    return slot is not None and not slot.is_on_host and any(array.lost for array in slot.arrays)


def _faulty_sender(link: Link) -> Node | None:
    """A component before this link that has lost a frame to a fault."""
    senders = reachable([link.sender], lambda node: (each.sender for each in node.links))
    return next((node for node in senders if node.tally.faults), None)
