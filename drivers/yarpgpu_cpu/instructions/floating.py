"""IEEE arithmetic on doubles, floats, halves and bfloat16s."""

from __future__ import annotations

import struct
from functools import reduce

from yarpgpu_cpu.instructions.formats import (
    ROUNDINGS,
    SINGLE,
    FloatFormat,
    bounded,
    clamp,
    decode,
    flush,
    flush_result,
    format_of,
    read,
    write,
)
from yarpgpu_cpu.instructions.rounding import (
    excess,
    negate,
    overflow_error,
    redirect,
    to_odd,
    to_single,
    two_sum,
)
from yarpgpu_cpu.instructions.table import OpcodeTable, Spelling
from yarpgpu_cpu.instructions.words import each_element
from yarpgpu_cpu.llvm import F64, IrBuilder, IrValue, constant

FLOAT = OpcodeTable("Floating-Point Instructions")
HALF = OpcodeTable("Half Precision Floating-Point Instructions")


def _nearest(ir: IrBuilder, name: str, *x: IrValue) -> IrValue:
    return ir.intrinsic(name, *x) if name in ("fma", "sqrt") else ir.op("f" + name, *x)


def _widened(ir: IrBuilder, name: str, *x: IrValue) -> tuple[IrValue, IrValue | None]:
    """An operation on floats, done in doubles, with its error where that can change a later rounding."""
    x = tuple(ir.cast("fpext", operand, F64) for operand in x)
    if name == "fma":
        return two_sum(ir, ir.op("fmul", x[0], x[1]), x[2])
    # A product is exact. An inexact quotient or root is never so near a float as to round to it.
    return two_sum(ir, *x) if name == "add" else (_nearest(ir, name, *x), None)


def _double_error(ir: IrBuilder, name: str, nearest: IrValue, *x: IrValue) -> IrValue:
    if name == "sqrt":
        error = excess(ir, nearest, negate(ir, nearest), x[0])
    elif name == "div":
        remainder = excess(ir, negate(ir, nearest), x[1], x[0])
        error = ir.select(ir.compare("olt", x[1], 0), negate(ir, remainder), remainder)
        # Division by zero is exact, though its result is infinite.
        x = (x[0], ir.select(ir.compare("oeq", x[1], 0), nearest, x[1]))
    else:
        terms = (constant(nearest.type, 1), *x) if name == "add" else x
        error = excess(ir, *terms, negate(ir, nearest))
    return overflow_error(ir, nearest, error, *x)


def _rounded(ir: IrBuilder, name: str, rounding: str, *x: IrValue) -> IrValue:
    if rounding == "rn":
        return _nearest(ir, name, *x)
    if rounding == "rm" and name in ("add", "fma"):
        # Terms that cancel give -0 in this mode alone. Rounding the negated sum upwards gives that too.
        mirrored = (negate(ir, x[0]), *x[1:-1], negate(ir, x[-1]))
        return negate(ir, _rounded(ir, name, "rp", *mirrored))
    if x[0].type.bits == 32:
        wide, error = _widened(ir, name, *x)
        return to_single(ir, wide, rounding, error)
    nearest = _nearest(ir, name, *x)
    return redirect(ir, nearest, _double_error(ir, name, nearest, *x), rounding)


def _is_whole(a: IrValue) -> bool:
    """Whether a float is a literal whole number, other than zero and far from overflow."""
    if a.known is None:
        return False
    number: float = struct.unpack("<f", struct.pack("<I", a.known))[0]
    return number.is_integer() and 1 <= abs(number) < 2**64


def _fma_of_whole_numbers(ir: IrBuilder, rounding: str, x: IrValue, y: IrValue, z: IrValue) -> IrValue:
    """A directed fma without doubles. Maths libraries take floors this way, expf among them.

    With whole `y` and `z` nothing underflows. The error is x * y + gap + rest; where its first two terms all
    but cancel the third, they are within an ulp of each other and their fma is exact. So its sign is right.
    """
    if rounding == "rm":
        return negate(ir, _fma_of_whole_numbers(ir, "rp", negate(ir, x), y, negate(ir, z)))
    nearest = ir.intrinsic("fma", x, y, z)
    gap, rest = two_sum(ir, z, negate(ir, nearest))
    error = ir.op("fadd", ir.intrinsic("fma", x, y, gap), rest)
    # After an overflow `error` is NaN, and `overflow` is infinite unless `x` was infinite already.
    overflow = ir.intrinsic("fma", x, y, negate(ir, nearest))
    return redirect(ir, nearest, ir.select(ir.compare("ord", error, error), error, overflow), rounding)


@FLOAT.form(f"add|sub|mul {ROUNDINGS}? ftz? sat? f32", "T = T T")
@FLOAT.form(f"add|sub|mul {ROUNDINGS}? f64", "T = T T")
@FLOAT.form(f"fma|mad {ROUNDINGS} ftz? sat? f32", "T = T T T")
@FLOAT.form(f"fma|mad {ROUNDINGS} f64", "T = T T T")
@FLOAT.form(f"div {ROUNDINGS} ftz? f32", "T = T T")
@FLOAT.form(f"div {ROUNDINGS} f64", "T = T T")
@FLOAT.form(f"rcp {ROUNDINGS} ftz? f32|f64", "T = T")
@FLOAT.form(f"sqrt {ROUNDINGS} ftz? f32", "T = T")
@FLOAT.form(f"sqrt {ROUNDINGS} f64", "T = T")
def _arithmetic(ir: IrBuilder, s: Spelling, *operands: IrValue) -> IrValue:
    if s.type == "f64":
        s = s.without("ftz")  # rcp.f64 accepts .ftz, but ignores it.
    x = [read(ir, s, a) for a in operands]
    name, rounding = s.opcode, s.choice(ROUNDINGS, "rn")
    if s.type == "f32" and rounding != "rn" and len(x) == 3 and all(map(_is_whole, operands[1:])):
        return write(ir, s.without("ftz"), _fma_of_whole_numbers(ir, rounding, *x))
    if name == "mad":
        name = "fma"
    elif name == "rcp":
        name, x = "div", [constant(x[0].type, 1), x[0]]
    elif name == "sub" and rounding != "rn":
        name, x = "add", [x[0], negate(ir, x[1])]
    result = _rounded(ir, name, rounding, *x)
    if s.has("ftz") and s.type == "f32" and name in ("mul", "div", "fma"):
        # Should the doubling overflow, the result is either far from denormal or exactly zero.
        scaled = [term if index == 1 else ir.op("fadd", term, term) for index, term in enumerate(x)]
        doubled = ir.as_integer(_rounded(ir, name, rounding, *scaled))
        return flush_result(ir, SINGLE, ir.as_integer(clamp(ir, s, result)), doubled)
    return write(ir, s, result)


@HALF.form("add|sub|mul rn? ftz? sat? f16|f16x2", "T = T T")
@HALF.form("add|sub|mul rn? bf16|bf16x2", "T = T T")
def _half_arithmetic(ir: IrBuilder, s: Spelling, a: IrValue, b: IrValue) -> IrValue:
    # A float has over twice the digits, so rounding twice does no harm.
    return each_element(ir, s.type, lambda x, y: _arithmetic(ir, s, x, y), a, b)


@HALF.form("fma rn ftz? sat|relu? f16|f16x2", "T = T T T")
@HALF.form("fma rn relu? bf16|bf16x2", "T = T T T")
def _half_fma(ir: IrBuilder, s: Spelling, *operands: IrValue) -> IrValue:
    def element(*bits: IrValue) -> IrValue:
        x, y, z = (read(ir, s, a) for a in bits)
        if s.type.startswith("bf16"):  # Its products leave the range of a float.
            x, y, z = (ir.cast("fpext", value, F64) for value in (x, y, z))
        return write(ir, s, to_odd(ir, *two_sum(ir, ir.op("fmul", x, y), z)))

    return each_element(ir, s.type, element, *operands)


@FLOAT.form("abs|neg ftz? f32", "T = T")
@FLOAT.form("abs|neg f64", "T = T")
def _sign(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    x = read(ir, s, a)
    return ir.as_integer(ir.intrinsic("fabs", x) if s.opcode == "abs" else negate(ir, x))


@HALF.form("abs|neg ftz? f16|f16x2", "T = T")
@HALF.form("abs|neg bf16|bf16x2", "T = T")
def _half_sign(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    format_ = format_of(s.type)

    def element(x: IrValue) -> IrValue:
        x = flush(ir, format_, x) if s.has("ftz") else x
        return ir.op("and", x, ~format_.sign) if s.opcode == "abs" else ir.op("xor", x, format_.sign)

    return each_element(ir, s.type, element, a)


@FLOAT.form("copysign f32|f64", "T = T T")
def _copysign(ir: IrBuilder, s: Spelling, sign: IrValue, magnitude: IrValue) -> IrValue:
    return ir.as_integer(ir.intrinsic("copysign", ir.as_float(magnitude), ir.as_float(sign)))


def _pick(ir: IrBuilder, format_: FloatFormat, opcode: str, a: IrValue, b: IrValue) -> IrValue:
    """The bits of the lesser or greater. A NaN loses to a number, and -0 is less than +0."""
    if a.known is not None:
        a, b = b, a
    x, y = decode(ir, format_, a), decode(ir, format_, b)
    beats = "olt" if opcode == "min" else "ogt"
    if b.known is not None and b.known & ~format_.sign <= format_.beyond:
        # Against a constant, as in a clamp or a ReLU, one comparison does.
        weaker_zero = 0 if opcode == "min" else format_.sign
        wins = beats[:2] + "e" if b.known == weaker_zero else beats
        if format_.bits >= 32:
            return ir.as_integer(bounded(ir, wins, x, y))
        return ir.select(ir.compare(wins, x, y), a, b)
    best = ir.select(ir.op("or", ir.compare(beats, x, y), ir.compare("uno", y, y)), a, b)
    return ir.select(ir.compare("oeq", x, y), ir.op("or" if opcode == "min" else "and", a, b), best)


@FLOAT.form("min|max ftz? NaN? abs? f32", "T = T T T")
@FLOAT.form("min|max ftz? NaN? f32", "T = T T")
@FLOAT.form("min|max ftz? NaN? xorsign abs f32", "T = T T")
@FLOAT.form("min|max f64", "T = T T")
@HALF.form("min|max ftz? NaN? f16|f16x2", "T = T T")
@HALF.form("min|max ftz? NaN? xorsign abs f16|f16x2", "T = T T")
@HALF.form("min|max NaN? bf16|bf16x2", "T = T T")
@HALF.form("min|max NaN? xorsign abs bf16|bf16x2", "T = T T")
def _extreme(ir: IrBuilder, s: Spelling, *operands: IrValue) -> IrValue:
    format_ = format_of(s.type)

    def element(*given: IrValue) -> IrValue:
        bits = [flush(ir, format_, a) if s.has("ftz") else a for a in given]
        if s.has("abs"):
            bits = [ir.op("and", a, ~format_.sign) for a in bits]
        result = reduce(lambda a, b: _pick(ir, format_, s.opcode, a, b), bits)
        if s.has("xorsign"):
            result = ir.op("or", result, ir.op("and", ir.op("xor", *given), format_.sign))
        if s.has("NaN"):
            for a in bits:
                is_nan = ir.compare("sgt", ir.op("and", a, ~format_.sign), format_.beyond)
                result = ir.select(is_nan, format_.nan, result)
        return result

    return each_element(ir, s.type, element, *operands)


@FLOAT.form("testp finite|infinite|number|notanumber|normal|subnormal f32|f64", "pred = T")
def _testp(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    format_ = format_of(s.type)
    magnitude = ir.op("and", a, ~format_.sign)
    relation = {"infinite": "eq", "number": "sle", "notanumber": "sgt"}.get(s.flags[0], "slt")
    against_infinity = ir.compare(relation, magnitude, format_.beyond)
    if not s.choice("normal|subnormal"):
        return against_infinity
    subnormal = ir.compare("ult", ir.op("sub", magnitude, 1), (1 << format_.fraction) - 1)
    # PTX counts zero as normal.
    return subnormal if s.has("subnormal") else ir.op("and", against_infinity, ir.invert(subnormal))
