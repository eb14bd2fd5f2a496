"""A program with two inputs, on each frame and the one before."""

from __future__ import annotations

from collections.abc import Mapping

from yarpgpu.compute.program import AnyProgram
from yarpgpu.flow.engine.frame import Frame
from yarpgpu.flow.parts.ports import PortKind, PortLayout
from yarpgpu.flow.stages.functions import ProgramStage


class Consecutive(ProgramStage):
    """A result has the number and time of the later frame. One slot of the sender's ring is always held."""

    can_follow = False

    def __init__(self, program: AnyProgram) -> None:
        super().__init__(program)
        self.inputs = ("in",)
        self._before: Frame | None = None

    def describe(self, *inputs: PortLayout) -> Mapping[str, PortKind]:
        return super().describe(*inputs, *inputs)

    def process(self, *frames: Frame) -> None:
        before, self._before = self._before, frames[0].hold()
        if before is not None:
            try:
                super().process(before, frames[0])
            finally:
                before.release()

    def recover(self) -> None:
        if self._before is not None:
            self._before.release()
        self._before = None

    def stop(self) -> None:
        self.recover()
        super().stop()
