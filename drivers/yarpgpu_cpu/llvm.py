"""Writes LLVM IR as text, which is many times faster than building llvmlite's object tree.

Every operation takes scalars or vectors alike, so one lowering serves uniform and varying values. A Python
number is a constant of the other operand's type. No operation carries a flag that could make poison.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

_FLOAT_NAMES = {16: "half", 32: "float", 64: "double"}


class IrType(NamedTuple):
    kind: str
    """"i" for integers, "f" for floats, "p" for pointers."""
    bits: int
    lanes: int = 0
    """0 for a scalar."""

    @cache  # noqa: B019 - there are few types
    def __str__(self) -> str:
        name = f"i{self.bits}" if self.kind == "i" else "ptr" if self.kind == "p" else _FLOAT_NAMES[self.bits]
        return f"<{self.lanes} x {name}>" if self.lanes else name

    def times(self, lanes: int) -> IrType:
        return IrType(self.kind, self.bits, lanes)

    @property
    def mangled(self) -> str:
        """The type as it appears in the name of an intrinsic."""
        element = "p0" if self.kind == "p" else f"{self.kind}{self.bits}"
        return f"v{self.lanes}{element}" if self.lanes else element


def integer(bits: int, lanes: int = 0) -> IrType:
    return IrType("i", bits, lanes)


I1, I8, I32, I64 = (integer(bits) for bits in (1, 8, 32, 64))
F16, F32, F64 = (IrType("f", bits) for bits in (16, 32, 64))
PTR = IrType("p", 64)


class IrValue(NamedTuple):
    type: IrType
    text: str
    known: int | None = None
    """For an integer constant that is the same in every lane, its unsigned value."""

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def constant(type_: IrType, number: float) -> IrValue:
    """`number` in every lane. Integers wrap; floats round to the type."""
    known = None
    if type_.kind == "i":
        known = int(number) % (1 << type_.bits)
        text = str(known)
    elif type_.kind == "p":
        text = "null"
    else:
        code = {16: "e", 32: "f", 64: "d"}[type_.bits]
        (rounded,) = struct.unpack(code, struct.pack(code, number))
        text = "0x" + struct.pack(">d", rounded).hex()
    return IrValue(type_, f"splat ({type_.times(0)} {text})" if type_.lanes else text, known)


def vector(element: IrType, numbers: Sequence[int]) -> IrValue:
    """A constant with one integer for each lane."""
    name, modulus = str(element), 1 << element.bits
    items = ", ".join([f"{name} {number % modulus}" for number in numbers])
    return IrValue(element.times(len(numbers)), f"<{items}>")


def undefined(type_: IrType) -> IrValue:
    return IrValue(type_, "undef")


TRUE, FALSE = constant(I1, 1), constant(I1, 0)


class IrBuilder:
    """The body of one function, and the declarations that it needs."""

    def __init__(
        self, *, converts_half: bool = False, shuffles_in_pieces: bool = False, has_avx512: bool = False
    ) -> None:
        self.converts_half = converts_half
        """Whether the processor converts between half and float: any AArch64, or an x86 with F16C."""
        self.shuffles_in_pieces = shuffles_in_pieces
        """Whether the processor has AVX2. See `emit/interleave.py`."""
        self.has_avx512 = has_avx512
        """Whether it has AVX-512 with VBMI, which masks stores of bytes and permutes bytes at will."""
        self.declarations: dict[str, str] = {}
        self.label = "start"
        """The block being written."""
        self._allocas: list[str] = []
        self._lines: list[str] = ["start:"]
        self._count = 0

    def another(self) -> IrBuilder:
        """A builder for another function on the same processor."""
        return IrBuilder(
            converts_half=self.converts_half,
            shuffles_in_pieces=self.shuffles_in_pieces,
            has_avx512=self.has_avx512,
        )

    def body(self) -> str:
        return "\n".join(["entry:", *self._allocas, "  br label %start", *self._lines])

    def statement(self, text: str) -> None:
        self._lines.append("  " + text)

    def assign(self, type_: IrType, text: str) -> IrValue:
        self._count += 1
        self._lines.append(f"  %v{self._count} = {text}")
        return IrValue(type_, f"%v{self._count}")

    # Arithmetic

    def op(self, name: str, a: IrValue | float, b: IrValue | float) -> IrValue:
        """A binary instruction by its LLVM name: "add", "lshr", "fmul"..."""
        a, b = _alike(a, b)
        return self.assign(a.type, f"{name} {a}, {b.text}")

    def invert(self, a: IrValue) -> IrValue:
        return self.op("xor", a, -1)

    def compare(self, relation: str, a: IrValue | float, b: IrValue | float) -> IrValue:
        """`icmp` or `fcmp`, by the operands' type."""
        a, b = _alike(a, b)
        name = "fcmp" if a.type.kind == "f" else "icmp"
        return self.assign(I1.times(a.type.lanes), f"{name} {relation} {a}, {b.text}")

    def select(self, condition: IrValue, a: IrValue | float, b: IrValue | float) -> IrValue:
        a, b = _alike(a, b)
        return self.assign(a.type, f"select {condition}, {a}, {b}")

    def all_of(self, *conditions: IrValue) -> IrValue:
        result = TRUE
        for condition in dict.fromkeys(conditions):
            if condition != TRUE:
                result = condition if result == TRUE else self.op("and", result, condition)
        return result

    def intrinsic(self, name: str, first: IrValue, *rest: IrValue | float) -> IrValue:
        """`llvm.NAME`, overloaded on the type of `first`, which is also the result's."""
        others = [_alike(first, other)[1] for other in rest]
        return self.call(first.type, f"llvm.{name}.{first.type.mangled}", first, *others)

    def call(self, result: IrType | None, name: str, *arguments: IrValue, convention: str = "") -> IrValue:
        """Call a function, and declare it. With no `result` it is void; ignore the returned value."""
        head = f"{convention} {result or 'void'} @{name}"
        if name not in self.declarations:
            self.declarations[name] = f"declare {head}({', '.join(str(a.type) for a in arguments)})"
        text = f"call {head}({', '.join(map(str, arguments))})"
        if result is not None:
            return self.assign(result, text)
        self.statement(text)
        return FALSE

    def define(
        self,
        name: str,
        own: IrBuilder,
        parameters: Sequence[IrValue],
        result: IrValue | None = None,
        convention: str = "",
    ) -> None:
        """Define a function whose body is `own`, for `call`."""
        own.statement(f"ret {result or 'void'}")
        head = f"{convention} {result.type if result else 'void'} @{name}({', '.join(map(str, parameters))})"
        self.declarations |= own.declarations
        self.declarations[name] = f"define internal {head} noinline nounwind {{\n{own.body()}\n}}"

    # Conversions

    def cast(self, name: str, a: IrValue, element: IrType) -> IrValue:
        """A conversion by its LLVM name ("sitofp", "fpext"...), lane by lane, to the type `element`."""
        to = element.times(a.type.lanes)
        return a if to == a.type else self.assign(to, f"{name} {a} to {to}")

    def resize(self, a: IrValue, bits: int, *, signed: bool = False) -> IrValue:
        """Truncate or extend integers."""
        if a.known is not None:
            negative = signed and a.known >> a.type.bits - 1
            return constant(integer(bits, a.type.lanes), a.known - (negative << a.type.bits))
        return self.cast("trunc" if bits < a.type.bits else "sext" if signed else "zext", a, integer(bits))

    def reinterpret(self, a: IrValue, to: IrType) -> IrValue:
        """The same bits as another type, possibly with another number of lanes."""
        return a if to == a.type else self.assign(to, f"bitcast {a} to {to}")

    def as_float(self, a: IrValue) -> IrValue:
        return self.reinterpret(a, IrType("f", a.type.bits, a.type.lanes))

    def as_integer(self, a: IrValue) -> IrValue:
        return self.reinterpret(a, integer(a.type.bits, a.type.lanes))

    # Vectors

    def splat(self, a: IrValue, lanes: int) -> IrValue:
        if a.known is not None:
            return constant(a.type.times(lanes), a.known)
        return self.shuffle(self.reinterpret(a, a.type.times(1)), None, [0] * lanes)

    def shuffle(self, a: IrValue, b: IrValue | None, indices: Sequence[int]) -> IrValue:
        operands = f"{a}, {b or undefined(a.type)}, {vector(I32, indices)}"
        return self.assign(a.type.times(len(indices)), f"shufflevector {operands}")

    def join(self, vectors: list[IrValue]) -> IrValue:
        total = len(vectors) * vectors[0].type.lanes
        while len(vectors) > 1:
            padded = vectors + [undefined(vectors[0].type)] * (len(vectors) % 2)
            pairs = zip(padded[::2], padded[1::2], strict=True)
            vectors = [self.shuffle(x, y, range(min(2 * x.type.lanes, total))) for x, y in pairs]
        return vectors[0]

    def extract(self, a: IrValue, lane: IrValue | int) -> IrValue:
        index = constant(I32, lane) if isinstance(lane, int) else lane
        return self.assign(a.type.times(0), f"extractelement {a}, {index}")

    def insert(self, a: IrValue, item: IrValue, lane: IrValue | int) -> IrValue:
        index = constant(I32, lane) if isinstance(lane, int) else lane
        return self.assign(a.type, f"insertelement {a}, {item}, {index}")

    # Memory

    def alloca(self, type_: IrType, count: int = 1) -> IrValue:
        self._count += 1
        self._allocas.append(
            f"  %v{self._count} = alloca {type_}, i32 {count}, align {64 if type_.lanes else 16}"
        )
        return IrValue(PTR, f"%v{self._count}")

    def variable(self, initial: IrValue) -> IrValue:
        """An `alloca` that gets its first value, a constant, when the function starts."""
        pointer = self.alloca(initial.type)
        self._allocas.append(f"  store {initial}, {pointer}")
        return pointer

    def offset(self, pointer: IrValue, nbytes: IrValue | int) -> IrValue:
        index = constant(I64, nbytes) if isinstance(nbytes, int) else nbytes
        return self.assign(PTR.times(index.type.lanes), f"getelementptr i8, {pointer}, {index}")

    def load(self, type_: IrType, pointer: IrValue, *, volatile: bool = False) -> IrValue:
        return self.assign(type_, f"load {'volatile ' * volatile}{type_}, {pointer}, align 1")

    def store(self, a: IrValue, pointer: IrValue, *, volatile: bool = False) -> None:
        self.statement(f"store {'volatile ' * volatile}{a}, {pointer}, align 1")

    # Control flow

    def new_label(self, hint: str) -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.label = label

    def jump(self, label: str) -> None:
        self.statement(f"br label %{label}")

    def branch(self, condition: IrValue, yes: str, no: str, *, expect: bool | None = None) -> None:
        """`expect` marks the other way as rare, which keeps it off the hot path's registers and layout."""
        weights = ""
        if expect is not None:
            weights = f', !prof !{{!"branch_weights", i32 {1 + 999 * expect}, i32 {1000 - 999 * expect}}}'
        self.statement(f"br {condition}, label %{yes}, label %{no}{weights}")

    def phi(self, *incoming: tuple[IrValue, str]) -> IrValue:
        type_ = incoming[0][0].type
        return self.assign(type_, f"phi {type_} " + ", ".join(f"[{v.text}, %{at}]" for v, at in incoming))

    @contextmanager
    def when(self, condition: IrValue, *, expect: bool | None = None) -> Iterator[None]:
        """What is written inside runs only if the scalar `condition` holds."""
        inside, after = self.new_label("then"), self.new_label("endif")
        self.branch(condition, inside, after, expect=expect)
        self.begin(inside)
        yield
        self.jump(after)
        self.begin(after)


def _alike(a: IrValue | float, b: IrValue | float) -> tuple[IrValue, IrValue]:
    if isinstance(a, IrValue):
        return a, b if isinstance(b, IrValue) else constant(a.type, b)
    if isinstance(b, IrValue):
        return constant(b.type, a), b
    raise TypeError("one operand must be an IrValue, to give the type")
