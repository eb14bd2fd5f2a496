"""Registers as C variables. Each holds plain bits, and an instruction's type says how to read them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from yarpgpu.ptx.syntax import TYPE_BITS, Float, Group, Integer, Not, Operand, Register, Symbol
from yarpgpu_opencl.translate.instructions.table import Untranslatable, c_type

_AXES = {"x": 0, "y": 1, "z": 2}
_INDICES = {"tid": "local_id", "ntid": "local_size", "ctaid": "group_id", "nctaid": "num_groups"}
SPECIAL = {
    **{f"%{name}.{axis}": f"get_{c}({n})" for name, c in _INDICES.items() for axis, n in _AXES.items()},
    "%laneid": "LANE",
    "%warpid": "(THREAD / 32)",
    "%lanemask_eq": "(1u << LANE)",
    "%lanemask_lt": "((1u << LANE) - 1)",
    "%lanemask_le": "((2u << LANE) - 1)",
    "%lanemask_ge": "(0 - (1u << LANE))",
    "%lanemask_gt": "(0 - (2u << LANE))",
    "WARP_SZ": "32",
}


class Registers:
    def __init__(self, value_of: Callable[[Symbol], str]) -> None:
        """`value_of` gives the C expression for a symbol that is not in SPECIAL."""
        self._value_of = value_of
        self._names: dict[Register, str] = {}

    def declarations(self) -> list[str]:
        """For the registers that have been used so far. A compiler may assume anything of an unset one."""
        by_type = defaultdict(list)
        for register, name in self._names.items():
            by_type[c_type(register.type, unsigned=True)].append(f"{name} = 0")
        return [f"{type_} {', '.join(names)};" for type_, names in by_type.items()]

    def read(self, operand: Operand, type_: str) -> str:
        """An expression of `c_type(type_)`, which needs no brackets around it."""
        wanted, bits = c_type(type_), TYPE_BITS.get(type_, 32)
        match operand:
            case Register():
                name = self._name(operand)
                return name if c_type(operand.type, unsigned=True) == wanted else f"(({wanted}){name})"
            case Not(inner):
                return f"(!{self.read(inner, type_)})"
            case Integer(value) if "f" not in type_ or not value:
                return f"(({wanted}){value % 2**bits}{'ul' if bits == 64 else 'u'})"
            case Float(value, width) if width == bits:
                return f"{value:#x}{'ul' if bits == 64 else 'u'}"
            case Symbol(name):
                return f"(({wanted}){SPECIAL.get(name) or self._value_of(operand)})"
            case Group("{", items):
                step = bits // len(items)
                parts = (
                    f"({wanted}){self.read(item, f'b{step}')} << {n * step}" for n, item in enumerate(items)
                )
                return f"(({wanted})({' | '.join(parts)}))"
        raise Untranslatable("such an operand")

    def write(self, operand: Operand, type_: str, value: str) -> str:
        """A statement. A register that is wider than a signed type gets its sign."""
        match operand:
            case Register():
                return f"{self._name(operand)} = ({c_type(type_)})({value});"
            case Symbol("_"):
                return ""
            case Group("{", items):
                step = TYPE_BITS[type_] // len(items)
                parts = (self.write(item, f"b{step}", f"whole >> {n * step}") for n, item in enumerate(items))
                return f"{{ {c_type(type_)} whole = {value}; {' '.join(parts)} }}"
        raise Untranslatable("such an operand")

    def _name(self, register: Register) -> str:
        return self._names.setdefault(register, f"r{len(self._names)}")
