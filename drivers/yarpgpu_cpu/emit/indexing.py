"""Takes an address apart into an origin and an index, which is narrower and so takes less code."""

from __future__ import annotations

from typing import NamedTuple

from yarpgpu_cpu.emit.values import Values, evaluate
from yarpgpu_cpu.graph import Atom, Const, Op, Var
from yarpgpu_cpu.llvm import I32, I64, PTR, IrBuilder, IrValue, constant, integer, vector
from yarpgpu_cpu.plan import UNIFORM, LaneShape
from yarpgpu_cpu.runtime.native import RARE_CALL


class Indexing(NamedTuple):
    """An address that is the same in all lanes but for an index, `value`, times `scale`."""

    value: Atom
    signed: bool
    scale: int
    steps: list[Op]
    """The operations that lead from the extended index to the address."""

    def origin(self, values: Values, bits: int) -> IrValue:
        """The address at index 0."""
        origin = constant(integer(bits), 0)
        for step in self.steps:
            args = [values.first(arg) if values.shapes[arg] == UNIFORM else origin for arg in step.args]
            (origin,) = evaluate(values.b, step, args)
        return origin


def indexing(values: Values, address: Atom) -> Indexing | None:
    def has_operands(value: Var) -> bool:
        """Those of other blocks' operations may be gone."""
        return value.block is values.m.basic_block or value in values.m.plan.lazy

    value, scale, steps = address, 1, list[Op]()
    while isinstance(value, Var) and (op := value.op) and has_operands(value) and op.is_pure:
        varying = [arg for arg in op.args if values.shapes[arg] != UNIFORM]
        match op.kind, op.args:
            case ("add", _) if len(varying) == 1:
                pass
            case ("mul" | "shl", [_, Const() as by]) if varying:
                scale *= by.signed if op.kind == "mul" else 1 << by.value
            case ("zext", [Var(op=Op(kind="zext", args=[narrow])) as inner]) if has_operands(inner):
                return Indexing(narrow, False, scale, steps)
            case ("sext" | "zext", [narrow]):
                return Indexing(narrow, op.kind == "sext", scale, steps)
            case _:
                break
        value, steps = varying[0], [op, *steps]
    return Indexing(value, True, scale, steps) if value.bits == 32 else None


def put_addresses(values: Values, address: Atom, plus: int = 0) -> None:
    """Hand each lane's address to the runtime. All accesses have this rare path, so they share its code."""
    b, m, shape = values.b, values.m, values.shapes[address]
    table, found = m.worker.at("addresses"), indexing(values, address)
    if address.bits == 64 and _is_ramp(shape):
        origin, scale, signed = values.first(address), shape.stride or 0, True
        ramp = [constant(I32, 0), constant(I32, 1)]
    elif address.bits == 64 and found and found.value.bits <= 32:
        origin, scale, signed, ramp = found.origin(values, 64), found.scale, found.signed, []
        if found.value.bits == 32 and _is_ramp(shape := values.shapes[found.value]):
            ramp = [values.first(found.value), constant(I32, shape.stride or 0)]
        else:
            b.store(b.resize(values.vector(found.value), 32, signed=signed), table)
    else:
        b.store(b.resize(b.op("add", values.vector(address), plus), 64), table)
        return

    own = IrBuilder()
    parameters = [IrValue(PTR, "%table"), IrValue(I64, "%origin")]
    if ramp:
        parameters += IrValue(I32, "%first"), IrValue(I32, "%stride")
        first, stride = (own.splat(each, m.lanes) for each in parameters[2:])
        indices = own.op("add", first, own.op("mul", stride, vector(I32, range(m.lanes))))
    else:
        indices = own.load(I32.times(m.lanes), parameters[0])
    offsets = own.op("mul", own.resize(indices, 64, signed=signed), scale % 2**64)
    own.store(own.op("add", own.splat(parameters[1], m.lanes), offsets), parameters[0])
    name = f"addresses.{len(ramp)}.{signed}.{scale % 2**64}"
    b.call_own(name, own, parameters, [table, b.op("add", origin, plus), *ramp], convention=RARE_CALL)


def _is_ramp(shape: LaneShape) -> bool:
    return shape.stride is not None and not shape.guarded
