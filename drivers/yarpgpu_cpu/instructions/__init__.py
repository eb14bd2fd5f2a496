"""Lowerings of the pure PTX instructions, in tables by family. `table.Form` explains the notation."""

from yarpgpu_cpu.instructions.index import look_up, look_up_instruction
from yarpgpu_cpu.instructions.table import Lowering, Unsupported

__all__ = ["Lowering", "Unsupported", "look_up", "look_up_instruction"]
