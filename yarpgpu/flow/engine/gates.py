"""Keeps frames from growing old behind a link that drops its oldest.

Such a link can drop only what is still in it. So its receiver takes a frame only when the later components
have room for it, and each of them counts as busy until the device has done its work.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from yarpgpu.flow.engine.graph import Link, Node


class Gate:
    """The head receives from the link. All methods need the pipeline's lock."""

    def __init__(self, head: Node) -> None:
        self.head = head
        self._most = head.links[0].capacity
        self._onward = {node: _onward(node) for node in _tree(head)}

    def is_open(self) -> bool:
        return self._under_way(self.head) <= self._most

    def occupied(self) -> Iterator[Node]:
        """The components that have a frame from the head."""
        links = (link for links in self._onward.values() for link in links)
        return (link.receiver for link in links if link.frames or link.receiver.is_busy)

    def _under_way(self, node: Node) -> int:
        """The most frames along any one path from this node."""
        counts = (
            len(link.frames) + link.receiver.is_busy + self._under_way(link.receiver)
            for link in self._onward[node]
        )
        return max(counts, default=0)


def gates_of(nodes: Sequence[Node]) -> dict[Node, Gate]:
    """Each node that is a gate's head, or is behind one."""
    gates = {}
    for head in nodes:
        if head.links and head.links[0].policy == "drop_oldest":
            gate = Gate(head)
            for node in _tree(head):
                gates[node], node.is_paced = gate, True
    return gates


def _onward(node: Node) -> list[Link]:
    """A join needs its queue to find partners, and a stated capacity asks for one."""
    links = (link for outlet in node.outlets.values() for link in outlet.links)
    return [link for link in links if link.is_tight and len(link.receiver.links) == 1]


def _tree(node: Node) -> list[Node]:
    return [node, *(each for link in _onward(node) for each in _tree(link.receiver))]
