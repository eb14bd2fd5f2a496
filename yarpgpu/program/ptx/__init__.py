"""PTX text as a syntax tree. The core reads signatures from it; the cpu driver compiles it."""

from yarpgpu.program.ptx.parser import parse

__all__ = ["parse"]
