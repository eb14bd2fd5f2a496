"""The library functions that the driver provides, and the instructions that it refuses by name."""

from __future__ import annotations

from yarpgpu.ptx.syntax import Instruction

LIBRARY = {"vprintf": 2, "malloc": 1, "__cuda_syscall_aligned_malloc": 2, "free": 1, "__assertfail": 5}
"""The functions that the CUDA driver would link in, with their argument counts."""

NEED_A_GPU = {
    "the other texture instructions": ("tld4", "txq", "istypep", "sured", "suq"),
    "the other tensor core instructions": ("wgmma", "tcgen05", "movmatrix"),
    "clusters and asynchronous barriers": ("mbarrier", "mapa", "getctarank", "multimem"),
}

_REASONS = {opcode: f"{name} need a GPU" for name, opcodes in NEED_A_GPU.items() for opcode in opcodes}


def refusal(instruction: Instruction) -> str | None:
    if instruction.opcode == "barrier" and "cluster" in instruction.modifiers:
        return "clusters need a GPU"
    return _REASONS.get(instruction.opcode)
