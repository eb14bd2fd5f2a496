"""Instructions on integers, bits and predicates. The functions that they call are in integers.cl.

C leaves signed overflow and division by zero undefined, and OpenCL takes a shift's count modulo the width.
PTX wraps, gives all ones, and clamps the count.
"""

from __future__ import annotations

from yarpgpu_opencl.translate.instructions.table import Spelling, Table, c_type

TABLE = Table()
SIGNED, UNSIGNED, BITS = "s16|s32|s64", "u16|u32|u64", "b16|b32|b64"
INTEGERS = f"{SIGNED}|{UNSIGNED}"
WHOLE = f"s8|u8|{INTEGERS}"
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RELATIONS = RELATIONS | {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_NARROW, _WORDS = "s16|s32|u16|u32", "s32|u32|s64|u64"
_ANY = f"{INTEGERS}|{BITS}|f32|f64"
_LOW_24 = "(long)(({T})((uint){a} << 8) >> 8) * (({T})((uint){b} << 8) >> 8)"

for _row in [
    (f"mov pred|{_ANY}", "T = T", "{a}"),
    (f"selp {_ANY}", "T = T T pred", "{c} ? {a} : {b}"),
    (f"slct {_ANY} s32", "T = T T S", "{c} >= 0 ? {a} : {b}"),
    (f"cvt {WHOLE} {WHOLE}", "T = S", "{a}"),
    (f"cvt sat {WHOLE} {WHOLE}", "T = S", "convert_{T}_sat({a})"),
    (f"add {INTEGERS}|s16x2|u16x2", "T = T T", "({U}){a} + ({U}){b}"),
    (f"sub {INTEGERS}", "T = T T", "({U}){a} - ({U}){b}"),
    ("add|sub sat s32", "T = T T", "{op}_sat({a}, {b})"),
    (f"mul lo {INTEGERS}", "T = T T", "({U}){a} * ({U}){b}"),
    (f"mul hi {_NARROW}", "T = T T", "({W}){a} * ({W}){b} >> {N}"),
    ("mul hi s64|u64", "T = T T", "mul_hi({a}, {b})"),
    (f"mul wide {_NARROW}", "W = T T", "({W}){a} * ({W}){b}"),
    (f"mad lo {INTEGERS}", "T = T T T", "({U}){a} * ({U}){b} + ({U}){c}"),
    (f"mad hi {INTEGERS}", "T = T T T", "({U})mul_hi({a}, {b}) + ({U}){c}"),
    (f"mad wide {_NARROW}", "W = T T W", "(ulong)(({W}){a} * ({W}){b}) + (ulong){c}"),
    ("mul24 lo s32|u32", "T = T T", _LOW_24),
    ("mul24 hi s32|u32", "T = T T", f"{_LOW_24} >> 16"),
    ("mad24 lo s32|u32", "T = T T T", f"{_LOW_24} + {{c}}"),
    (f"sad {INTEGERS}", "T = T T T", "({U})max({a}, {b}) - ({U})min({a}, {b}) + ({U}){c}"),
    (f"div {UNSIGNED}", "T = T T", "{b} ? {a} / {b} : ~({U})0"),
    (f"rem {UNSIGNED}", "T = T T", "{b} ? {a} % {b} : ~({U})0"),
    (f"div {SIGNED}", "T = T T", "!{b} ? ~({U})0 : {b} == -1 ? 0 - ({U}){a} : ({U})({a} / {b})"),
    (f"rem {SIGNED}", "T = T T", "!{b} ? -1 : {b} == -1 ? 0 : {a} % {b}"),
    (f"abs {SIGNED}", "T = T", "{a} < 0 ? 0 - ({U}){a} : ({U}){a}"),
    (f"neg {SIGNED}", "T = T", "0 - ({U}){a}"),
    (f"min {INTEGERS}|s16x2|u16x2", "T = T T", "{a} < {b} ? {a} : {b}"),
    (f"max {INTEGERS}|s16x2|u16x2", "T = T T", "{a} > {b} ? {a} : {b}"),
    ("min|max relu s32|s16x2", "T = T T", "max({op}({a}, {b}), ({T})0)"),
    (f"and pred|{BITS}", "T = T T", "{a} & {b}"),
    (f"or pred|{BITS}", "T = T T", "{a} | {b}"),
    (f"xor pred|{BITS}", "T = T T", "{a} ^ {b}"),
    (f"not {BITS}", "T = T", "~{a}"),
    ("not pred", "T = T", "!{a}"),
    (f"cnot {BITS}", "T = T", "!{a}"),
    ("lop3 b32", "T = T T T T", "bits_by_table({a}, {b}, {c}, {d})"),
    (f"shl {BITS}", "T = T u32", "{b} < {N} ? ({U}){a} << {b} : 0"),
    (f"shr {BITS}|{UNSIGNED}", "T = T u32", "{b} < {N} ? {a} >> {b} : 0"),
    (f"shr {SIGNED}", "T = T u32", "{a} >> ({b} < {N} ? {b} : {N} - 1)"),
    ("shf l wrap b32", "T = T T u32", "{c} % 32 ? {b} << {c} | {a} >> (32 - {c}) : {b}"),
    ("shf r wrap b32", "T = T T u32", "{c} % 32 ? {a} >> {c} | {b} << (32 - {c}) : {a}"),
    ("shf l clamp b32", "T = T T u32", "upsample({b}, {a}) << min({c}, 32u) >> 32"),
    ("shf r clamp b32", "T = T T u32", "upsample({b}, {a}) >> min({c}, 32u)"),
    ("popc b32|b64", "u32 = T", "popcount({a})"),
    ("clz b32|b64", "u32 = T", "clz({a})"),
    ("brev b32|b64", "T = T", "bits_reversed({a}) >> (64 - {N})"),
    (f"bfind {_WORDS}", "u32 = T", "{N} - 1 - clz({a} < 0 ? ~{a} : {a})"),
    (f"bfind shiftamt {_WORDS}", "u32 = T", "({a} < 0 ? ~{a} : {a}) ? clz({a} < 0 ? ~{a} : {a}) : ~0u"),
    ("fns b32", "T = T u32 s32", "bits_nth_set({a}, {b}, {c})"),
    ("bfe u32", "T = T u32 u32", "({b} & 255) < 32 ? {a} >> {b} & (uint)bits_below({c} & 255) : 0"),
    ("bfe u64", "T = T u32 u32", "{b} < 64 ? {a} >> {b} & bits_below({c}) : 0"),
    ("bfe s32", "T = T u32 u32", "bits_signed({a}, {b} & 255, {c} & 255)"),
    ("bfe s64", "T = T u32 u32", "bits_signed({a}, {b}, {c})"),
    ("bfi b32", "T = T T u32 u32", "bits_inserted({a}, {b}, {c} & 255, {d} & 255)"),
    ("bfi b64", "T = T T u32 u32", "bits_inserted({a}, {b}, {c}, {d})"),
    ("szext wrap s32", "T = T u32", "bits_signed({a}, 0, {b} % 32)"),
    ("szext clamp s32", "T = T u32", "bits_signed({a}, 0, {b})"),
    ("szext wrap u32", "T = T u32", "{a} & bits_below({b} % 32)"),
    ("szext clamp u32", "T = T u32", "{a} & bits_below({b})"),
    ("bmsk wrap b32", "T = u32 u32", "bits_below({b} % 32) << {a} % 32"),
    ("bmsk clamp b32", "T = u32 u32", "bits_below({b}) << min({a}, 32u)"),
    ("prmt b32", "T = T T T", "bits_permuted({a}, {b}, {c})"),
]:
    TABLE.row(*_row)


@TABLE.form(f"setp {'|'.join(_RELATIONS)} {INTEGERS}|{BITS}", "pred = T T")
def _compare(s: Spelling, a: str, b: str) -> str:
    return f"{a} {_RELATIONS[s.modifiers[0]]} {b}"


@TABLE.form(f"add|sub cc {_WORDS}", "T = T T")
@TABLE.form(f"addc|subc cc? {_WORDS}", "T = T T")
@TABLE.form(f"mad lo|hi cc {_WORDS}", "T = T T T")
@TABLE.form(f"madc lo|hi cc? {_WORDS}", "T = T T T")
def _add_with_carry(s: Spelling, a: str, b: str, c: str = "") -> str:
    """A GPU subtracts by adding the complement, so its flag means "no borrow"."""
    unsigned, subtracts = c_type(s.type, unsigned=True), s.opcode.startswith("sub")
    if c:
        a, b = f"mul_hi({a}, {b})" if s.has("hi") else f"({unsigned}){a} * ({unsigned}){b}", c
    terms = (
        f"({unsigned})({a}), ({unsigned}){'~' * subtracts}{b}, {'carry' if s.opcode[3:] else int(subtracts)}"
    )
    return f"bits_sum({terms}, {s.bits}, {int(s.has('cc'))}, &carry)"


def _part(word: str, index: int, bits: int, type_: str) -> str:
    return f"(int)({c_type(f'{type_[0]}{bits}')})({word} >> {index * bits})"


@TABLE.form("dp4a s32|u32 s32|u32", "b32 = b32 b32 b32")
@TABLE.form("dp2a lo|hi s32|u32 s32|u32", "b32 = b32 b32 b32")
def _dot_product(s: Spelling, a: str, b: str, c: str) -> str:
    count = int(s.opcode[2])
    products = (
        f"{_part(a, n, 32 // count, s.type)} * {_part(b, n + 2 * s.has('hi'), 8, s.types[1])}"
        for n in range(count)
    )
    return f"{c} + (uint)({' + '.join(products)})"


_VIDEO = {
    "vadd": "{0} + {1}",
    "vsub": "{0} - {1}",
    "vavrg": "({0} + {1} + ({0} + {1} >= 0)) >> 1",
    "vabsdiff": "(int)abs({0} - {1})",
    "vmin": "min({0}, {1})",
    "vmax": "max({0}, {1})",
}


@TABLE.form(
    f"{'|'.join(name + n for name in _VIDEO for n in '24')} s32|u32 s32|u32 s32|u32 sat|add?",
    "b32 = b32 b32 b32",
)
@TABLE.form(f"vset2|vset4 s32|u32 s32|u32 {'|'.join(RELATIONS)} add?", "b32 = b32 b32 b32")
def _each_part(s: Spelling, a: str, b: str, c: str) -> str:
    count, parts = int(s.opcode[-1]), []
    bits, template = 32 // count, _VIDEO.get(s.opcode[:-1]) or f"{{}} {RELATIONS[s.choice(RELATIONS)]} {{}}"
    for n in range(count):
        part = template.format(_part(a, n, bits, s.types[-2]), _part(b, n, bits, s.types[-1]))
        part = f"convert_{c_type(f'{s.type[0]}{bits}')}_sat({part})" if s.has("sat") else part
        parts.append(f"(uint)({part})" if s.has("add") else f"((uint)({part}) & {2**bits - 1}) << {n * bits}")
    return " + ".join([c, *parts]) if s.has("add") else " | ".join(parts)
