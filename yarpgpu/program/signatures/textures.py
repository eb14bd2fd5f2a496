"""Finds the parameters that a kernel uses as texture or surface objects, which to C++ are mere integers."""

from __future__ import annotations

from collections import defaultdict

from yarpgpu.ptx.graphs import reachable
from yarpgpu.ptx.operands import names_in, results, sources
from yarpgpu.ptx.syntax import Function, Group

_OPCODES = {"tex": "", "tld4": "", "suld": "surface", "sust": "surface", "sured": "surface"}


def texture_uses(kernel: Function) -> dict[str, str]:
    """`Parameter.texture_uses`, by the parameters' names. It does not follow a handle into a call."""
    instructions = kernel.instructions
    fetches = [each for each in instructions if each.opcode in _OPCODES]
    copies: dict[str, list[str]] = defaultdict(list)
    for each in instructions if fetches else ():
        if each.opcode in ("mov", "selp") or (each.opcode == "ld" and "param" in each.modifiers):
            for result in results(each):
                copies[result.name] += (name.name for name in names_in(sources(each)[:2]))
    uses: dict[str, set[str]] = defaultdict(set)
    for each in fetches:
        types = [word for word in each.modifiers if word in ("f16", "f16x2", "f32", "s32", "u32")]
        kind = _OPCODES[each.opcode] or ("float" if types and types[0][0] == "f" else "integer")
        if types[1:] == ["s32"] and "1d" in each.modifiers:
            kind = f"index.{kind}"
        places = (item.items[:1] for item in each.operands if isinstance(item, Group) and item.bracket == "[")
        handles = [name.name for place in places for name in names_in(place)]
        for name in reachable(handles, copies.__getitem__):
            uses[name].update(f"{word}.{kind}" for word in each.modifiers if word in ("1d", "2d", "3d"))
    return {name: " ".join(sorted(found)) for name, found in uses.items()}
