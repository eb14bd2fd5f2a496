"""Control structures and field access on top of `llvm.IrBuilder`, for the emitter and the runtime alike."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from yarpgpu_cpu.llvm import FALSE, I1, I32, I64, PTR, IrBuilder, IrType, IrValue, constant, undefined, vector


class Cell:
    """A mutable variable. LLVM keeps it in a register."""

    def __init__(self, b: IrBuilder, type_: IrType, initial: IrValue | int | None = None) -> None:
        self._b, self.type, self._pointer = b, type_, b.alloca(type_)
        if initial is not None:
            self.set(initial)

    def get(self) -> IrValue:
        return self._b.load(self.type, self._pointer)

    def set(self, value: IrValue | int) -> None:
        self._b.store(value if isinstance(value, IrValue) else constant(self.type, value), self._pointer)


class StructPointer:
    """A pointer to one of the structures of `runtime.layout`."""

    def __init__(self, b: IrBuilder, layout: type[ctypes.Structure], pointer: IrValue) -> None:
        self._b, self._layout, self.pointer = b, layout, pointer

    @classmethod
    def element(
        cls, b: IrBuilder, layout: type[ctypes.Structure], array: IrValue, index: IrValue
    ) -> StructPointer:
        return cls(b, layout, item(b, array, index, ctypes.sizeof(layout)))

    def at(self, field: str, offset: int = 0) -> IrValue:
        return self._b.offset(self.pointer, getattr(self._layout, field).offset + offset)

    def __getitem__(self, field: str) -> IrValue:
        return self._b.assign(I64, f"load i64, {self.at(field)}, align 8")

    def __setitem__(self, field: str, value: IrValue | int) -> None:
        word = self._b.resize(value, 64) if isinstance(value, IrValue) else constant(I64, value)
        self._b.statement(f"store {word}, {self.at(field)}, align 8")

    def follow(self, field: str) -> IrValue:
        return self._b.assign(PTR, f"load ptr, {self.at(field)}, align 8")

    def watch(self, field: str) -> IrValue:
        """Read a field that other threads write."""
        return self._b.assign(I64, f"load atomic i64, {self.at(field)} seq_cst, align 8")

    def update(self, field: str, operation: str, value: IrValue | int) -> IrValue:
        """`atomicrmw`, which gives the old value."""
        word = value if isinstance(value, IrValue) else constant(I64, value)
        return self._b.assign(I64, f"atomicrmw {operation} {self.at(field)}, {word} seq_cst")


def item(b: IrBuilder, array: IrValue, index: IrValue, size: int) -> IrValue:
    return b.offset(array, b.op("mul", b.resize(index, 64), size))


def compare_and_swap(b: IrBuilder, pointer: IrValue, expected: IrValue, new: IrValue) -> IrValue:
    """Returns the old value."""
    pair = b.assign(expected.type, f"cmpxchg {pointer}, {expected}, {new} seq_cst seq_cst")
    return b.assign(expected.type, f"extractvalue {{{expected.type}, i1}} {pair.text}, 0")


def gather(b: IrBuilder, element: IrType, pointers: IrValue) -> IrValue:
    """Load from every lane's pointer, including the lanes that are switched off."""
    type_ = element.times(pointers.type.lanes)
    name = f"llvm.masked.gather.{type_.mangled}.{pointers.type.mangled}"
    return b.call(
        type_, name, pointers, constant(I32, 1), constant(I1.times(type_.lanes), 1), undefined(type_)
    )


def expand(b: IrBuilder, mask: IrValue, lanes: Sequence[int | None] = ()) -> IrValue:
    """A mask as a vector of flags, for all lanes or for `lanes`, among which None is always off."""
    if b.has_avx512 and (
        not lanes or list(lanes) == list(range(lanes[0] or 0, mask.type.bits))[: len(lanes)]
    ):
        flags = b.reinterpret(mask, I1.times(mask.type.bits))
        return b.shuffle(flags, None, [lane or 0 for lane in lanes]) if lanes else flags
    # Elsewhere a bitcast would compile to slower code.
    bits = [0 if lane is None else 1 << lane for lane in lanes or range(mask.type.bits)]
    everywhere = b.splat(b.resize(mask, 32), len(bits))
    return b.compare(
        "eq", b.op("and", everywhere, vector(I32, bits)), vector(I32, [bit or 1 for bit in bits])
    )


def lowest_lane(b: IrBuilder, mask: IrValue) -> IrValue:
    """The number of the lowest set bit. The mask must not be empty."""
    return b.intrinsic("cttz", b.resize(mask, 32), FALSE)


def highest_lane(b: IrBuilder, mask: IrValue) -> IrValue:
    return b.op("sub", 31, b.intrinsic("ctlz", b.resize(mask, 32), FALSE))


@contextmanager
def repeat(b: IrBuilder) -> Iterator[Callable[[IrValue], None]]:
    """An endless loop. It yields `only_while(condition)`, which leaves the loop if the condition fails."""
    head, after = b.new_label("repeat"), b.new_label("done")

    def only_while(condition: IrValue) -> None:
        going_on = b.new_label("while")
        b.branch(condition, going_on, after)
        b.begin(going_on)

    b.jump(head)
    b.begin(head)
    yield only_while
    b.jump(head)
    b.begin(after)


@contextmanager
def count(b: IrBuilder, start: IrValue, stop: IrValue | int) -> Iterator[IrValue]:
    """A loop over a range that is not empty."""
    counter = Cell(b, start.type, start)
    with repeat(b) as only_while:
        index = counter.get()
        yield index
        following = b.op("add", index, 1)
        counter.set(following)
        only_while(b.compare("ult", following, stop))


@contextmanager
def each_lane(b: IrBuilder, mask: IrValue) -> Iterator[IrValue]:
    """A loop over the set bits of a mask that is not empty."""
    rest = Cell(b, mask.type, mask)
    with repeat(b) as only_while:
        lanes = rest.get()
        yield lowest_lane(b, lanes)
        lanes = b.op("and", lanes, b.op("sub", lanes, 1))
        rest.set(lanes)
        only_while(b.compare("ne", lanes, 0))


def leave_if(b: IrBuilder, condition: IrValue, label: str) -> None:
    """Jump to `label` if the condition holds, which is expected to be rare."""
    going_on = b.new_label("on")
    b.branch(condition, label, going_on, expect=False)
    b.begin(going_on)


def module_text(functions: dict[str, tuple[str, IrBuilder]]) -> str:
    """The IR of a module. `functions` maps each name to the function's signature and body."""
    declarations = {name: text for _, b in functions.values() for name, text in b.declarations.items()}
    parts = [text for name, text in declarations.items() if name not in functions]
    parts += (f"define {head} nounwind {{\n{b.body()}\n}}" for head, b in functions.values())
    return "\n".join(parts)
