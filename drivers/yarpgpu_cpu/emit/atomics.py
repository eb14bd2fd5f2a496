"""Atomic operations: one lane after another, each atomic against the pool's other threads."""

from __future__ import annotations

from collections.abc import Callable

from yarpgpu_cpu.emit.gathers import locate
from yarpgpu_cpu.emit.memory import MemoryWriter
from yarpgpu_cpu.graph import Op, Window
from yarpgpu_cpu.idioms import Cell, compare_and_swap, each_lane, item, lowest_lane, repeat
from yarpgpu_cpu.instructions import look_up
from yarpgpu_cpu.llvm import PTR, IrBuilder, IrValue, constant, integer
from yarpgpu_cpu.plan import UNIFORM

_NATIVE = {"add": "add", "and": "and", "or": "or", "xor": "xor", "exch": "xchg", "min": "min", "max": "max"}


def _combine(b: IrBuilder, op: Op, old: IrValue, operands: list[IrValue]) -> IrValue:
    """The value that replaces `old`."""
    operation, type_ = op.detail.update.split(".")
    value = operands[0]
    match operation:
        case "exch":
            return value
        case "cas":
            return b.select(b.compare("eq", old, value), operands[1], old)
        case "inc":
            return b.select(b.compare("uge", old, value), 0, b.op("add", old, 1))
        case "dec":
            wraps = b.op("or", b.compare("eq", old, 0), b.compare("ugt", old, value))
            return b.select(wraps, value, b.op("sub", old, 1))
    # PTX ISA, "atom": on global memory add.f32 flushes subnormals; on shared memory it keeps them.
    flushes = type_ == "f32" and op.detail.space != "shared"
    return look_up(operation, ("ftz", type_) if flushes else (type_,)).apply(b, [old, value])[0]


def _swap_loop(b: IrBuilder, pointer: IrValue, bits: int, change: Callable[[IrValue], IrValue]) -> IrValue:
    seen = b.assign(integer(bits), f"load atomic i{bits}, {pointer} monotonic, align {bits // 8}")
    expected = Cell(b, seen.type, seen)
    with repeat(b) as only_while:
        old = expected.get()
        expected.set(compare_and_swap(b, pointer, old, change(old)))
        only_while(b.compare("ne", expected.get(), old))
    return expected.get()


def atomic(memory: MemoryWriter, op: Op) -> None:
    b, m, values, access, address = memory.b, memory.m, memory.values, op.detail, op.args[0]
    root = m.plan.certain_roots.get(address)
    # A block runs on one thread, so its shared memory needs no locked instruction.
    private = m.plan.variant.fast and (root.space if isinstance(root, Window) else access.space) == "shared"
    if op.results or not (private and m.inlines_gathers) or m.plan.shapes[address].stride == 0:
        _lane_after_lane(memory, op, private)
        return
    fits, places = locate(memory, op, 0, access.total, write=True)

    def unrolled() -> None:
        m.mask = constant(m.mask_type, -1)
        for lane, pointer in enumerate(places().pointers(m)):
            given = [b.extract(values.vector(operand), lane) for operand in op.args[1:]]
            b.store(_combine(b, op, b.load(given[0].type, pointer), given), pointer)
        m.mask = mask

    mask = m.mask
    values.either(b.all_of(fits, m.is_full()), unrolled, lambda: _lane_after_lane(memory, op, private))


def _lane_after_lane(memory: MemoryWriter, op: Op, private: bool) -> None:
    b, m, values, access = memory.b, memory.m, memory.values, op.detail
    address, bits = op.args[0], 8 * access.size
    element, table = integer(bits), m.worker.at("addresses")

    def slow() -> None:
        memory.lane_by_lane("resolve", op, address)

    if memory.has_fast_path(address, access) and not memory.is_in(address, "local"):
        fits, host, offsets = memory.scattered(address, access, write=True)
        values.either(fits, lambda: b.store(b.offset(host, offsets), table), slow)
    else:
        slow()
    m.put_data([values.vector(operand) for operand in op.args[1:]])

    def entry(lane: IrValue, index: int = 0) -> IrValue:
        return item(b, m.worker.at("data", index * m.lanes * access.size), lane, access.size)

    def operands(lane: IrValue) -> list[IrValue]:
        return [b.load(element, entry(lane, index)) for index in range(len(op.args) - 1)]

    def all_lanes(old: IrValue) -> IrValue:
        current = Cell(b, element, old)
        with each_lane(b, m.mask) as lane:
            b.store(current.get(), entry(lane, 2))
            current.set(_combine(b, op, current.get(), operands(lane)))
        return current.get()

    operation, type_ = access.update.split(".")
    if m.plan.shapes[address] == UNIFORM and not private:
        _swap_loop(b, b.load(PTR, item(b, table, lowest_lane(b, m.mask), 8)), bits, all_lanes)
    else:
        with each_lane(b, m.mask) as lane:
            pointer, given = b.load(PTR, item(b, table, lane, 8)), operands(lane)
            if private:
                old = b.load(element, pointer)
                b.store(_combine(b, op, old, given), pointer)
            elif operation in _NATIVE and "f" not in type_:
                name = "u" * (operation in ("min", "max") and type_[0] == "u") + _NATIVE[operation]
                old = b.assign(element, f"atomicrmw {name} {pointer}, {given[0]} seq_cst")
            else:
                old = _swap_loop(b, pointer, bits, lambda old: _combine(b, op, old, given))
            if op.results:
                b.store(old, entry(lane, 2))
    for result in op.results:
        values.define(result, b.load(element.times(m.lanes), m.worker.at("data", 2 * m.lanes * access.size)))
