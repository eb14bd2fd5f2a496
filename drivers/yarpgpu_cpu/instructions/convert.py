"""cvt: conversions between integers and floating-point formats."""

from __future__ import annotations

from yarpgpu_cpu.instructions.formats import DOUBLE, ROUNDINGS, SINGLE, bounded, decode, format_of, write
from yarpgpu_cpu.instructions.integer import INTEGERS
from yarpgpu_cpu.instructions.rounding import redirect, two_sum
from yarpgpu_cpu.instructions.table import OpcodeTable, Spelling
from yarpgpu_cpu.instructions.words import each_element, halves, join, limits, saturate, shift
from yarpgpu_cpu.llvm import F32, F64, FALSE, IrBuilder, IrValue, constant, integer

CONVERT = OpcodeTable("Data Movement and Conversion Instructions")

_INTEGERS = f"u8|s8|{INTEGERS}"
_TO_WHOLE = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_WHOLE = "|".join(_TO_WHOLE)


def _source(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    # .ftz concerns floats alone, and the GPU ignores it on the way to f16.
    return decode(ir, format_of(s.types[1]), a, ftz=s.has("ftz") and s.types[1] == "f32" and s.type != "f16")


def _result(ir: IrBuilder, s: Spelling, x: IrValue) -> IrValue:
    return write(ir, s if s.type == "f32" else s.without("ftz"), x)


@CONVERT.form(f"cvt sat? {_INTEGERS} {_INTEGERS}", "T = S")
def _integer_to_integer(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    bits, from_signed = int(s.type[1:]), s.types[1][0] == "s"
    if s.has("sat"):
        (low, high), (least, most) = limits(bits, s.signed), limits(a.type.bits, from_signed)
        if low > least:
            a = ir.intrinsic("smax", a, low)
        if high < most:
            a = ir.intrinsic("smin" if from_signed else "umin", a, high)
    return ir.resize(a, bits, signed=from_signed)


@CONVERT.form(f"cvt {ROUNDINGS} ftz? sat? f32 {_INTEGERS}", "T = S")
@CONVERT.form(f"cvt {ROUNDINGS} sat? f16|f64 {_INTEGERS}", "T = S")
@CONVERT.form(f"cvt {ROUNDINGS} bf16 {_INTEGERS}", "T = S")
def _integer_to_float(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    signed, rounding = s.types[1][0] == "s", s.choice(ROUNDINGS)
    cast = "sitofp" if signed else "uitofp"
    if a.type.bits < 64:
        float_will_do = s.type != "f64" and (a.type.bits < 32 or (s.type, rounding) == ("f32", "rn"))
        return _result(ir, s, ir.cast(cast, a, F32 if float_will_do else F64))
    if s.type != "f64":
        # Gather the bits that a double might lose into one that it keeps, so as to round only once.
        sticky = ir.op("and", ir.op("or", a, ir.op("add", ir.op("and", a, 0x7FF), 0x7FF)), ~0x7FF)
        size = ir.intrinsic("abs", a, FALSE) if signed else a
        a = ir.select(ir.compare("ult", size, 1 << 53), a, sticky)
    # Each half converts exactly. Before AVX-512 there is no vector conversion of 64-bit integers.
    low, high = halves(ir, a)
    x, error = two_sum(ir, ir.op("fmul", ir.cast(cast, high, F64), 2.0**32), ir.cast("uitofp", low, F64))
    return _result(ir, s, redirect(ir, x, error, rounding) if s.type == "f64" and rounding != "rn" else x)


def _truncate_to_64(ir: IrBuilder, x: IrValue) -> IrValue:
    """The integer part of a number below 2**64 in magnitude, modulo 2**64: fptosi is lane by lane on AVX2."""
    bits = ir.as_integer(ir.cast("fpext", x, F64))
    significand = ir.op("or", ir.op("shl", bits, 63 - DOUBLE.fraction), DOUBLE.sign)
    exponent = ir.op("lshr", ir.op("and", bits, DOUBLE.beyond), DOUBLE.fraction)
    magnitude = shift(ir, "lshr", significand, ir.op("sub", DOUBLE.bias + 63, exponent))
    return ir.select(ir.compare("slt", bits, 0), ir.op("sub", 0, magnitude), magnitude)


@CONVERT.form(f"cvt {_WHOLE} ftz? sat? {_INTEGERS} f32", "T = S")
@CONVERT.form(f"cvt {_WHOLE} sat? {_INTEGERS} f16|f64", "T = S")
@CONVERT.form(f"cvt {_WHOLE} {_INTEGERS} bf16", "T = S")
def _float_to_integer(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    """This conversion always saturates. llvm.fptosi.sat would do that too, but lane by lane."""
    bits, given = int(s.type[1:]), _source(ir, s, a)
    low, high = limits(bits, s.signed)
    x = given if s.has("rzi") else ir.intrinsic(_TO_WHOLE[s.choice(_WHOLE)], given)
    x = bounded(ir, "ogt", x, low)
    if bits < 32 or bits < x.type.bits:  # `high` is exact as a float.
        x = ir.select(ir.compare("olt", x, high), x, high)
        result = ir.resize(ir.cast("fptoui" if s.type == "u32" else "fptosi", x, integer(32)), bits)
    else:
        cast = "fptosi" if s.signed else "fptoui"
        result = _truncate_to_64(ir, x) if bits == 64 else ir.cast(cast, x, integer(32))
        result = ir.select(ir.compare("olt", x, high + 1), result, high)
    for_nan = 1 << bits - 1 if 64 in (bits, x.type.bits) else 0
    return result if for_nan == low else ir.select(ir.compare("uno", given, given), for_nan, result)


@CONVERT.form(f"cvt {_WHOLE}? ftz? sat? f32 f32", "T = S")
@CONVERT.form(f"cvt {_WHOLE}? sat? f64 f64", "T = S")
@CONVERT.form(f"cvt {_WHOLE}? sat? f16 f16", "T = S")
@CONVERT.form(f"cvt {_WHOLE}? bf16 bf16", "T = S")
@CONVERT.form("cvt ftz? sat? f32 f16", "T = S")
@CONVERT.form("cvt ftz? sat? f64 f32", "T = S")
@CONVERT.form("cvt sat? f64 f16", "T = S")
@CONVERT.form(f"cvt {ROUNDINGS}? ftz? f32 bf16", "T = S")
@CONVERT.form(f"cvt {ROUNDINGS}? f16|f64 bf16", "T = S")
@CONVERT.form(f"cvt {ROUNDINGS}? bf16 f16", "T = S")
@CONVERT.form(f"cvt {ROUNDINGS} ftz? sat? f32 f64", "T = S")
@CONVERT.form(f"cvt {ROUNDINGS} ftz? sat? f16 f32", "T = S")
@CONVERT.form(f"cvt {ROUNDINGS} sat? f16 f64", "T = S")
@CONVERT.form(f"cvt {ROUNDINGS} ftz? bf16 f32", "T = S")
@CONVERT.form(f"cvt {ROUNDINGS} bf16 f64", "T = S")
@CONVERT.form("cvt rn|rz relu satfinite? f16|bf16 f32", "T = S")
@CONVERT.form("cvt rn|rz satfinite f16|bf16 f32", "T = S")
def _float_to_float(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    x = _source(ir, s, a)
    if whole := s.choice(_WHOLE):
        x = ir.intrinsic(_TO_WHOLE[whole], x)
    return _result(ir, s, x)


@CONVERT.form("cvt rn|rz relu? satfinite? f16x2|bf16x2 f32", "T = S S")
@CONVERT.form("cvt rn satfinite relu? e4m3x2|e5m2x2 f32", "T = S S")
def _floats_to_pair(ir: IrBuilder, s: Spelling, high: IrValue, low: IrValue) -> IrValue:
    bits = format_of(s.type).bits
    return join(ir, [_float_to_float(ir, s, a) for a in (low, high)], bits, 2 * bits)


@CONVERT.form("cvt rn satfinite relu? e4m3x2|e5m2x2 f16x2", "T = S")
@CONVERT.form("cvt rn relu? f16x2 e4m3x2|e5m2x2", "T = S")
def _pair_to_pair(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    return each_element(ir, s.type, lambda element: _float_to_float(ir, s, element), a)


@CONVERT.form("cvt rn|rz relu? satfinite? tf32 f32", "T = S")
def _float_to_tf32(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    return ir.op("shl", _float_to_float(ir, s, a), 32 - format_of(s.type).bits)


@CONVERT.form("cvt rna satfinite? tf32 f32", "T = S")
def _float_to_tf32_ties_away(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    """Plain arithmetic on the bits, as on the GPU: a NaN that loses its payload becomes an infinity."""
    unit = 1 << SINGLE.fraction - format_of(s.type).fraction

    def finite(bits: IrValue) -> IrValue:
        return ir.compare("slt", ir.op("and", bits, ~SINGLE.sign), SINGLE.beyond)

    result = ir.op("and", ir.select(finite(a), ir.op("add", a, unit // 2), a), -unit)
    return ir.select(finite(result), result, ir.op("sub", result, unit)) if s.has("satfinite") else result


@CONVERT.form("cvt pack sat u16|s16 s32", "u32 = S S")
@CONVERT.form("cvt pack sat u8|s8|u4|s4|u2|s2 s32 b32", "u32 = S S b32")
def _pack(ir: IrBuilder, s: Spelling, high: IrValue, low: IrValue, rest: IrValue | None = None) -> IrValue:
    bits = int(s.type[1:])
    packed = join(ir, [saturate(ir, a, bits, s.signed) for a in (low, high)], bits)
    return packed if rest is None else ir.op("or", packed, ir.op("shl", rest, constant(rest.type, 2 * bits)))
