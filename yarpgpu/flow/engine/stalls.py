"""Finds components that wait for each other. Needs the pipeline's lock."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from yarpgpu.flow.engine.gates import Gate
from yarpgpu.flow.engine.graph import Link, Node
from yarpgpu.flow.engine.joins import BY_TIME, Join, key_of
from yarpgpu.flow.engine.ring import Ring
from yarpgpu.flow.engine.waiting import Waiter


def stuck(nodes: Sequence[Node]) -> list[Node]:
    """The nodes that no working node can ever wake. Only a `release` from another thread could."""
    blockers = {node: found for node in nodes if not node.done and (found := _blockers(node)) is not None}
    working = {node for node in nodes if not node.done and node not in blockers}
    while hopeful := [node for node, others in blockers.items() if not working.isdisjoint(others)]:
        working.update(hopeful)
        for node in hopeful:
            del blockers[node]
    return list(blockers)


def drop_orphans(nodes: Sequence[Node]) -> bool:
    """At these stuck joins, drop the frames whose partners were dropped. Returns True if there were any.

    A join notices an orphan when a later frame comes, but none can come while orphans fill the ring.
    """
    found = False
    for node in nodes:
        if node.waiting is not node:
            continue
        kind, tolerance = node.settings.join, node.settings.tolerance
        to_come = [_next_key(link, kind) for link in node.join.missing() if _has_lost_frames(link)]
        for link in node.links:
            while to_come and link.frames and key_of(kind)(link.frames[0]) + tolerance < max(to_come):
                link.drop(link.frames[0])
                found = True
    return found


def explain(nodes: Sequence[Node], seconds: float) -> str:
    rings = [node.waiting for node in nodes if isinstance(node.waiting, Ring)]
    for ring in reversed(rings):  # The last full ring is the cause; earlier ones wait for it.
        held = Counter(frame.owner.name for slot in ring.slots for frame in slot.frames if not frame.queued)
        if held:
            holders = " and ".join(f"{name} holds {count}" for name, count in held.items())
            return (
                f"the ring of {ring.name} has {ring.size} slots, {holders}, and none was released in "
                f"{seconds:g} s; release frames sooner, or give {ring.owner.name} more slots"
            )
    full = [node.waiting.name for node in nodes if isinstance(node.waiting, Ring | Link)]
    return (
        f"{', '.join(node.name for node in nodes)} wait for each other, with {' and '.join(full)} full: "
        "a join gets frames on one input and none on another; let the full link drop, or give it more slots"
    )


def _blockers(node: Node) -> set[Waiter] | None:
    """The nodes that could wake this one, or None if it is working."""
    waiting = node.waiting
    if isinstance(waiting, Ring):
        return {frame.owner for slot in waiting.slots for frame in slot.frames}
    if isinstance(waiting, Link):
        return {waiting.receiver}
    if isinstance(waiting, Gate):
        return None if node.component.wake_at is not None else {*waiting.occupied()} or None
    if waiting is node:
        missing = node.links if node.is_guest else node.join.missing()  # Only its sender runs a guest.
        if node.component.wake_at is not None or not missing or any(link.ended for link in missing):
            return None
        return {missing[0].sender} if len(missing) == 1 else {link.sender for link in missing}
    return {guest for guest in node.guests if guest.waiting is not guest and not guest.done} or None


def _has_lost_frames(link: Link) -> bool:
    sender = link.sender
    return bool(link.dropped or sender.tally.faults or any(map(_has_lost_frames, sender.links)))


def _next_key(link: Link, kind: Join) -> float:
    """The lowest number or timestamp that can still come along a link. Stamps pass through first inputs."""
    sender = link.sender
    if link.frames:
        return key_of(kind)(link.frames[0])
    if not sender.links:
        return math.inf if kind in BY_TIME else link.outlet.count - isinstance(sender.waiting, Link)
    # A sender that is blocked on a ring or a link has yet to send its current frame.
    if isinstance(sender.waiting, Ring | Link) and sender.cause:
        return key_of(kind)(sender.cause)
    return _next_key(sender.links[0], kind)
