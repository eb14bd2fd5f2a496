"""Translates texture fetches and surface accesses into loads and stores. See `runtime/textures.py`.

CUDA programming guide, "Texture Fetching". The code reads the format and the modes from the header as it
runs, so one variant of a kernel serves every texture.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import NamedTuple

from yarpgpu.ptx import syntax
from yarpgpu.ptx.operands import ungroup
from yarpgpu.ptx.syntax import TYPE_BITS, Instruction
from yarpgpu_cpu.graph import Atom, BasicBlock, Const, MemoryAccess, Var
from yarpgpu_cpu.instructions import Unsupported
from yarpgpu_cpu.runtime.textures import ADDRESS_MODES, HEADER, TextureHeader
from yarpgpu_cpu.translate.assembler import Assembler
from yarpgpu_cpu.translate.filtering import (
    FRACTION_BITS,
    WHOLE,
    ZERO,
    Corner,
    blend_floats,
    blend_integers,
    choose,
    real,
    share_of,
    weights,
    widened,
)
from yarpgpu_cpu.translate.frames import CallFrame, element_layout
from yarpgpu_cpu.translate.memory import allow, operands

_GEOMETRIES = ("1d", "2d", "3d")
_FARTHEST = 1 << 24
"""Further coordinates are outside every texture, and a whole number of periods."""


class _Tap(NamedTuple):
    """One of the two texels that a coordinate lies between, on one axis."""

    offset: Atom
    """In bytes."""
    is_border: Atom
    is_touched: Atom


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
    times = partial(code.compute, "mul.rn.ftz.f32")
    x = choose(code, code.compute("setp.nan.f32", x, x), ZERO, x)
    x = code.compute("min.f32", code.compute("max.f32", x, real(-_FARTHEST)), real(_FARTHEST))
    x = code.compute("div.rn.f32", code.compute("cvt.rmi.f32.f32", times(x, header.steps)), header.steps)
    periods = times(x, choose(code, _is(code, header, "mirror"), real(0.5), real(1)))
    x = code.compute("sub.rn.f32", x, times(code.compute("cvt.rmi.f32.f32", periods), header.period))
    scale = code.binary("shl", choose(code, header.is_normalized, size, Const(32, 1)), FRACTION_BITS + 1)
    exact = code.compute("mul.rn.f64", code.compute("cvt.f64.f32", x), code.compute("cvt.rn.f64.s32", scale))
    halves = code.binary("smax", code.compute("cvt.rmi.s32.f64", exact), -2 * WHOLE.value)
    centre = choose(code, header.is_linear, Const(32, WHOLE.value - 1), ZERO)
    fixed = code.binary("ashr", code.binary("sub", halves, centre), 1)
    last = code.binary("shl", code.binary("sub", size, 1), FRACTION_BITS)
    return choose(code, _is(code, header, "clamp"), _clamped(code, fixed, last), fixed)


def _is(code: Assembler, header: TextureHeader[Atom], mode: str) -> Var:
    return code.compare("eq", header.address_mode, ADDRESS_MODES.index(mode))


def _clamped(code: Assembler, index: Atom, last: Atom) -> Var:
    return code.binary("smax", code.binary("smin", index, last), 0)


def _addressed(code: Assembler, header: TextureHeader[Atom], index: Atom, size: Atom) -> tuple[Atom, Atom]:
    """The texel that an index stands for, and whether it is the border instead.

    Where the texture repeats, `index` is at most one texel outside its first period.
    """
    last = code.binary("sub", size, 1)
    is_outside = code.value("icmp", 1, index, size, detail="uge")
    wrapped = choose(code, code.compare("slt", index, 0), last, code.binary("sub", index, size))
    mirrored = code.binary("smin", index, code.binary("sub", code.binary("add", size, last), index))
    moved = choose(code, _is(code, header, "mirror"), mirrored, index)
    moved = choose(code, is_outside, choose(code, _is(code, header, "wrap"), wrapped, moved), index)
    has_border = code.binary("or", _is(code, header, "border"), _is(code, header, "index"))
    return _clamped(code, moved, last), code.binary("and", is_outside, has_border)


def _axis(
    code: Assembler, header: TextureHeader[Atom], index: Atom, fraction: Atom, size: Atom, stride: Atom
) -> list[_Tap]:
    taps = []
    for step in (0, 1):
        is_touched = code.compare("ne", fraction, 0) if step else Const(1, 1)
        place, is_border = _addressed(code, header, code.binary("add", index, step), size)
        taps.append(_Tap(code.binary("mul", code.resize(place, 64), stride), is_border, is_touched))
    return taps


def _joined(code: Assembler, a: _Tap, b: _Tap) -> _Tap:
    return _Tap(*(code.binary(kind, *pair) for kind, *pair in zip(("add", "or", "and"), a, b, strict=True)))


def _offset(code: Assembler, header: TextureHeader[Atom], x_bytes: Atom, rest: list[Atom]) -> Atom:
    """The offset from the handle of a byte of a row. `rest` has any y and z."""
    offset = code.binary("add", code.resize(x_bytes, 64), HEADER.size)
    if not rest:
        return offset
    row = rest[0] if len(rest) == 1 else code.compute("mad.lo.u32", rest[1], header.height, rest[0])
    return code.compute("mad.wide.u32", row, _row_bytes(code, header), offset)


def _row_bytes(code: Assembler, header: TextureHeader[Atom]) -> Var:
    return code.binary("mul", header.width, code.binary("mul", header.channels, header.channel_bytes))


def _channel(code: Assembler, header: TextureHeader[Atom], handle: Atom, tap: _Tap, number: Atom) -> Var:
    """Loads the word that holds the channel, so that one load serves all formats."""
    offset = code.binary("add", tap.offset, code.resize(code.binary("mul", number, header.channel_bytes), 64))
    at = code.binary("add", code.binary("add", handle, HEADER.size), code.binary("and", offset, -4))
    word = code.value("load", 32, at, detail=MemoryAccess("global", 4))
    unused = code.binary("sub", Const(32, 32), code.binary("shl", header.channel_bytes, 3))
    below = code.binary("shl", code.binary("and", code.resize(offset, 32), 3), 3)
    top = code.compute("shl.b32", word, code.binary("sub", unused, below))
    value = choose(code, header.is_signed, *(code.compute(f"shr.{t}", top, unused) for t in ("s32", "u32")))
    return choose(code, tap.is_border, ZERO, value)


def _either(code: Assembler, word: Atom, yes: Callable[[], Atom], no: Callable[[], Atom]) -> Var:
    """As `choose`, but only one side runs."""
    result, otherwise, done = Var(32, "chosen"), BasicBlock(), BasicBlock()
    code.branch(code.compare("eq", word, 0), otherwise)
    code.move(result, yes())
    code.block.jump(done)
    code.block = otherwise
    code.move(result, no())
    code.enter(done)
    return result


def _fetch(frame: CallFrame, instruction: Instruction) -> None:
    """A loop over the channels. Each reads one texel, or with a linear filter two for each axis."""
    code, modifiers = frame.code, instruction.modifiers
    allow(instruction, *_GEOMETRIES, "v4", "f32", "s32", "u32", "base", "level")
    types = [modifier for modifier in modifiers if modifier in TYPE_BITS]
    if len(types) != 2:
        raise Unsupported("it needs the types of its result and its coordinates")
    # A texture has no mipmaps, so every level is the first.
    destination, place, *_ = operands(instruction, 2 + ("level" in modifiers))
    handle, coordinates = _place(frame, instruction, place, types[1])
    header = _header(code, handle)
    if types[1] == "s32" and len(coordinates) == 1:
        fine = BasicBlock()
        code.branch(_is(code, header, "index"), fine)
        code.fault("trap")  # A GPU would read zeros, and the core cannot follow every handle.
        code.block = fine
    code.count(200 + (100 << len(coordinates)))
    stride = code.resize(code.binary("mul", header.channels, header.channel_bytes), 64)
    taps: list[_Tap] = []
    fractions: list[Atom] = []
    for x, size in zip(coordinates, (header.width, header.height, header.depth), strict=False):
        index: Atom = x
        fraction: Atom = ZERO
        if types[1] == "f32":
            fixed = _fixed_point(code, header, x, size)
            index, fraction = (
                code.binary("ashr", fixed, FRACTION_BITS),
                code.binary("and", fixed, WHOLE.value - 1),
            )
        pair = _axis(code, header, index, fraction, size, stride)
        taps = [_joined(code, tap, new) for new in pair for tap in taps] or pair
        fractions.append(fraction)
        stride = code.binary("mul", stride, code.resize(size, 64))

    totals, number, again = [Var(32, "texel") for _ in range(4)], Var(32, "channel"), BasicBlock()
    for register in (*totals, number):
        code.move(register, ZERO)
    code.enter(again)
    value = first = _channel(code, header, handle, taps[0], number)

    def nearest() -> Var:
        share = partial(share_of, code, first, header.full_scale)
        return _either(code, header.full_scale, share, partial(widened, code, header, first))

    def linear() -> Var:
        values = first, *(_channel(code, header, handle, tap, number) for tap in taps[1:])
        corners = list(map(Corner, values, weights(code, fractions), (tap.is_touched for tap in taps)))
        blends = (partial(blend, code, header, corners) for blend in (blend_integers, blend_floats))
        return _either(code, header.full_scale, *blends)

    if types[0] == "f32":
        value = _either(code, header.is_linear, linear, nearest) if types[1] == "f32" else nearest()
    for each, total in enumerate(totals):
        code.move(total, choose(code, code.compare("eq", number, each), value, total))
    code.move(number, code.binary("add", number, 1))
    code.branch(code.value("icmp", 1, number, header.channels, detail="ult"), again)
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
        code.fault("surface", *(*coordinates, ZERO, ZERO)[:3])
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
