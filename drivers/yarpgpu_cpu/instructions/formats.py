"""Floating-point formats, and conversions between their bits and LLVM's float and double.

Formats narrower than float are converted with integer arithmetic, unless the processor is known to have an
instruction. Without one, LLVM calls a C compiler's run-time library, which a Python process need not have.
"""

from __future__ import annotations

from typing import NamedTuple

from yarpgpu_cpu import jit
from yarpgpu_cpu.instructions.table import Spelling
from yarpgpu_cpu.llvm import F16, F32, F64, IrBuilder, IrValue, constant

ROUNDINGS = "rn|rz|rm|rp"


class FloatFormat(NamedTuple):
    bits: int
    fraction: int
    """The number of stored significand bits."""
    has_infinity: bool = True

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    @property
    def bias(self) -> int:
        return (1 << self.bits - self.fraction - 2) - 1

    @property
    def one(self) -> int:
        return self.bias << self.fraction

    @property
    def nan(self) -> int:
        """The NaN that a GPU makes."""
        return self.sign - 1

    @property
    def beyond(self) -> int:
        """The first magnitude that is not finite."""
        return self.sign - (1 << self.fraction) if self.has_infinity else self.nan


HALF, SINGLE, DOUBLE = FloatFormat(16, 10), FloatFormat(32, 23), FloatFormat(64, 52)
_FORMATS = {
    "e4m3": FloatFormat(8, 3, has_infinity=False),
    "e5m2": FloatFormat(8, 2),
    "f16": HALF,
    "bf16": FloatFormat(16, 7),
    "tf32": FloatFormat(19, 10),
    "f32": SINGLE,
    "f64": DOUBLE,
}


def format_of(type_: str) -> FloatFormat:
    """For a packed type, the format of each element."""
    return _FORMATS[type_.removesuffix("x2")]


def native(x: IrValue) -> FloatFormat:
    """The format of a float or a double."""
    return SINGLE if x.type.bits == 32 else DOUBLE


def flush(ir: IrBuilder, format_: FloatFormat, a: IrValue) -> IrValue:
    """The bits `a`, with a denormal turned to a zero of its sign."""
    if a.known is not None:
        return a if a.known & format_.beyond else constant(a.type, a.known & format_.sign)
    return ir.select(ir.compare("eq", ir.op("and", a, format_.beyond), 0), ir.op("and", a, format_.sign), a)


def flush_result(ir: IrBuilder, format_: FloatFormat, a: IrValue, doubled: IrValue) -> IrValue:
    """Flush the result `a`, given the bits that twice its exact value rounds to.

    The GPU rounds as if exponents had no limit, and then flushes. So some values that IEEE rounds up to the
    least normal number become zero.
    """
    tiny = ir.compare("slt", ir.op("and", doubled, format_.sign - 1), 2 << format_.fraction)
    return ir.select(tiny, ir.op("and", a, format_.sign), a)


def decode(ir: IrBuilder, format_: FloatFormat, a: IrValue, *, ftz: bool = False) -> IrValue:
    """The value of the bits `a`: a double if they are one, or else a float."""
    if ftz:
        a = flush(ir, format_, a)
    if format_.bits >= 32:
        return ir.as_float(a)
    if format_ == HALF and ir.converts_half:
        return ir.cast("fpext", ir.as_float(a), F32)
    a, gap = ir.resize(a, 32), SINGLE.fraction - format_.fraction
    if format_.bias == SINGLE.bias:
        return ir.as_float(ir.op("shl", a, gap))
    magnitude = ir.op("and", a, format_.sign - 1)
    shifted = ir.op("shl", magnitude, gap)
    normal = ir.op("add", shifted, SINGLE.bias - format_.bias << SINGLE.fraction)
    denormal = ir.op("fmul", ir.cast("sitofp", magnitude, F32), 2.0 ** (1 - format_.bias - format_.fraction))
    result = ir.select(ir.compare("slt", magnitude, 1 << format_.fraction), ir.as_integer(denormal), normal)
    is_finite = ir.compare("slt", magnitude, format_.beyond)
    result = ir.select(is_finite, result, ir.op("or", shifted, SINGLE.beyond))
    return ir.as_float(ir.op("or", result, ir.op("shl", ir.op("and", a, format_.sign), 32 - format_.bits)))


def encode(
    ir: IrBuilder, format_: FloatFormat, x: IrValue, rounding: str = "rn", *, finite: bool = False
) -> IrValue:
    """The bits of the float or double `x`, rounded once. With `finite`, overflow saturates."""
    if format_.bits >= x.type.bits:
        return ir.as_integer(ir.cast("fpext", x, F64) if format_ == DOUBLE else x)
    if format_ == SINGLE and rounding == "rn":
        return ir.as_integer(ir.cast("fptrunc", x, F32))
    if format_ == HALF and ir.converts_half and (x.type.bits, rounding, finite) == (32, "rn", False):
        return ir.as_integer(ir.cast("fptrunc", x, F16))
    source, bits = native(x), ir.as_integer(x)
    magnitude = ir.op("and", bits, source.sign - 1)
    scaled, dropped = _align(ir, source, format_, magnitude)
    unit = ir.op("shl", 1, dropped)
    half = ir.op("lshr", unit, 1)
    largest = constant(bits.type, format_.beyond - finite)
    if rounding == "rn":
        increment = ir.op("add", ir.op("sub", half, 1), ir.op("and", ir.op("lshr", scaled, dropped), 1))
    else:
        outwards = ir.compare("slt" if rounding == "rm" else "sge", bits, 0)
        if rounding == "rz":
            outwards = constant(outwards.type, 0)
        increment = ir.select(outwards, ir.op("sub", unit, 1), 0)
        may_overflow = ir.op("or", outwards, ir.compare("eq", magnitude, source.beyond))
        largest = ir.select(may_overflow, largest, format_.beyond - 1)
    result = ir.intrinsic("umin", ir.op("lshr", ir.op("add", scaled, increment), dropped), largest)
    result = ir.op("or", result, ir.op("and", ir.op("lshr", bits, source.bits - format_.bits), format_.sign))
    result = ir.select(ir.compare("sgt", magnitude, source.beyond), format_.nan, result)
    return ir.resize(result, 1 << (format_.bits - 1).bit_length())


def _align(
    ir: IrBuilder, source: FloatFormat, target: FloatFormat, magnitude: IrValue
) -> tuple[IrValue, IrValue]:
    """Returns (scaled, shift), such that `scaled >> shift` is the magnitude's bits in `target`."""
    gap = source.fraction - target.fraction
    if source.bias == target.bias:
        return magnitude, constant(magnitude.type, gap)
    # Each binade below the target's least normal one loses one more bit.
    least = source.bias - target.bias + 1
    exponent = ir.intrinsic("smin", ir.intrinsic("smax", ir.op("lshr", magnitude, source.fraction), 1), least)
    scaled = ir.op("sub", magnitude, ir.op("shl", ir.op("sub", exponent, 1), source.fraction))
    return scaled, ir.intrinsic("smin", ir.op("sub", gap + least, exponent), source.fraction + 2)


def bounded(ir: IrBuilder, relation: str, x: IrValue, limit: IrValue | float) -> IrValue:
    """`x` if it has this ordered relation to the constant `limit`. Otherwise, and for any NaN, `limit`."""
    # LLVM would make `fmaxnm` of the select, which lets a signalling NaN pass. On x86, LLVM 20 gets
    # `maximumnum` wrong.
    if jit.is_aarch64():
        return ir.intrinsic("maximumnum" if relation.startswith("og") else "minimumnum", x, limit)
    return ir.select(ir.compare(relation, x, limit), x, limit)


def clamp(ir: IrBuilder, s: Spelling, x: IrValue) -> IrValue:
    """Apply .sat, which turns NaN to 0, or .relu, which keeps it."""
    if s.has("sat"):
        x = bounded(ir, "ogt", x, 0)
        return ir.select(ir.compare("olt", x, 1), x, 1)
    return ir.select(ir.compare("ugt", x, 0), x, 0) if s.has("relu") else x


def read(ir: IrBuilder, s: Spelling, a: IrValue) -> IrValue:
    """An operand of the instruction's type as a number."""
    return decode(ir, format_of(s.type), a, ftz=s.has("ftz"))


def write(ir: IrBuilder, s: Spelling, x: IrValue) -> IrValue:
    """A number as a result of the instruction's type. If that is narrower, it is rounded as `s` says."""
    format_, rounding = format_of(s.type), s.choice(ROUNDINGS, "rn")
    x = clamp(ir, s, x)
    bits = encode(ir, format_, x, rounding, finite=s.has("satfinite"))
    if not s.has("ftz"):
        return bits
    if format_.bits >= x.type.bits:
        return flush(ir, format_, bits)
    return flush_result(ir, format_, bits, encode(ir, format_, ir.op("fadd", x, x), rounding))
