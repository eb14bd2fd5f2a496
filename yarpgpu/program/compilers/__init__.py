"""The CUDA compilers that this machine may have: Clang, NVRTC and nvcc."""

from __future__ import annotations

from collections.abc import Iterator

from yarpgpu.program.compilers.base import CompileError, Compiler, CompilerJob, CompilerOutput
from yarpgpu.program.compilers.clang import find_clang
from yarpgpu.program.compilers.nvcc import find_nvcc
from yarpgpu.program.compilers.nvrtc import find_nvrtc

__all__ = ["CompileError", "Compiler", "CompilerJob", "CompilerOutput", "available", "find_nvcc"]


def available(choice: str | None = None, *, for_gpu: bool = True) -> Iterator[Compiler]:
    """Those that `(compiler ...)` allows, in the order in which to try them.

    NVRTC comes before nvcc: it is ten times faster, and needs no host compiler.
    """
    nvidia = () if choice == "clang" else (find_nvrtc, find_nvcc)
    clang = () if choice == "nvrtc" else (find_clang,)
    for find in (*nvidia, *clang) if for_gpu else (*clang, *nvidia):
        if compiler := find():
            yield compiler
