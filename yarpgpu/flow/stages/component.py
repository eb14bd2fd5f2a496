"""The class that sources, stages and sinks derive from."""

from __future__ import annotations

from typing import Any

from yarpgpu.compute.interface import IGPUDevice
from yarpgpu.errors import ArgumentError
from yarpgpu.flow.engine.frame import Frame, ticket_of
from yarpgpu.flow.engine.graph import Node
from yarpgpu.flow.engine.hooks import Hooks


class Component(Hooks):
    """A source, stage or sink: name the ports and write `process`. Only the hooks' own thread may send
    frames.
    """

    _node: Node | None = None

    @property
    def gpu(self) -> IGPUDevice:
        """The pipeline's device. Raises ArgumentError until the component has been added."""
        return (self._node or node_of(self)).gpu

    @property
    def stopping(self) -> bool:
        """Whether a long `process` should return."""
        return node_of(self).ending_since is not None

    def acquire(self, port: str | None = None) -> Frame:
        """Block until an output has a free slot, and return a frame to write and `emit`.

        `port` may be left out if there is one output.
        """
        return Frame((self._node or node_of(self)).outlet(port).acquire())

    def emit(
        self,
        frame: Frame,
        port: str | None = None,
        *,
        timestamp: float | None = None,
        meta: Any = None,
        like: Frame | None = None,
    ) -> None:
        """Send a frame from `acquire`, or an input frame through a Relay. Blocks while a "block" link is
        full.

        An acquired frame is released, unless it is held. Its number, timestamp and meta come from `like`,
        which may be a released frame, or else from the first input.
        """
        (self._node or node_of(self)).outlet_for(frame, port).emit(ticket_of(frame), timestamp, meta, like)

    def send(
        self,
        data: Any,
        port: str | None = None,
        *,
        timestamp: float | None = None,
        meta: Any = None,
        like: Frame | None = None,
    ) -> None:
        """Like `emit`, for a message or for arrays. Arrays are copied, and may be reused on return."""
        node_of(self).outlet(port).send(data, timestamp, meta, like)

    def end(self) -> None:
        """Make this call of `process` the last. Components before it end too, unless others need them."""
        node = node_of(self)
        node.may_be_left = False
        node.end()


def node_of(component: Component) -> Node:
    if component._node is None:
        raise ArgumentError(f"{type(component).__name__} is in no pipeline yet; do this in its start method")
    return component._node


def is_attached(component: Component) -> bool:
    return component._node is not None


def attach(component: Component, node: Node) -> None:
    component._node = node
