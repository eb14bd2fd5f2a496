"""What any thread may ask of a pipeline, or change in it, while frames flow."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

from yarpgpu.compute.interface import IGPUDevice, session_of
from yarpgpu.errors import ArgumentError, Error
from yarpgpu.flow.engine.frame import Frame
from yarpgpu.flow.engine.graph import Node
from yarpgpu.flow.parts.ports import Relay
from yarpgpu.flow.stages.runs import Step
from yarpgpu.flow.stages.tuning import Parameter, Tuned


class Controls:
    def __init__(self, gpu: IGPUDevice) -> None:
        self.gpu = gpu
        self._nodes: dict[str, Node] = {}
        self._changing = threading.RLock()

    def set(self, stage: str | Node, /, **values: Any) -> None:
        """Change a stage's parameters for its next frame: all of them or, after an ArgumentError, none.

        `stage` may also name a part of a chain. Extra values belong to the stage, and variables to all users
        of the program. Values that would change the size of the results are refused.
        """
        tuned, part = self._find(stage)
        with self._changing:
            tuned.set(self.gpu, part, values)

    def get(self, stage: str | Node) -> dict[str, Any]:
        """A stage's parameters by name. For a program with variables, this waits for the device."""
        tuned, part = self._find(stage)
        return {each.name: each.value for each in tuned.parameters(self.gpu, part)}

    def parameters(self) -> dict[str, list[Parameter]]:
        """Every component's name, in the order of adding, with its parameters."""
        tuned = self._tuned()
        return {name: tuned[name].parameters(self.gpu, None) if name in tuned else [] for name in self._nodes}

    def reload(self, stage: str | Node | None = None) -> None:
        """Load a stage's programs again, or every stage's, and run them from the next frame.

        Values stay with their names. If a file does not compile, this raises ProgramError and all old code
        stays. So does a program's own if its new code does not fit the stage's inputs, values or ring.
        """
        stages = self._tuned().values()
        codes = dict.fromkeys(
            c for each in (stages if stage is None else self._find(stage)[:1]) for c in each.codes
        )
        with self._changing:
            try:
                edits = {}
                for code in codes:
                    edits[code] = code.prepare()
                with session_of(self.gpu).lock:
                    for code, edit in edits.items():
                        if not code.commit(edit):
                            code.reload()
                    users = [each.refresh() for each in stages if not codes.keys().isdisjoint(each.codes)]
            except Error as error:
                for each in stages:
                    if code in each.codes:
                        each.note(code, error)
                raise
        if misfit := next((each.error for each in users if each.error), None):
            raise misfit

    def errors(self) -> dict[str, Error]:
        """By stage: why it runs older code than its file has, or older values than `setargument` gave."""
        return {name: error for name, tuned in self._tuned().items() if (error := tuned.error)}

    def peek(self, stage: str | Node, port: str | None = None) -> Any:
        """A host copy of the last frame that a component has sent, by default from its first output.

        It is None for messages, before the first frame, after the pipeline's end, and while the frame's slot
        is being written again. A Relay gives its sender's last frame. Nothing is copied or kept until this
        is called.
        """
        node = self._node(stage)
        outlet = node.first_outlet if port is None else node.outlets.get(port)
        if outlet is None:
            raise ArgumentError(
                f"peek: {node.name} has no output{f' {port!r}' if port else ''}; name a sender"
            )
        while isinstance(outlet.declared, Relay):
            outlet = outlet.node.links[0].outlet
        if (ring := outlet.ring) is None:
            return None
        step = outlet.node.component
        if isinstance(step, Step) and step.run and (copies := step.run.copy_between(step)):
            return ring.assemble([each.numpy_async(overlap=True).result() for each in copies])
        with node.lock:
            ticket = ring.keep_newest()
        if ticket is None:
            return None
        frame = Frame(ticket)
        try:
            with contextlib.suppress(ArgumentError):  # The pipeline has ended, and released the frame.
                return frame.numpy()
        finally:
            frame.release()

    def _node(self, stage: str | Node) -> Node:
        node = self._nodes.get(stage.name if isinstance(stage, Node) else str(stage))
        if node is None or (isinstance(stage, Node) and node is not stage):
            raise ArgumentError(f"the pipeline has no stage {stage!r}; it has {', '.join(self._nodes)}")
        return node

    def _tuned(self) -> dict[str, Tuned]:
        steps = ((name, node.component) for name, node in self._nodes.items())
        return {name: step.tuned for name, step in steps if isinstance(step, Step) and step.tuned}

    def _find(self, stage: str | Node) -> tuple[Tuned, int | None]:
        """The stage, and the index of the part if the name is a part's."""
        tuned = self._tuned()
        if isinstance(stage, str) and stage not in self._nodes:
            owners = [name for name, each in tuned.items() if stage in each.part_names]
            if len(owners) > 1:
                raise ArgumentError(
                    f"{stage!r} is a part of {' and of '.join(owners)}; name one of those stages"
                )
            if owners:
                return tuned[owners[0]], tuned[owners[0]].part_names.index(stage)
        if (name := self._node(stage).name) not in tuned:
            raise ArgumentError(f"{name} runs no program; those that do are: {', '.join(tuned) or 'none'}")
        return tuned[name], None


def nodes_of(pipeline: Controls) -> dict[str, Node]:
    return pipeline._nodes
