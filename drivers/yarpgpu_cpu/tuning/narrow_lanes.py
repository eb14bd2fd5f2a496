"""Pass: find the vector operations that give the same result in lanes of 8 or 16 bits.

C++ computes on bytes as ints, and a register holds four times as many bytes. Assumes `group_gathers`. Sets
`plan.narrowed`. An operation is narrowed only as far as its operands already are, since packing costs more
than it saves.
"""

from __future__ import annotations

from yarpgpu_cpu.graph import Atom, Op
from yarpgpu_cpu.plan import VARYING, KernelPlan, Narrowing
from yarpgpu_cpu.tuning.ranges import Interval, Ranges

_MODULAR = {"add", "sub", "mul", "shl", "and", "or", "xor", "select"}
"""The low bits of the result depend only on the low bits of the operands."""
_ORDERED = {"smin", "smax", "umin", "umax", "lshr", "ashr", "icmp"}
_NOT_ON_BYTES = {"mul", "shl", "lshr", "ashr"}


def narrow_lanes(plan: KernelPlan) -> None:
    ranges, gathered = Ranges(plan), {op for group in plan.gathers.values() for op in group.distances}
    widths: dict[Atom, int] = {}
    """The lanes in which each vector is computed. A value that comes from scalars suits any."""

    def width(values: list[Atom]) -> int:
        return max((widths.get(value, 8) for value in values), default=8)

    for block in plan.kernel.blocks:
        for phi in block.phis:
            is_header = block.loop is not None and block.loop.header is block
            widths[phi.result] = phi.result.bits if is_header else width(list(phi.incoming.values()))
        for op in (op for op in block.ops if op.results and plan.shapes[op.results[0]] == VARYING):
            bits = op.results[0].bits
            if op.kind in ("sext", "zext", "trunc"):
                bits = min(bits, width(op.args))
            elif op.kind == "load" and plan.shapes[op.args[0]].stride in (2, 4):
                bits = max(bits, 8 * (plan.shapes[op.args[0]].stride or 0))
            elif op in gathered:
                bits = max(bits, 32)
            elif op.kind in _MODULAR | _ORDERED and (found := _narrowest(op, ranges, width(op.args))):
                plan.narrowed[op], bits = found, min(bits, found.bits)
            widths |= dict.fromkeys(op.results, bits)


def _narrowest(op: Op, ranges: Ranges, least: int) -> Narrowing | None:
    full = op.args[-1].bits
    if op.kind in _MODULAR:
        exact, order = [ranges[op.results[0]]], ""
    else:
        order = op.detail[0] if op.kind == "icmp" else "s" if op.kind in ("smin", "smax", "ashr") else "u"
        exact = [ranges[arg].read(full, signed=order != "u") for arg in op.args]
    hull = Interval(min(each.low for each in exact), max(each.high for each in exact))
    for bits in (8, 16):
        if bits < least or bits >= full or (bits == 8 and op.kind in _NOT_ON_BYTES):
            continue
        if op.kind in ("shl", "lshr", "ashr") and ranges[op.args[1]].high >= bits:
            continue
        for signed in (False, True):
            if hull.fits(bits, signed=signed):
                return Narrowing(bits, signed, _restated(op, "su"[not signed]) if order else op)
    return None


def _restated(op: Op, sign: str) -> Op:
    """An operation that reads its operands with this sign, and is otherwise the same."""
    if op.kind == "icmp":
        return Op(
            "icmp", op.results, op.args, op.detail if op.detail in ("eq", "ne") else sign + op.detail[1:]
        )
    kind = {"s": "ashr", "u": "lshr"}[sign] if op.kind.endswith("shr") else sign + op.kind[1:]
    return Op(kind, op.results, op.args)
