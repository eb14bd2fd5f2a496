"""Translates special registers, such as `%tid.x` and `%clock`."""

from __future__ import annotations

from yarpgpu_cpu.graph import Atom, Const
from yarpgpu_cpu.instructions import Unsupported
from yarpgpu_cpu.runtime.grid import WORKSPACE
from yarpgpu_cpu.translate.assembler import Assembler

_INDICES = {f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"}
_FIXED = {"%smid": 0, "%nsmid": 1, "%nwarpid": 32, "%gridid": 1}
_CLOCK_SHIFTS = dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), 0)
_CLOCK_SHIFTS |= {"%clock_hi": 32, "%globaltimer_hi": 32}
_LANE_MASKS = {"eq": (1, 0, 0), "lt": (1, 1, 0), "le": (2, 1, 0), "ge": (1, 1, -1), "gt": (2, 1, -1)}
"""The mask is `(the lane's bit * factor - less) ^ flip`."""


def special_register(code: Assembler, name: str) -> Atom:
    """A register that depends on the block's shape stays symbolic until `simplify_for_lanes`."""
    if name in _INDICES or name in ("%laneid", "%warpid", "%dynamic_smem_size"):
        return code.value("special", 32, detail=name[1:])
    if name in _FIXED:
        return Const(64, _FIXED[name])
    if name in _CLOCK_SHIFTS:
        return code.binary("lshr", code.value("clock", 64), _CLOCK_SHIFTS[name])
    if name.removeprefix("%lanemask_") in _LANE_MASKS:
        factor, less, flip = _LANE_MASKS[name[-2:]]
        bit = code.value("special", 32, detail="lanebit")
        return code.binary("xor", code.binary("sub", code.binary("mul", bit, factor), less), flip)
    if name in ("%envreg1", "%envreg2"):
        code.reads_grid_workspace = True
        return code.field(code.value("variable", 64, detail=WORKSPACE), 32 * (name == "%envreg1"), 32)
    raise Unsupported(f"{name} is not declared, and is not a special register that the cpu driver supports")
