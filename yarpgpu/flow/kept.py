"""A "latest" join keeps a frame until the next comes. A fault that takes such a frame costs all others."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from yarpgpu.compute.messages import warn
from yarpgpu.errors import DeviceError

if TYPE_CHECKING:
    from yarpgpu.flow.frame import Frame
    from yarpgpu.flow.link import Link
    from yarpgpu.flow.node import Node

_REMEDY = "send it again from the sender's `recover`, or as a Message"


class KeptFrames:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._waiting_for: dict[Link, tuple[int, float]] = {}
        """For each input whose kept frame is lost: how many had been sent, and when that was noticed."""

    def check(self, frames: Sequence[Frame]) -> None:
        """Before a call with these."""
        node = self._node
        for link, frame in zip(node.links, frames, strict=True):
            if link in node.join.used_up() or not is_lost(frame) or is_lost(frames[0]):
                continue
            lost = f"a fault took the newest frame of {link.name}"
            if self._ended_by_itself(link):
                raise DeviceError(f"{lost}, whose sender has ended; {_REMEDY}")
            _wake_to_recover(link)
            sent, since = self._waiting_for.setdefault(link, (link.sent, time.monotonic()))
            if sent != link.sent:
                del self._waiting_for[link]
            elif time.monotonic() - since >= node.supervisor.patience:
                self._waiting_for[link] = sent, math.inf
                warn(f"{lost}, and {node.name} drops all frames until the next comes; {_REMEDY}")

    def check_all_came(self) -> None:
        """Once an input that the join waits for has ended. Needs the pipeline's lock."""
        join = self._node.join
        for link in join.missing():
            if self._ended_by_itself(link) and link not in join.used_up():
                for sender in _senders(link):
                    if sender.tally.faults:
                        raise DeviceError(
                            f"a fault took a frame in {sender.name}, and {link.name} has ended without one, "
                            f"so {self._node.name} can process nothing; {_REMEDY}"
                        )

    def _ended_by_itself(self, link: Link) -> bool:
        """After `stop`, only the frames under way are left to lose, as in any fault."""
        return link.ended and not link.frames and not self._node.supervisor.stopped


def is_lost(frame: Frame) -> bool:
    return frame._slot is not None and any(array.lost for array in frame._slot.arrays)


def _wake_to_recover(link: Link) -> None:
    for sender in _senders(link):
        if sender.runner.must_recover():
            with sender.lock:
                if sender.waiting is sender:
                    sender.wake()


def _senders(link: Link) -> list[Node]:
    """All that feed it, nearest first."""
    found = [link.sender]
    for node in found:
        found += [each.sender for each in node.links if each.sender not in found]
    return found
