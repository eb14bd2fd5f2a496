"""Accesses through addresses that follow no pattern: one vector check, and then scalars for each lane.

Gather instructions are no quicker than that on most processors, and much slower on some.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from yarpgpu_cpu.emit.memory import MemoryWriter
from yarpgpu_cpu.emit.values import evaluate
from yarpgpu_cpu.graph import Atom, BasicBlock, Const, Op, Var
from yarpgpu_cpu.llvm import IrBuilder, IrValue, constant, integer, undefined
from yarpgpu_cpu.plan import UNIFORM, GatherGroup, KernelPlan
from yarpgpu_cpu.tuning.ranges import Interval

_MAX_SCALE = 1 << 16
_FAR = 1 << 44
"""Further than any buffer is long, and near enough that the arithmetic on bounds cannot overflow."""


class _Indexing(NamedTuple):
    """An address that is the same in all lanes but for an index, `value`, times `scale`."""

    value: Atom
    signed: bool
    scale: int
    steps: list[Op]
    """The operations that lead from the extended index to the address."""


def _indexing(plan: KernelPlan, address: Atom, block: BasicBlock) -> _Indexing | None:
    """This looks only into `block`, since the operands of other blocks' operations may be gone."""
    value, scale, steps = address, 1, list[Op]()
    while isinstance(value, Var) and (op := value.op) and value.block is block and op.is_pure:
        varying = [arg for arg in op.args if plan.shapes[arg] != UNIFORM]
        match op.kind, op.args:
            case ("add", _) if len(varying) == 1:
                pass
            case ("mul" | "shl", [_, Const() as by]):
                scale *= by.signed if op.kind == "mul" else 1 << by.value
            case ("zext", [Var(op=Op(kind="zext", args=[narrow])) as inner]) if inner.block is block:
                return _Indexing(narrow, False, scale, steps)
            case ("sext" | "zext", [narrow]):
                return _Indexing(narrow, op.kind == "sext", scale, steps)
            case _:
                break
        value, steps = varying[0], [op, *steps]
    return _Indexing(value, True, scale, steps) if value.bits == 32 else None


def locate(
    memory: MemoryWriter, op: Op, low: int, span: int, *, write: bool
) -> tuple[IrValue, Callable[[], Iterator[IrValue]]]:
    """Check `span` bytes at each active lane's address plus `low`.

    Returns whether all fit, and a function that gives a safe host address for each lane where they do. Where
    it can, the check turns the bounds into bounds on the index, which is narrower than the address.
    """
    b, m, values, address, access = memory.b, memory.m, memory.values, op.args[0], op.detail
    root, found = m.plan.roots.get(address), _indexing(m.plan, address, m.basic_block)
    if not (root and found and 0 < found.scale <= _MAX_SCALE and found.scale % access.total == 0):
        addresses = b.op("add", values.vector(address), low)
        fits, host, offsets = memory.scattered(address, access, write=write, instead=(addresses, span))
        return fits, lambda: (b.offset(host, offset) for offset in _one_by_one(memory, offsets))

    origin = constant(integer(address.bits), 0)
    for step in found.steps:
        args = [values.first(arg) if m.plan.shapes[arg] == UNIFORM else origin for arg in step.args]
        (origin,) = evaluate(b, step, args)
    origin, bounds, bits = b.op("add", origin, low), m.bounds[root], found.value.bits
    offset = b.resize(b.op("sub", origin, b.resize(bounds.start, address.bits)), 64, signed=True)
    last = b.op("sub", bounds.writable if write else bounds.readable, span)

    def floor(nbytes: IrValue) -> IrValue:
        return b.op("sub", b.op("udiv", b.op("add", nbytes, 2 * _FAR * found.scale), found.scale), 2 * _FAR)

    possible = Interval.of_type(bits, signed=found.signed)
    least = b.intrinsic("smax", b.op("sub", 0, floor(offset)), possible.low)
    most = b.intrinsic("smin", floor(b.op("sub", last, offset)), possible.high)
    lowest, room = (b.splat(b.resize(n, bits), m.lanes) for n in (least, b.op("sub", most, least)))
    indices = values.vector(found.value)
    outside = m.compress(b.compare("ugt", b.op("sub", indices, lowest), room))
    fits = b.all_of(
        b.compare("ult", b.op("add", offset, _FAR), 2 * _FAR),
        b.compare("sle", least, most),
        b.compare("eq", b.op("and", origin, access.total - 1), 0),
        b.compare("eq", b.op("and", m.mask, outside), 0),
    )

    def pointers() -> Iterator[IrValue]:
        base = b.offset(bounds.host, offset)
        for index in _one_by_one(memory, b.select(m.expand(m.mask), indices, lowest)):
            yield b.offset(base, b.op("mul", b.resize(index, 64, signed=found.signed), found.scale))

    return fits, pointers


def _one_by_one(memory: MemoryWriter, numbers: IrValue) -> Iterator[IrValue]:
    """A vector's lanes as scalars. They go through memory, which is quicker than extracting each."""
    b, buffer = memory.b, memory.m.lane_buffer
    b.store(numbers, buffer, volatile=True)
    bits, step = numbers.type.bits, 64 if numbers.type.bits < 32 else numbers.type.bits
    for at in range(0, bits * numbers.type.lanes, step):
        word = b.load(integer(step), b.offset(buffer, at // 8), volatile=True)
        for shift in range(0, min(step, bits * numbers.type.lanes), bits):
            yield b.resize(b.op("lshr", word, shift), bits)


def gather_group(memory: MemoryWriter, first: Op, group: GatherGroup) -> None:
    """Each lane loads one word for all loads of the group."""
    b, values, word = memory.b, memory.values, integer(8 * group.size, memory.m.lanes)

    def slow() -> list[IrValue]:
        words = constant(word, 0)
        for op, distance in group.distances.items():
            addresses = b.op("add", values.vector(first.args[0]), distance - group.distances[first])
            memory.lane_by_lane("load", op, addresses)
            for n, loaded in enumerate(memory.loaded(op.detail)):
                placed = b.op("shl", b.resize(loaded, word.bits), 8 * (distance + n * op.detail.size))
                words = b.op("or", words, placed)
        return [words]

    def fast() -> list[IrValue]:
        words = undefined(word)
        for lane, pointer in enumerate(pointers()):
            words = b.insert(words, b.load(word.times(0), pointer), lane)
        return [words]

    fits, pointers = locate(memory, first, -group.distances[first], group.size, write=False)
    (words,) = values.either(fits, fast, slow)
    for op, distance in group.distances.items():
        for n, var in enumerate(op.results):
            values.define(var, _field(b, words, 8 * (distance + n * op.detail.size), var.bits))


def _field(b: IrBuilder, words: IrValue, start: int, bits: int) -> IrValue:
    """Long words are first cut into halves, since their fields are mostly used as 32-bit numbers."""
    if words.type.bits > 32 >= bits:
        words, start = b.resize(b.op("lshr", words, start // 32 * 32), 32), start % 32
        # Without this LLVM would undo the cut, and take each field from the long words.
        words = b.assign(words.type, f"freeze {words}")
    return b.resize(b.op("lshr", words, start), bits)
