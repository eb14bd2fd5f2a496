"""Finds the parameters that a kernel uses as texture or surface objects, which to C++ are mere integers."""

from __future__ import annotations

from collections import defaultdict
from typing import TypeAlias

from yarpgpu.ptx.graphs import reachable
from yarpgpu.ptx.operands import names_in, results, sources
from yarpgpu.ptx.syntax import Address, Function, Group, Instruction, Symbol

_OPCODES = {"tex": "", "tld4": "", "suld": "surface", "sust": "surface", "sured": "surface"}
_SHAPES = {"1d", "2d", "3d"}
_Origin: TypeAlias = tuple[str, int]
"""A register, or a parameter and an offset in it."""
_ELSEWHERE: _Origin = ("", 0)


def texture_uses(kernel: Function, functions: list[Function]) -> dict[str, str]:
    """`Parameter.texture_uses`, by the parameters' names. `functions` are all that the kernel reaches."""
    parameters = {parameter.name: parameter for parameter in kernel.parameters}
    uses: dict[str, set[str]] = defaultdict(set)
    for function in functions:
        steps = function.instructions
        fetches = [each for each in steps if each.opcode in _OPCODES and _SHAPES.intersection(each.modifiers)]
        origins = _origins(kernel.instructions if fetches and function is kernel else [])
        for each in fetches:
            places = (o.items[:1] for o in each.operands if isinstance(o, Group) and o.bracket == "[")
            handles = [(name.name, 0) for place in places for name in names_in(place)]
            for name, offset in reachable(handles, origins.__getitem__):
                if name in parameters:
                    uses[name].add(f"{offset}:" * parameters[name].is_array + _use(each))
                elif not origins[name, offset]:
                    for parameter in parameters:
                        uses[parameter].add("?:" + _use(each))
    return {name: " ".join(sorted(found)) for name, found in uses.items()}


def _origins(instructions: list[Instruction]) -> dict[_Origin, list[_Origin]]:
    """What each register may be a copy of."""
    origins: dict[_Origin, list[_Origin]] = defaultdict(list)
    for each in instructions:
        given = sources(each)[:2]
        for number, result in enumerate(results(each)):
            match each.opcode, given:
                case "mov" | "selp", _:
                    origins[result.name, 0] += ((name.name, 0) for name in names_in(given))
                case "ld", (Address(Symbol(name), offset), *_) if "param" in each.modifiers:
                    origins[result.name, 0].append((name, offset + 8 * number))
                case _:
                    origins[result.name, 0].append(_ELSEWHERE)
    return origins


def _use(fetch: Instruction) -> str:
    types = [word for word in fetch.modifiers if word in ("f16", "f16x2", "f32", "s32", "u32")]
    kind = _OPCODES[fetch.opcode] or ("float" if types and types[0][0] == "f" else "integer")
    if types[1:] == ["s32"] and "1d" in fetch.modifiers:
        kind = f"index.{kind}"
    return f"{min(_SHAPES.intersection(fetch.modifiers))}.{kind}"
