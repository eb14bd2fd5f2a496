"""Finds, checks and compiles programs, and says what their kernels take. See docs/programs.md."""

from yarpgpu.program.load import build, compile_program, load_program
from yarpgpu.program.model import Executable, Target

__all__ = ["Executable", "Target", "build", "compile_program", "load_program"]
