"""Works out each output's size, starting from the sources, and allocates its ring."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence

from yarpgpu.base.messages import describe
from yarpgpu.base.meter import Meter
from yarpgpu.errors import ArgumentError, DeviceError
from yarpgpu.flow.engine.graph import Node, Outlet
from yarpgpu.flow.engine.hooks import Hooks
from yarpgpu.flow.engine.ring import Ring
from yarpgpu.flow.engine.waiting import Aborted, Control
from yarpgpu.flow.parts.ports import Buffer, Bundle, Message, PortKind, PortLayout, Relay


class Rings:
    """The rings of one pipeline. A ring is allocated at the start if its size is known, or at its first
    frame.
    """

    def __init__(self, control: Control, nodes: Sequence[Node]) -> None:
        """`nodes` are in topological order."""
        self._control = control
        self._closed = False
        self._undescribed = list(nodes)
        self._lock = threading.Lock()
        self._outlets: dict[Ring, Outlet] = {}
        for node in nodes:
            node.settle = self.settle

    def settle(self, outlet: Outlet | None = None, layout: PortLayout | None = None) -> None:
        """Record an output's layout, and allocate every ring whose size is now known. An error fails the
        pipeline.
        """
        with self._lock, Meter():
            if self._closed:  # A source that was left behind has its first frame at last.
                raise Aborted
            try:
                self._settle(outlet, layout)
            except Exception as error:
                self._control.fail(error)
                raise Aborted from None

    def close(self) -> None:
        with self._lock, self._control.lock:
            self._closed = True
            for ring in self._outlets:
                ring.close()

    def _settle(self, outlet: Outlet | None, layout: PortLayout | None) -> None:
        known = len(self._outlets)
        if outlet and layout:
            self._adopt(outlet, layout)
        for node in self._undescribed[:]:
            inputs = [link.outlet.layout for link in node.links if link.outlet.layout]
            if len(inputs) == len(node.links):
                self._undescribed.remove(node)
                self._describe(node, inputs)
            elif getattr(node.component.describe, "__func__", None) is Hooks.describe:
                for port, declared in node.component.outputs.items():
                    if port in node.outlets and _stands_alone(declared):
                        self._declare(node.outlets[port], declared, ())
        self._check_room()
        for ring in list(self._outlets)[known:]:
            try:
                self._control.faults.insist(ring.allocate)
            except (DeviceError, MemoryError) as error:
                raise DeviceError(_no_room(ring, str(error))) from None
            self._outlets[ring].ring = ring

    def _describe(self, node: Node, inputs: Sequence[PortLayout]) -> None:
        try:
            outputs = node.component.describe(*inputs)
            if not isinstance(outputs, Mapping):
                raise ArgumentError(f"describe returned {describe(outputs)}; return the outputs by name")
        except Exception as error:
            self._control.fail(error, node)
            raise
        for port, outlet in node.outlets.items():
            self._declare(outlet, outputs.get(port), inputs)

    def _declare(self, outlet: Outlet, declared: object, inputs: Sequence[PortLayout]) -> None:
        if outlet.declared is not None:
            return
        if not isinstance(declared, PortKind):
            raise ArgumentError(
                f"{outlet.name} is declared as {describe(declared)}; declare a Buffer(), a Bundle(), "
                "a Message() or a Relay()"
            )
        outlet.declared = declared
        if isinstance(declared, Relay):
            if not inputs:
                raise ArgumentError(f"{outlet.name} is a Relay, but a source has no input to pass on")
            outlet.layout = inputs[0]
        elif not isinstance(declared, Buffer) or declared.is_complete:
            self._adopt(outlet, declared)
        elif inputs and isinstance(inputs[0], Buffer):
            self._adopt(outlet, declared.like(inputs[0]))
        elif inputs and isinstance(inputs[0], Bundle) and declared.shape is declared.dtype is None:
            fields = {name: declared.like(field) for name, field in inputs[0].fields.items()}
            self._adopt(outlet, Bundle(inputs[0].make, **fields))

    def _adopt(self, outlet: Outlet, layout: PortLayout) -> None:
        outlet.layout = layout
        if not isinstance(layout, Message):
            node = outlet.node
            # An inline receiver ties a source to the device in any case.
            defers = not (node.links or node.guests) and any(link.policy != "block" for link in outlet.links)
            self._outlets[Ring(node, outlet.port, layout, node.settings.slots, defers=defers)] = outlet

    def _check_room(self) -> None:
        """Linux overcommits host memory, so an allocation that is too large would kill the process later."""
        limit, total = self._control.gpu.capabilities.memory_bytes, 0
        for ring in self._outlets:
            total += ring.nbytes
            if limit is not None and total > limit:
                raise DeviceError(
                    _no_room(ring, f"the rings need {total:,} bytes, and the device has {limit:,}")
                )


def _stands_alone(declared: object) -> bool:
    """Whether an output is known without the component's inputs."""
    return isinstance(declared, Bundle | Message) or (isinstance(declared, Buffer) and declared.is_complete)


def _no_room(ring: Ring, reason: str) -> str:
    return (
        f"the ring of {ring.name}, {ring.size} slots of {ring.nbytes // ring.size:,} bytes, does not fit "
        f"({reason}); give it fewer slots"
    )
