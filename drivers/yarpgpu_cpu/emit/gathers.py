"""Accesses through addresses that follow no pattern: one vector check, and then scalars for each lane.

Gather instructions are no quicker than that on most processors, and much slower on some.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from yarpgpu_cpu.emit.indexing import indexing
from yarpgpu_cpu.emit.machine import VectorMachine
from yarpgpu_cpu.emit.memory import MemoryWriter
from yarpgpu_cpu.graph import Op, Var
from yarpgpu_cpu.idioms import each_lane, item
from yarpgpu_cpu.llvm import PTR, IrBuilder, IrType, IrValue, constant, integer, undefined
from yarpgpu_cpu.plan import GatherGroup
from yarpgpu_cpu.runtime.native import RARE_CALL
from yarpgpu_cpu.tuning.ranges import Interval

_MAX_SCALE = 1 << 16
_FAR = 1 << 44
"""Further than any buffer is long, and near enough that the arithmetic on bounds cannot overflow."""


class Places(NamedTuple):
    """A host address for each lane: `base` plus its index times `scale`."""

    base: IrValue
    indices: IrValue
    signed: bool = False
    scale: int = 1

    def pointers(self, m: VectorMachine) -> Iterator[IrValue]:
        return (self._pointer(m.b, self.base, index) for index in _one_by_one(m, self.indices))

    def load_in_loop(self, m: VectorMachine, type_: IrType) -> IrValue:
        """A word for each active lane, in a function that all such gathers share. It compiles sooner."""
        b, own, index_type = m.b, IrBuilder(), self.indices.type.times(0)
        base, indices, words = (IrValue(PTR, name) for name in ("%base", "%indices", "%words"))
        mask = IrValue(m.mask_type, "%mask")
        with each_lane(own, mask) as lane:
            index = own.load(index_type, item(own, indices, lane, index_type.bits // 8))
            word = own.load(type_.times(0), self._pointer(own, base, index))
            own.store(word, item(own, words, lane, type_.bits // 8))
        name, data = f"gather.{type_.mangled}.{index_type}.{self.signed}.{self.scale}", m.worker.at("data")
        b.store(self.indices, m.lane_buffer)
        arguments = self.base, m.lane_buffer, data, m.mask
        b.call_own(name, own, [base, indices, words, mask], arguments, convention=RARE_CALL)
        return b.load(type_, data)

    def _pointer(self, b: IrBuilder, base: IrValue, index: IrValue) -> IrValue:
        return b.offset(base, b.op("mul", b.resize(index, 64, signed=self.signed), self.scale))


def locate(
    memory: MemoryWriter, op: Op, low: int, span: int, *, write: bool
) -> tuple[IrValue, Callable[[], Places]]:
    """Check `span` bytes at each active lane's address plus `low`.

    Returns whether all fit, and a function that gives the host addresses where they do. Those of switched-off
    lanes are safe too, except for a load in rare code. Where it can, the check turns the bounds into bounds
    on the index, which is narrower than the address.
    """
    b, m, values, address, access = memory.b, memory.m, memory.values, op.args[0], op.detail
    root, found = m.plan.roots.get(address), indexing(values, address)
    if not (root and found and 0 < found.scale <= _MAX_SCALE and found.scale % access.total == 0):
        addresses = b.op("add", values.vector(address), low)
        fits, host, offsets = memory.scattered(address, access, write=write, instead=(addresses, span))
        return fits, lambda: Places(host, offsets)

    origin = b.op("add", found.origin(values, address.bits), low)
    indices, bounds = values.vector(found.value), m.bounds[root]
    narrowed = (
        m.plan.narrowed.get(found.value.op) if isinstance(found.value, Var) and found.value.op else None
    )
    if narrowed and not narrowed.signed:
        indices, found = b.resize(indices, narrowed.bits), found._replace(signed=False)
    bits = indices.type.bits
    offset = b.resize(b.op("sub", origin, b.resize(bounds.start, address.bits)), 64, signed=True)
    last = b.op("sub", bounds.writable if write else bounds.readable, span)

    def floor(nbytes: IrValue) -> IrValue:
        return b.op("sub", b.op("udiv", b.op("add", nbytes, 2 * _FAR * found.scale), found.scale), 2 * _FAR)

    possible = Interval.of_type(bits, signed=found.signed)
    least = b.intrinsic("smax", b.op("sub", 0, floor(offset)), possible.low)
    most = b.intrinsic("smin", floor(b.op("sub", last, offset)), possible.high)
    lowest, room = (b.splat(b.resize(n, bits), m.lanes) for n in (least, b.op("sub", most, least)))
    outside = m.compress(b.compare("ugt", b.op("sub", indices, lowest), room))
    fits = b.all_of(
        b.compare("ult", b.op("add", offset, _FAR), 2 * _FAR),
        b.compare("sle", least, most),
        b.compare("eq", b.op("and", origin, access.total - 1), 0),
        b.compare("eq", b.op("and", m.mask, outside), 0),
    )

    def places() -> Places:
        safe = indices if m.is_rare and not write else b.select(m.expand(m.mask), indices, lowest)
        return Places(b.offset(bounds.host, offset), safe, found.signed, found.scale)

    return fits, places


def _one_by_one(m: VectorMachine, numbers: IrValue) -> Iterator[IrValue]:
    """A vector's lanes as scalars. They go through memory, which is quicker than extracting each."""
    b, buffer = m.b, m.lane_buffer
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
            memory.lane_by_lane("load", op, first.args[0], distance - group.distances[first])
            for n, loaded in enumerate(memory.loaded(op.detail)):
                placed = b.op("shl", b.resize(loaded, word.bits), 8 * (distance + n * op.detail.size))
                words = b.op("or", words, placed)
        return [words]

    def fast() -> list[IrValue]:
        if memory.m.is_rare:
            return [places().load_in_loop(memory.m, word)]
        words = undefined(word)
        for lane, pointer in enumerate(places().pointers(memory.m)):
            words = b.insert(words, b.load(word.times(0), pointer), lane)
        return [words]

    fits, places = locate(memory, first, -group.distances[first], group.size, write=False)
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
