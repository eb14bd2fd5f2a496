"""The rules for when an operation keeps a value *affine*, of the form `first + lane * stride`.

Sums and products by a constant keep that form exactly, modulo 2^bits. Extensions, clamps, comparisons and
divisions keep it only where the lanes do not straddle some boundary. For those a rule gives a *guard*: a
scalar test, on the first and last lane, that holds nearly always. Stride 0 means the same in every lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from yarpgpu_cpu.graph import Const, Op, to_signed
from yarpgpu_cpu.llvm import TRUE, IrBuilder, IrValue, constant


class Ramp(NamedTuple):
    """An affine operand of a guarded operation."""

    first: IrValue
    stride: int
    last_lane: IrValue

    def times(self, b: IrBuilder, step: int, plus: int = 0) -> IrValue:
        """`last_lane * step + plus`, in the operand's type."""
        if self.last_lane.known is not None:
            return constant(self.first.type, self.last_lane.known * step + plus)
        return b.op("add", b.op("mul", b.resize(self.last_lane, self.first.type.bits), step), plus)

    def last(self, b: IrBuilder) -> IrValue:
        return b.op("add", self.first, self.times(b, self.stride)) if self.stride else self.first

    def monotonic(self, b: IrBuilder, sign: str) -> IrValue:
        """Whether the lanes do not wrap round, read as signed ("s") or unsigned ("u")."""
        lowest = -(1 << self.first.type.bits - 1) if sign == "s" else 0
        if self.stride > 0:
            return b.compare(sign + "le", self.first, self.times(b, -self.stride, lowest - 1))
        return (
            b.compare(sign + "ge", self.first, self.times(b, -self.stride, lowest)) if self.stride else TRUE
        )


Guard = Callable[[IrBuilder, Sequence[Ramp], Callable[[list[IrValue]], IrValue]], IrValue]
"""Writes the test. It gets the operands, and a function that applies the operation to scalars."""


class StrideRule(NamedTuple):
    """Unless `picks` names an operand, the result's first lane is the operation on the first lanes."""

    stride: int
    guard: Guard | None = None
    picks: int | None = None


def rule(op: Op, strides: Sequence[int], lanes: int) -> StrideRule | None:
    """The rule for a pure operation whose operands have these strides. None if the result is not affine."""
    if not any(strides):
        return StrideRule(int(op.kind == "lane"))
    if (stride := linear(op, strides)) is not None:
        return StrideRule(to_signed(stride, op.results[0].bits))
    reaches = (abs(step) * (lanes - 1) >> arg.bits - 1 for step, arg in zip(strides, op.args, strict=True))
    if op.kind not in _GUARDED or any(reaches):
        return None
    return _GUARDED[op.kind](op, strides, lanes)


def linear(op: Op, strides: Sequence[int]) -> int | None:
    """The result's stride, if the operation is linear modulo 2^bits."""
    match op.kind, op.args:
        case ("add", _):
            return strides[0] + strides[1]
        case ("sub", _):
            return strides[0] - strides[1]
        case ("mul", [_, Const() as factor]):
            return strides[0] * factor.value
        case ("shl", [_, Const() as amount]):
            return strides[0] << amount.value
        case ("xor", [_, Const() as mask]) if mask.signed == -1:
            return -strides[0]
        case ("trunc", [_]):
            return strides[0]
    return None


def _monotonic(sign: str) -> Guard:
    return lambda b, ramps, _: b.all_of(*(ramp.monotonic(b, sign) for ramp in ramps))


def _same_at_both_ends(sign: str) -> Guard:
    """A monotonic function that agrees on the first and last lane is constant between them."""

    def guard(b: IrBuilder, ramps: Sequence[Ramp], apply: Callable[[list[IrValue]], IrValue]) -> IrValue:
        ends = apply([ramp.first for ramp in ramps]), apply([ramp.last(b) for ramp in ramps])
        return b.all_of(_monotonic(sign)(b, ramps, apply), b.compare("eq", *ends))

    return guard


def _extend(op: Op, strides: Sequence[int], lanes: int) -> StrideRule:
    return StrideRule(strides[0], _monotonic("s" if op.kind == "sext" else "u"))


def _shift_right(op: Op, strides: Sequence[int], lanes: int) -> StrideRule | None:
    sign, amount = "s" if op.kind == "ashr" else "u", op.args[1]
    if not isinstance(amount, Const):
        return None
    if strides[0] % (1 << amount.value) == 0:
        return StrideRule(strides[0] >> amount.value, _monotonic(sign))
    return StrideRule(0, _same_at_both_ends(sign)) if abs(strides[0]) * lanes <= 1 << amount.value else None


def _mask_bits(op: Op, strides: Sequence[int], lanes: int) -> StrideRule | None:
    """If the mask treats alike all bits in which lanes differ, it keeps the stride or cancels it."""
    stride, mask = strides[0], op.args[1]
    if not isinstance(mask, Const):
        return None
    low = (stride & -stride).bit_length() - 1
    bit, high = mask.value >> low & 1, low
    while high < mask.bits and mask.value >> high & 1 == bit:
        high += 1
    keeps = bit == (op.kind == "and")
    result = stride if keeps else -stride if op.kind == "xor" else 0
    if high == mask.bits:
        return StrideRule(result)
    if abs(stride) * lanes > 1 << high:
        return None
    limit = 1 << high
    return StrideRule(result, lambda b, r, _: b.compare("ult", b.op("xor", r[0].first, r[0].last(b)), limit))


def _compare(op: Op, strides: Sequence[int], lanes: int) -> StrideRule | None:
    """The answer changes between two lanes only if one operand overtakes the other within the slice."""
    step, ordered = strides[0] - strides[1], op.detail not in ("eq", "ne")
    if step == 0:
        return StrideRule(0, _monotonic(op.detail[0]) if ordered else None)
    if not ordered and abs(step) != 1:
        return None

    def guard(b: IrBuilder, ramps: Sequence[Ramp], apply: Callable[[list[IrValue]], IrValue]) -> IrValue:
        behind, ahead = ramps if step > 0 else reversed(ramps)
        lead = b.op("sub", ahead.first, behind.first)
        if not ordered:
            return b.compare("ugt", lead, ahead.times(b, 1))
        changes_on_equal = (op.detail[1:] in ("lt", "ge")) == (step > 0)
        stays = b.compare("uge", b.op("sub", lead, changes_on_equal), ahead.times(b, abs(step)))
        return b.all_of(_monotonic(op.detail[0])(b, ramps, apply), stays)

    return StrideRule(0, guard)


def _likelier(strides: Sequence[int]) -> int:
    """Which operand a clamp or a mirror picks away from the image's border."""
    return max((0, 1), key=lambda side: (strides[side] != 0, strides[side]))


def _clamp(op: Op, strides: Sequence[int], lanes: int) -> StrideRule:
    sign, side = op.kind[0], _likelier(strides)
    relation = sign + ("le" if op.kind.endswith("min") else "ge")
    if strides[0] == strides[1]:
        return StrideRule(strides[0], _monotonic(sign))

    def guard(b: IrBuilder, ramps: Sequence[Ramp], apply: Callable[[list[IrValue]], IrValue]) -> IrValue:
        # The gap between the two is linear, so only the end where it is narrowest needs a test.
        closing = (strides[side] > strides[1 - side]) == op.kind.endswith("min")
        ends = [ramp.last(b) if closing else ramp.first for ramp in ramps]
        return b.all_of(_monotonic(sign)(b, ramps, apply), b.compare(relation, ends[side], ends[1 - side]))

    return StrideRule(strides[side], guard, side)


def _select(op: Op, strides: Sequence[int], lanes: int) -> StrideRule:
    if strides[1] == strides[2]:
        return StrideRule(strides[1])
    side = _likelier(strides[1:])
    return StrideRule(strides[1 + side], lambda b, r, _: b.compare("ne", r[0].first, side), 1 + side)


def _often_straddled(period: int, reach: int) -> bool:
    return abs(period) < reach or (abs(period) < 4 * reach and period % reach != 0)


def _divide(op: Op, strides: Sequence[int], lanes: int) -> StrideRule | None:
    sign, stride, divisor = op.kind[0], strides[0], op.args[1]
    if strides[1] or (isinstance(divisor, Const) and _often_straddled(divisor.signed, abs(stride) * lanes)):
        return None

    def same_quotient(
        b: IrBuilder, ramps: Sequence[Ramp], apply: Callable[[list[IrValue]], IrValue]
    ) -> IrValue:
        dividend, by = ramps
        first, last = apply([dividend.first, by.first]), apply([dividend.last(b), by.first])
        if op.kind.endswith("rem"):
            first, last = b.op("sub", dividend.first, first), b.op("sub", dividend.last(b), last)
        orderly = dividend.monotonic(b, sign), b.compare("sgt", by.first, 0)
        return b.all_of(*orderly, b.compare("eq", first, last))

    return StrideRule(stride if op.kind.endswith("rem") else 0, same_quotient)


DIVISIONS = ("udiv", "sdiv", "urem", "srem")
_GUARDED: dict[str, Callable[[Op, Sequence[int], int], StrideRule | None]] = {
    **dict.fromkeys(("sext", "zext"), _extend),
    **dict.fromkeys(("lshr", "ashr"), _shift_right),
    **dict.fromkeys(("and", "or", "xor"), _mask_bits),
    **dict.fromkeys(("smin", "smax", "umin", "umax"), _clamp),
    **dict.fromkeys(DIVISIONS, _divide),
    "icmp": _compare,
    "select": _select,
}
