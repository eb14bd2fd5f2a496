"""Translates texture fetches and surface accesses into loads and stores. See `runtime/textures.py`.

CUDA programming guide, "Texture Fetching". The code reads the format and the modes from the header as it
runs, so one variant of a kernel serves every texture.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import fields
from typing import NamedTuple

from yarpgpu.ptx import syntax
from yarpgpu.ptx.operands import ungroup
from yarpgpu.ptx.syntax import TYPE_BITS, Instruction
from yarpgpu_cpu.graph import Atom, BasicBlock, Const, MemoryAccess, Var, const
from yarpgpu_cpu.instructions import Unsupported
from yarpgpu_cpu.runtime.textures import ADDRESS_MODES, HEADER, TextureHeader
from yarpgpu_cpu.translate.assembler import Assembler
from yarpgpu_cpu.translate.frames import CallFrame, element_layout
from yarpgpu_cpu.translate.memory import allow, operands

_GEOMETRIES = ("1d", "2d", "3d")
_ZERO = Const(32, 0)
_FRACTION_BITS = 8
_FARTHEST = 1 << 20
"""In texels. Further coordinates are outside every texture, and would overflow the fixed-point form."""


class _Tap(NamedTuple):
    """One of the two texels that a coordinate lies between, on one axis."""

    place: Atom
    weight: Atom
    """In 256ths. It is 0 on the border."""


def _real(number: float) -> Const:
    return Const(32, int.from_bytes(struct.pack("<f", number), "little"))


def _choose(code: Assembler, condition: Atom, yes: Atom, no: Atom) -> Var:
    holds = condition if condition.bits == 1 else code.compare("ne", condition, 0)
    return code.value("select", yes.bits, holds, yes, no)


def _header(code: Assembler, handle: Atom) -> TextureHeader[Atom]:
    access = MemoryAccess("global", 4, read_only=True)
    places = (code.binary("add", handle, 4 * number) for number in range(len(fields(TextureHeader))))
    return TextureHeader(*(code.value("load", 32, at, detail=access) for at in places))


def _place(
    frame: CallFrame, instruction: Instruction, operand: syntax.Operand, type_: str
) -> tuple[Atom, list[Atom]]:
    """The handle and the coordinates in `[handle, {x, y}]`."""
    dimensions = next((n for n, word in enumerate(_GEOMETRIES, 1) if word in instruction.modifiers), 0)
    given = ungroup((operand,))
    if not dimensions or len(given) - 1 not in (dimensions, dimensions + (dimensions == 3)):
        raise Unsupported("it needs a texture or surface object, and a coordinate for each dimension")
    return frame.read(given[0], "u64"), [frame.read(item, type_) for item in given[1 : 1 + dimensions]]


def _fixed_point(code: Assembler, header: TextureHeader[Atom], x: Atom, size: Atom) -> Atom:
    """A coordinate in 256ths of a texel: the nearest from a texel's centre if filtered, else the floor."""
    periods = code.compute("mul.rn.f32", x, _choose(code, _is(code, header, "mirror"), _real(0.5), _real(1)))
    whole = code.compute("mul.rn.f32", code.compute("cvt.rmi.f32.f32", periods), header.period)
    x = _choose(code, header.period, code.compute("sub.rn.f32", x, whole), x)
    scale = _choose(code, header.is_normalized, code.compute("cvt.rn.f32.u32", size), _real(1))
    x = code.compute("mul.rn.f32", x, scale)
    x = code.compute("min.f32", code.compute("max.f32", x, _real(-_FARTHEST)), _real(_FARTHEST))
    halves = code.compute("cvt.rmi.s32.f32", code.compute("mul.rn.f32", x, _real(2 << _FRACTION_BITS)))
    centre = _choose(code, header.is_linear, const(32, (1 << _FRACTION_BITS) - 1), _ZERO)
    return code.binary("ashr", code.binary("sub", halves, centre), 1)


def _is(code: Assembler, header: TextureHeader[Atom], mode: str) -> Var:
    return code.compare("eq", header.address_mode, ADDRESS_MODES.index(mode))


def _clamped(code: Assembler, index: Atom, last: Atom) -> Var:
    return code.binary("smax", code.binary("smin", index, last), 0)


def _tap(code: Assembler, header: TextureHeader[Atom], index: Atom, weight: Atom, size: Atom) -> _Tap:
    """Where the texture repeats, `index` is at most one texel outside its first period."""
    last = code.binary("sub", size, 1)
    is_inside = code.value("icmp", 1, index, size, detail="ult")
    wrapped = _choose(code, code.compare("slt", index, 0), last, code.binary("sub", index, size))
    mirrored = code.binary("smin", index, code.binary("sub", code.binary("add", size, last), index))
    moved = _choose(code, _is(code, header, "mirror"), mirrored, index)
    moved = _choose(code, is_inside, index, _choose(code, _is(code, header, "wrap"), wrapped, moved))
    outside = _choose(code, _is(code, header, "border"), _ZERO, weight)
    return _Tap(_clamped(code, moved, last), _choose(code, is_inside, weight, outside))


def _offset(code: Assembler, header: TextureHeader[Atom], x_bytes: Atom, rest: list[Atom]) -> Atom:
    """The offset from the handle of a byte of a row. `rest` has any y and z."""
    offset = code.binary("add", code.resize(x_bytes, 64), HEADER.size)
    if not rest:
        return offset
    row = rest[0] if len(rest) == 1 else code.compute("mad.lo.u32", rest[1], header.height, rest[0])
    return code.compute("mad.wide.u32", row, _row_bytes(code, header), offset)


def _row_bytes(code: Assembler, header: TextureHeader[Atom]) -> Var:
    return code.binary("mul", header.width, code.binary("mul", header.channels, header.channel_bytes))


def _channel(code: Assembler, header: TextureHeader[Atom], handle: Atom, offset: Atom, type_: str) -> Atom:
    """Loads the word that holds the channel, so that one load serves all formats."""
    at = code.binary("add", handle, code.binary("and", offset, -4))
    word = code.value("load", 32, at, detail=MemoryAccess("global", 4))
    unused = code.binary("sub", Const(32, 32), code.binary("shl", header.channel_bytes, 3))
    below = code.binary("shl", code.binary("and", code.resize(offset, 32), 3), 3)
    top = code.compute("shl.b32", word, code.binary("sub", unused, below))
    value = _choose(code, header.is_signed, *(code.compute(f"shr.{t}", top, unused) for t in ("s32", "u32")))
    if type_ != "f32":
        return value
    result, done, not_half = Var(32, "channel"), BasicBlock(), BasicBlock()
    code.move(result, value)
    code.branch(code.compare("eq", header.is_half, 0), not_half)
    code.move(result, code.compute("cvt.f32.f16", code.resize(value, 16)))
    code.enter(not_half)
    code.branch(code.compare("eq", header.full_scale, 0), done)
    share = code.compute("div.rn.f32", code.compute("cvt.rn.f32.s32", value), header.full_scale)
    code.move(result, code.compute("max.f32", share, _real(-1)))
    code.enter(done)
    return result


def _fetch(frame: CallFrame, instruction: Instruction) -> None:
    """A loop over the texels that have a share: one, or with a linear filter two for each axis."""
    code, modifiers = frame.code, instruction.modifiers
    allow(instruction, *_GEOMETRIES, "v4", "f32", "s32", "u32", "base", "level")
    types = [modifier for modifier in modifiers if modifier in TYPE_BITS]
    if len(types) != 2:
        raise Unsupported("it needs the types of its result and its coordinates")
    # A texture has no mipmaps, so every level is the first.
    destination, place, *_ = operands(instruction, 2 + ("level" in modifiers))
    handle, coordinates = _place(frame, instruction, place, types[1])
    header, one = _header(code, handle), Const(32, 1 << _FRACTION_BITS)
    is_linear = header.is_linear if types == ["f32", "f32"] else _ZERO
    code.count(300)
    axes = []
    for x, size in zip(coordinates, (header.width, header.height, header.depth), strict=False):
        index: Atom = x
        fraction: Atom = _ZERO
        if types[1] == "f32":
            fixed = _fixed_point(code, header, x, size)
            index = code.binary("ashr", fixed, _FRACTION_BITS)
            fraction = _choose(code, is_linear, code.binary("and", fixed, one.value - 1), _ZERO)
        first = _tap(code, header, index, code.binary("sub", one, fraction), size)
        axes.append((first, _tap(code, header, code.binary("add", index, 1), fraction, size)))

    totals, corner = [Var(32, "texel") for _ in range(4)], Var(32, "corner")
    for register in (*totals, corner):
        code.move(register, _ZERO)
    again, following = BasicBlock(), BasicBlock()
    code.enter(again)
    places: list[Atom] = []
    weight: Atom = Const(32, 1)
    for axis, (first, second) in enumerate(axes):
        is_second = code.binary("and", corner, 1 << axis)
        places.append(_choose(code, is_second, second.place, first.place))
        weight = code.binary("mul", weight, _choose(code, is_second, second.weight, first.weight))
    share = code.compute("mul.rn.f32", code.compute("cvt.rn.f32.s32", weight), _real(one.value ** -len(axes)))
    x_bytes = code.binary("mul", places[0], code.binary("mul", header.channels, header.channel_bytes))
    offset = _offset(code, header, x_bytes, places[1:])
    for number, total in enumerate(totals):
        if number in (1, 2):
            code.branch(code.compare("eq", header.channels, number), following)
        value = _channel(code, header, handle, offset, types[0])
        value = _choose(code, is_linear, code.compute("fma.rn.f32", share, value, total), value)
        code.move(total, _choose(code, weight, value, total))
        offset = code.binary("add", offset, code.resize(header.channel_bytes, 64))
    code.enter(following)
    code.move(corner, code.binary("add", corner, 1))
    corners = code.binary("shl", is_linear, len(axes))
    code.branch(code.value("icmp", 1, corner, corners, detail="ult"), again)
    frame.write_all(destination, totals, (types[0],) * 4)


def _surface(frame: CallFrame, instruction: Instruction) -> None:
    """`suld.b` and `sust.b`, which count x in bytes."""
    code, modifiers, stores = frame.code, instruction.modifiers, instruction.opcode == "sust"
    type_, count = element_layout(instruction)
    hints = "ca", "cg", "cs", "cv", "wb", "wt"
    allow(instruction, "b", type_, "v2", "v4", *_GEOMETRIES, "trap", "clamp", "zero", *hints)
    data, place = operands(instruction, 2)[:: -1 if stores else 1]
    handle, coordinates = _place(frame, instruction, place, "s32")
    header, access = _header(code, handle), MemoryAccess("global", TYPE_BITS[type_] // 8, count)
    values, done = [Var(8 * access.size, "element") for _ in range(count)], BasicBlock()
    if len(ungroup((data,))) != count:
        raise Unsupported(f"it moves {count} values")
    for value, item in zip(values, ungroup((data,)), strict=True):
        code.move(value, frame.read(item, type_) if stores else Const(value.bits, 0))
    ends = _row_bytes(code, header), header.height, header.depth
    inside: list[Atom] = []
    is_outside: Atom = Const(1, 0)
    for x, end, size in zip(coordinates, ends, (access.total, 1, 1), strict=False):
        inside.append(_clamped(code, x, code.binary("sub", end, size)))
        is_outside = code.binary("or", is_outside, code.value("icmp", 1, x, inside[-1], detail="ne"))
    if "zero" in modifiers:
        code.branch(is_outside, done)
    elif "clamp" not in modifiers:
        fine = BasicBlock()
        code.branch(code.binary("xor", is_outside, 1), fine)
        code.fault("surface", *(*coordinates, _ZERO, _ZERO)[:3])
        code.block = fine
    at = code.binary("add", handle, _offset(code, header, inside[0], inside[1:]))
    if stores:
        code.emit("store", [], [at, *values], access)
    else:
        for value, loaded in zip(
            values, code.emit("load", [values[0].bits] * count, [at], access), strict=True
        ):
            code.move(value, loaded)
    code.enter(done)
    if not stores:
        frame.write_all(data, values, (type_,) * count)


DECODERS: dict[str, Callable[[CallFrame, Instruction], None]] = {
    "tex": _fetch,
    "suld": _surface,
    "sust": _surface,
}
