"""The arithmetic of a linear texture filter, as a GPU does it.

NVIDIA documents only that a coordinate has 8 bits of fraction. The other rules here were fitted to the
answers of an H200, some of which tests/language/test_filtering.py replays.
"""

from __future__ import annotations

import struct
from functools import partial, reduce
from typing import NamedTuple

from yarpgpu_cpu.graph import Atom, Const, Var
from yarpgpu_cpu.runtime.textures import TextureHeader
from yarpgpu_cpu.translate.assembler import Assembler

FRACTION_BITS = 8
ZERO, WHOLE = Const(32, 0), Const(32, 1 << FRACTION_BITS)
_GUARD_BITS = 4
"""A float keeps this many bits below the last one of the largest texel in its plane."""
_SIGN = 1 << 31


class Corner(NamedTuple):
    """One of the texels around a place. x changes fastest in a list of them."""

    value: Atom
    """The bits of one channel, extended to 32."""
    weight: Atom
    """In 256ths."""
    is_touched: Atom
    """Whether it had any weight before rounding. That is enough for an infinity or a NaN to spread."""


def real(number: float, bits: int = 32) -> Const:
    return Const(bits, int.from_bytes(struct.pack("<f" if bits == 32 else "<d", number), "little"))


def choose(code: Assembler, condition: Atom, yes: Atom, no: Atom) -> Var:
    holds = condition if condition.bits == 1 else code.compare("ne", condition, 0)
    return code.value("select", yes.bits, holds, yes, no)


def weights(code: Assembler, fractions: list[Atom]) -> list[Atom]:
    """The corners' weights. A whole is split along z, then x, then y, and each split is rounded."""

    def split(total: Atom, fraction: Atom) -> list[Atom]:
        share = _shift_rounding(code, code.binary("mul", total, fraction), FRACTION_BITS)
        return [code.binary("sub", total, share), share]

    found: list[Atom] = []
    for plane in split(WHOLE, fractions[2]) if len(fractions) == 3 else [WHOLE]:
        left, right = split(plane, fractions[0])
        if len(fractions) == 1:
            return [left, right]
        # A tie goes to the first corner and to the last.
        lower_left, upper_left = split(left, code.binary("sub", WHOLE, fractions[1]))
        upper_right, lower_right = split(right, fractions[1])
        found += upper_left, upper_right, lower_left, lower_right
    return found


def _shift_rounding(code: Assembler, number: Atom, bits: int) -> Var:
    return code.binary("ashr", code.binary("add", number, 1 << (bits - 1)), bits)


def share_of(code: Assembler, number: Atom, full_scale: Atom) -> Var:
    share = code.compute("div.rn.f32", code.compute("cvt.rn.f32.s32", number), full_scale)
    return code.compute("max.f32", share, real(-1))


def widened(code: Assembler, header: TextureHeader[Atom], value: Atom) -> Var:
    return choose(code, header.is_half, code.compute("cvt.f32.f16", code.resize(value, 16)), value)


def blend_integers(code: Assembler, header: TextureHeader[Atom], corners: list[Corner]) -> Var:
    """The exact sum becomes an integer of 16 bits, and that a float."""
    add = partial(code.binary, "add")
    total = reduce(add, (code.binary("mul", corner.value, corner.weight) for corner in corners))
    # Bytes are stretched: by 65535 / (255 * 256), or by about 32767 / (127 * 256) if they are signed.
    unsigned = _shift_rounding(code, total, FRACTION_BITS)
    signed = _shift_rounding(code, add(code.binary("ashr", total, 4), code.binary("ashr", total, 12)), 3)
    stretched = add(total, choose(code, header.is_signed, signed, unsigned))
    number = choose(code, code.compare("eq", header.channel_bytes, 1), stretched, unsigned)
    return share_of(code, number, choose(code, header.is_signed, real(32767), real(65535)))


def blend_floats(code: Assembler, header: TextureHeader[Atom], corners: list[Corner]) -> Var:
    """Sums in fixed point, for which doubles are exact. Rounds to the texels' type, with ties away from 0.

    Subnormal float32 texels and results count as zeros. Subnormal halves are kept.
    """
    add, subtract, larger = (partial(code.binary, kind) for kind in ("add", "sub", "smax"))
    fraction_bits = choose(code, header.is_half, Const(32, 10), Const(32, 23))
    least = choose(code, header.is_half, Const(32, 127 - 14), ZERO)

    def exponent_of(value: Atom) -> Var:
        return code.binary("and", code.binary("lshr", value, 23), 255)

    def last_place(exponent: Atom, further: int) -> Var:
        return subtract(exponent, add(fraction_bits, 127 + further))

    sums, tops = [], []
    for start in range(0, len(corners), 4):
        plane, values = corners[start : start + 4], []
        for corner in plane:
            value = code.compute("mul.rn.ftz.f32", widened(code, header, corner.value), real(1))
            counts = code.binary(
                "or", code.compare("eq", exponent_of(value), 255), code.compare("ne", corner.weight, 0)
            )
            value = choose(code, code.binary("or", counts, code.compare("eq", value, _SIGN)), value, ZERO)
            values.append(choose(code, corner.is_touched, value, real(-0.0)))  # Adding -0 changes nothing.
        tops.append(reduce(larger, map(exponent_of, values), least))
        place = last_place(tops[-1], _GUARD_BITS)
        total: Atom = real(-0.0, 64)
        for corner, value in zip(plane, values, strict=True):
            units = _scaled(code, code.compute("cvt.f64.f32", value), place, -1)
            weight = code.compute("cvt.rn.f64.s32", larger(corner.weight, 1))
            total = code.compute("fma.rn.f64", code.compute("cvt.rzi.f64.f64", units), weight, total)
        sums.append(_scaled(code, total, subtract(place, FRACTION_BITS)))
    if len(sums) == 2:
        # The planes are aligned to an exponent that is a multiple of 4, and lose what is below.
        place = last_place(code.binary("and", larger(*tops), -4), _GUARD_BITS + FRACTION_BITS)
        floors = (code.compute("cvt.rmi.f64.f64", _scaled(code, each, place, -1)) for each in sums)
        sums = [_scaled(code, code.compute("add.rn.f64", *floors), place)]
    place = last_place(larger(exponent_of(code.compute("cvt.rz.f32.f64", sums[0])), least), 0)
    units = _scaled(code, sums[0], place, -1)
    half = code.binary("or", code.binary("and", units, _SIGN << 32), real(0.5, 64))
    rounded = _scaled(code, code.compute("cvt.rzi.f64.f64", code.compute("add.rn.f64", units, half)), place)
    return code.compute("cvt.rz.ftz.f32.f64", rounded)


def _scaled(code: Assembler, double: Atom, exponent: Atom, sign: int = 1) -> Var:
    """`double * 2 ** (sign * exponent)`."""
    biased = code.binary("add" if sign > 0 else "sub", Const(32, 1023), exponent)
    return code.compute("mul.rn.f64", double, code.binary("shl", code.resize(biased, 64), 52))
