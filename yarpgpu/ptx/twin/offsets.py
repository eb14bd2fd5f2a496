"""Analysis: how an address is built from its root, as far as that makes it cheaper to test."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from math import prod
from typing import NamedTuple

from yarpgpu.ptx.operands import elements, like, results, spaces
from yarpgpu.ptx.syntax import (
    TYPE_BITS,
    Address,
    Function,
    Instruction,
    Integer,
    Operand,
    Register,
    Symbol,
    Variable,
    lay_out,
)

WIDEST = 32
"""No access needs more alignment than this."""
_PASSES = 12
_LARGEST = 1 << 31


class Form(NamedTuple):
    """`root + index * stride + constant`, where the index has 32 bits."""

    root: int | None = None
    """The offset of a pointer among the parameters."""
    constant: int = 0
    stride: int = 0
    """Zero where there is no index."""
    is_signed: bool = False
    via: Register | None = None
    """The operand that is the index, or contains it."""


class Reach(NamedTuple):
    """The range of a number or, with a variable's name, of an offset from that."""

    least: int
    most: int
    variable: str = ""


class Offsets:
    def __init__(self, flat: Function, variables: Mapping[str, Variable], pointers: Collection[int]) -> None:
        self._variables, self._pointers = variables, pointers
        self._starts = dict(zip((p.name for p in flat.parameters), lay_out(flat.parameters), strict=True))
        instructions = [(each, results(each)) for each in flat.instructions]
        writes = Counter(register for _, written in instructions for register in written)
        self._forms: dict[Register, Form] = {}
        self._reaches: dict[Register, Reach] = {}
        self._loaded: dict[Register, Register] = {}
        self._indexed: set[Register] = set()
        for instruction, written in instructions:
            if len(written) == 1 and writes[written[0]] == 1 and instruction.operands[0] == written[0]:
                form = self._derive(instruction)
                if form and 0 <= form.stride < _LARGEST and abs(form.constant) < _LARGEST:
                    self._forms[written[0]] = form
                reach = self._derive_reach(instruction)
                if reach and 0 <= reach.least <= reach.most < 1 << min(TYPE_BITS[written[0].type], 32) - 1:
                    self._reaches[written[0]] = reach
            for register in written:
                if writes[register] == 1 and (origin := self._origin(instruction, register)):
                    self._loaded[register] = origin
        self._alignments = dict.fromkeys(writes, WIDEST)
        self._find_alignments(instructions)

    def form(self, operand: Operand) -> Form | None:
        if isinstance(operand, Integer):
            return Form(constant=operand.value)
        form = self._forms.get(operand) if isinstance(operand, Register) else None
        return form._replace(via=operand) if form and isinstance(operand, Register) else None

    def reach(self, operand: Operand) -> Reach | None:
        if isinstance(operand, Integer):
            return Reach(operand.value, operand.value) if 0 <= operand.value < _LARGEST else None
        if isinstance(operand, Symbol) and operand.name in self._variables:
            return Reach(operand.offset, operand.offset, operand.name)
        return self._reaches.get(operand) if isinstance(operand, Register) else None

    def index(self, address: Register) -> Register:
        """The register for the index of `address`. Add `copy_index` after each instruction."""
        step: Register | None = address
        while step and step not in self._indexed and self._forms.get(step, Form()).stride:
            self._indexed.add(step)
            step = self._forms[step].via
        return _index_of(address)

    def copy_index(self, instruction: Instruction) -> list[Instruction]:
        """Instructions that save the index, which may change before the address is used."""
        result = instruction.operands[0] if instruction.operands else None
        if not (isinstance(result, Register) and result in self._indexed and result in results(instruction)):
            return []
        via = self._forms[result].via or result
        index = _index_of(via) if TYPE_BITS[via.type] == 64 else via
        return [like(instruction, "mov.b32", _index_of(result), index, guard=instruction.guard)]

    def loaded_pointer(self, address: Operand) -> Register | None:
        """The word from memory to which `address` adds an offset, if there is just one."""
        return self._loaded.get(address) if isinstance(address, Register) else None

    def alignment(self, operand: Operand) -> int:
        """A power of two that divides the operand, provided that it divides each pointer parameter."""
        if isinstance(operand, Integer):
            return _lowest_bit(operand.value)
        if isinstance(operand, Symbol) and operand.name in self._variables:
            return _lowest_bit(self._variables[operand.name].alignment | operand.offset)
        return self._alignments.get(operand, 1) if isinstance(operand, Register) else 1

    def _pointer(self, instruction: Instruction) -> int | None:
        address = instruction.operands[-1]
        if instruction.opcode == "ld" and isinstance(address, Address) and isinstance(address.base, Symbol):
            start = self._starts.get(address.base.name)
            if start is not None and elements(instruction) in (("u64", 1), ("b64", 1), ("s64", 1)):
                return start + address.offset if start + address.offset in self._pointers else None
        return None

    def _derive(self, instruction: Instruction) -> Form | None:
        opcode, modifiers, given = instruction.opcode, instruction.modifiers, instruction.operands[1:]
        if (pointer := self._pointer(instruction)) is not None:
            return Form(pointer)
        if (
            not given
            or not modifiers
            or {"cc", "sat"}.intersection(modifiers)
            or modifiers[-1][0] not in "sub"
        ):
            return None
        first, is_signed = given[0], modifiers[-1] == "s32"
        factor = given[1].value if len(given) > 1 and isinstance(given[1], Integer) else 0
        is_index = (
            isinstance(first, Register) and TYPE_BITS.get(first.type) == 32 and modifiers[-1][1:] == "32"
        )
        if isinstance(first, Register) and is_index:
            if opcode == "cvt" and modifiers[:-1] in (("s64",), ("u64",)):
                return Form(None, 0, 1, is_signed, first)
            if modifiers[0] == "wide" and factor > 0:
                scaled = Form(None, 0, factor, is_signed, first)
                return _sum(scaled, self.form(given[-1])) if opcode == "mad" else scaled
        form = self.form(first)
        if form is None or modifiers[-1][1:] != "64" or spaces(instruction) not in ([], ["global"]):
            return None
        if opcode in ("mov", "cvta"):
            return form
        if opcode == "add":
            return _sum(form, self.form(given[-1]))
        if form.root is None and factor > 0 and (opcode == "shl" or (opcode, modifiers[0]) == ("mul", "lo")):
            factor = 1 << min(factor, 64) if opcode == "shl" else factor
            return form._replace(constant=form.constant * factor, stride=form.stride * factor)
        return None

    def _derive_reach(self, instruction: Instruction) -> Reach | None:
        opcode, modifiers, given = instruction.opcode, instruction.modifiers, instruction.operands[1:]
        types = [word for word in modifiers if word in TYPE_BITS]
        if not types or any(type_[0] not in "sub" or "f" in type_ for type_ in types) or "hi" in modifiers:
            return None
        a, b, *_ = *map(self.reach, given), None, None
        # Any wider result is cut short, or may be taken for a negative one.
        fits = 1 << min(TYPE_BITS[type_] for type_ in types) - 1
        if opcode in ("mov", "cvta", "cvt") and a and len(given) == 1 and a.most < fits:
            return a if not a.variable or fits >= _LARGEST else None
        if opcode in ("ld", "cvt") and types[-1] in ("u8", "u16", "b8", "b16") and types[0][0] in "ub":
            return Reach(0, (1 << TYPE_BITS[types[-1]]) - 1)
        if opcode == "and" and (mask := next((each for each in (b, a) if each and not each.variable), None)):
            return Reach(0, mask.most)
        if not (a and b) or max(a.most, b.most) >= fits or len(given) != 2:
            return None
        if opcode == "add" and not (a.variable and b.variable):
            return Reach(a.least + b.least, a.most + b.most, a.variable or b.variable)
        if a.variable or b.variable:
            return None
        if opcode == "shl" and b.most < 32:
            return Reach(a.least << b.least, a.most << b.most)
        if opcode == "shr":
            return Reach(0, a.most >> b.least)
        return Reach(a.least * b.least, a.most * b.most) if opcode == "mul" else None

    def _origin(self, instruction: Instruction, register: Register) -> Register | None:
        if instruction.opcode == "ld":
            return register if TYPE_BITS[elements(instruction)[0]] == 64 else None
        if instruction.opcode in ("mov", "cvta", "add") and spaces(instruction) in ([], ["global"]):
            found = [origin for each in instruction.operands[1:] if (origin := self.loaded_pointer(each))]
            return found[0] if len(found) == 1 else None
        return None

    def _find_alignments(self, instructions: list[tuple[Instruction, list[Register]]]) -> None:
        for _ in range(_PASSES):
            before = sum(self._alignments.values())
            for instruction, written in instructions:
                if any(self._alignments[register] > 1 for register in written):
                    alignment = (
                        self._result_alignment(instruction) if instruction.operands[0] in written else 1
                    )
                    for register in written:
                        self._alignments[register] = min(self._alignments[register], alignment)
            if before == sum(self._alignments.values()):
                return
        self._alignments.clear()

    def _result_alignment(self, instruction: Instruction) -> int:
        modifiers, given = instruction.modifiers, instruction.operands[1:]
        if self._pointer(instruction) is not None:
            return WIDEST
        if any(word in ("hi", "sat") or (word in TYPE_BITS and "f" in word) for word in modifiers):
            return 1
        opcode, each = instruction.opcode, [self.alignment(operand) for operand in given] or [1]
        if opcode in ("mov", "cvta", "cvt", "add", "sub", "or", "xor", "selp", "min", "max"):
            return min(each[:2])
        if opcode in ("mul", "mad"):
            return min(prod(each[:2]), WIDEST, *each[2:])
        if opcode == "shl":
            return _lowest_bit(each[0] << (given[-1].value if isinstance(given[-1], Integer) else 0) % 64)
        return max(each) if opcode == "and" else 1


def _index_of(address: Register) -> Register:
    return Register(f"{address.name}@index", "b32")


def _lowest_bit(value: int) -> int:
    return (value | WIDEST) & -(value | WIDEST)


def _sum(a: Form, b: Form | None) -> Form | None:
    if b is None or (a.stride and b.stride) or None not in (a.root, b.root):
        return None
    return (a if a.stride else b)._replace(
        root=b.root if a.root is None else a.root, constant=a.constant + b.constant
    )
