"""A table of instructions: for each, the spellings that it takes, its operands' types, and its C."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from yarpgpu.ptx.syntax import TYPE_BITS
from yarpgpu_opencl.translate.host import Features

_NAMES = {8: "char", 16: "short", 32: "int", 64: "long"}
_BITS = {**TYPE_BITS, "s16x2": 32, "u16x2": 32}

_Write = TypeVar("_Write", bound=Callable[..., str])


class Untranslatable(Exception):
    """The message names what the kernel uses. If it is empty, that is the instruction at hand."""


def c_type(type_: str, *, unsigned: bool = False) -> str:
    """The integer type that holds a PTX type. A float is held as its bits."""
    if type_ == "pred":
        return "bool"
    if _BITS.get(type_) not in _NAMES:
        raise Untranslatable(f"the type {type_}")
    is_signed = type_[0] == "s" and not (unsigned or type_.endswith("x2"))
    return "u" * (not is_signed) + _NAMES[_BITS[type_]]


class Spelling(NamedTuple):
    opcode: str
    modifiers: tuple[str, ...]
    device: Features

    @property
    def types(self) -> list[str]:
        return [word for word in self.modifiers if word in _BITS]

    @property
    def type(self) -> str:
        return self.types[0]

    @property
    def bits(self) -> int:
        return _BITS[self.type]

    def has(self, word: str) -> bool:
        return word in self.modifiers

    def choice(self, words: Iterable[str]) -> str:
        return next((word for word in words if word in self.modifiers), "")

    def named_type(self, letter: str) -> str:
        """T is the first type, S the last, and W twice as wide as T."""
        if letter == "W":
            return f"{self.type[0]}{2 * self.bits}"
        return {"T": self.type, "S": self.types[-1]}.get(letter, letter)


class Form(NamedTuple):
    opcodes: list[str]
    modifiers: str
    """A regular expression."""
    result: str
    operands: list[str]
    write: Callable[..., str]
    """Takes the Spelling and each operand's C, and gives the result's."""

    def expression(self, s: Spelling, operands: list[str]) -> str:
        """An instruction on pairs is the same on each half, unless its own function knows better."""
        if not s.type.endswith("x2") or s.opcode == "cvt":
            return self.write(s, *operands)
        single = s._replace(modifiers=tuple(word.removesuffix("x2") for word in s.modifiers))
        low, high = (
            self.write(single, *(f"(({c_type(single.type)})({each} >> {shift}))" for each in operands))
            for shift in (0, 16)
        )
        return f"upsample((ushort)({high}), (ushort)({low}))"


class Table:
    def __init__(self, forms: Iterable[Form] = ()) -> None:
        self.forms = list(forms)
        self._by_opcode = defaultdict(list)
        for form in self.forms:
            for opcode in form.opcodes:
                self._by_opcode[opcode].append(form)

    def form(self, pattern: str, signature: str) -> Callable[[_Write], _Write]:
        """`pattern` is as "mul lo|hi sat? s32", and `signature` as "W = T T"."""
        opcodes, *words = pattern.split()
        modifiers = "".join(rf"(?:\.(?:{word.rstrip('?')})){'?' * word.endswith('?')}" for word in words)
        result, _, *operands = signature.split()

        def add(write: _Write) -> _Write:
            self.forms.append(Form(opcodes.split("|"), modifiers, result, operands, write))
            return write

        return add

    def row(self, pattern: str, signature: str, template: str) -> None:
        """In `template`, a to d are the operands, and N is the first type's width.

        T is its C type, W one of twice the width, and U an unsigned one in which C does not overflow.
        """

        def write(s: Spelling, *operands: str) -> str:
            wide = c_type(s.named_type("W")) if "{W}" in template else ""
            names = {"T": c_type(s.type), "W": wide, "U": "ulong" if s.bits == 64 else "uint", "N": s.bits}
            return template.format(op=s.opcode, **names, **dict(zip("abcd", operands, strict=False)))

        self.form(pattern, signature)(write)

    def find(self, s: Spelling, count: int) -> Form:
        """The form for an instruction with `count` sources."""
        modifiers = "".join(f".{word}" for word in s.modifiers)
        for form in self._by_opcode.get(s.opcode, ()):
            if len(form.operands) == count and re.fullmatch(form.modifiers, modifiers):
                return form
        raise Untranslatable
