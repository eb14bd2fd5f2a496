"""Instructions on floats, which come and go as their bits.

An operation is the device's own where OpenCL promises CUDA's result. Otherwise floats.cl does it with
integers: directed rounding, most of `half` and `bfloat16`, and what the device lacks of `Features`.
"""

from __future__ import annotations

from yarpgpu.ptx.syntax import TYPE_BITS
from yarpgpu_opencl.translate.instructions.integers import RELATIONS, WHOLE
from yarpgpu_opencl.translate.instructions.table import Spelling, Table, Untranslatable, c_type

TABLE = Table()
_SINGLE = "f16|bf16|f32|f64"
_ALL = f"{_SINGLE}|f16x2|bf16x2"
_MODES = "rn|rz|rm|rp"
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_ONE = {"f16": "0x3c00", "bf16": "0x3f80", "f32": "0x3f800000", "f64": "0x3ff0000000000000ul"}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*"}
_APPROXIMATE = {"ex2": "exp2", "lg2": "log2", "sin": "sin", "cos": "cos", "tanh": "tanh", "rsqrt": "rsqrt"}


def _is_native(s: Spelling, type_: str) -> bool:
    """Whether the device computes with this type. A `half` is widened, and none is a denormal then."""
    return {"f16": True, "f32": s.device.denormals or s.has("ftz"), "f64": s.device.doubles}.get(type_, False)


def _mode(s: Spelling) -> str:
    return (s.choice([*_MODES.split("|"), *_TO_WHOLE]) or "rn")[:2].upper()


def _number(type_: str, bits: str) -> str:
    return f"{ {'f16': 'real_from_half', 'f32': 'as_float', 'f64': 'as_double'}[type_] }({bits})"


def _bits(type_: str, number: str) -> str:
    return f"{ {'f16': 'real_to_half', 'f32': 'as_uint', 'f64': 'as_ulong'}[type_] }({number})"


def _call(name: str, type_: str, *operands: str) -> str:
    return f"(({c_type(type_)})real_{name}({', '.join(operands)}, {type_.upper()}))"


def _sign(type_: str) -> str:
    return f"(({c_type(type_)})1 << {TYPE_BITS[type_] - 1})"


def _flushed(s: Spelling, type_: str, bits: str) -> str:
    """Among conversions, `ftz` is for f32 alone."""
    return _call("flushed", type_, bits) if s.has("ftz") and (type_ == "f32" or s.opcode != "cvt") else bits


def _coarse(s: Spelling, bits: str) -> str:
    """`approx.ftz.f64` reads only the upper word."""
    return f"({bits} >> 32 << 32)" if s.type == "f64" and s.has("ftz") else bits


def _finished(s: Spelling, bits: str) -> str:
    bits = _flushed(s, s.type, bits)
    for word in ("sat", "relu", "satfinite"):
        bits = _call(word, s.type.removesuffix("x2"), bits) if s.has(word) else bits
    return bits


@TABLE.form(f"add|sub|mul {_MODES}? ftz? sat? {_ALL}", "T = T T")
def _arithmetic(s: Spelling, a: str, b: str) -> str:
    """A float has over twice the digits of a `half`, so rounding twice changes nothing."""
    t, mode = s.type, _mode(s)
    a, b = _flushed(s, t, a), _flushed(s, t, b)
    if _is_native(s, t) and mode == "RN":
        return _finished(s, _bits(t, f"{_number(t, a)} {_OPERATORS[s.opcode]} {_number(t, b)}"))
    terms = {
        "add": (a, _ONE[t], b),
        "sub": (a, _ONE[t], f"{b} ^ {_sign(t)}"),
        "mul": (a, b, "0" if mode == "RM" else _sign(t)),  # The zero that changes no other zero's sign.
    }
    return _finished(s, _call("fma", t, *terms[s.opcode], mode))


@TABLE.form(f"fma|mad {_MODES} ftz? sat|relu? {_ALL}", "T = T T T")
def _fma(s: Spelling, *operands: str) -> str:
    t, terms = s.type, [_flushed(s, s.type, each) for each in operands]
    if _is_native(s, t) and t != "f16" and _mode(s) == "RN":
        return _finished(s, _bits(t, f"fma({', '.join(_number(t, each) for each in terms)})"))
    return _finished(s, _call("fma", t, *terms, _mode(s)))


@TABLE.form(f"div {_MODES}|approx|full ftz? f32|f64", "T = T T")
@TABLE.form(f"rcp|sqrt {_MODES}|approx ftz? f32|f64", "T = T")
def _divide(s: Spelling, *operands: str) -> str:
    t, name = s.type, "sqrt" if s.opcode == "sqrt" else "div"
    if t == "f64" and s.has("approx"):
        operands = (_coarse(s, operands[0]),)
    elif t == "f64":
        s = s._replace(modifiers=tuple(word for word in s.modifiers if word != "ftz"))  # A GPU ignores it.
    terms = [_ONE[t]] * (s.opcode == "rcp") + [_flushed(s, t, each) for each in operands]
    if s.opcode == "div" and s.has("approx"):  # It multiplies by a reciprocal, which may be flushed.
        terms[1] = f"real_huge_as_infinite({terms[1]})"
    is_close_enough = t == "f64" or s.device.division or s.choice(("approx", "full"))
    if not (_is_native(s, t) and _mode(s) == "RN" and is_close_enough):
        return _finished(s, _call(name, t, *terms, _mode(s)))
    numbers = [_number(t, each) for each in terms]
    return _finished(s, _bits(t, f"sqrt({numbers[0]})" if name == "sqrt" else " / ".join(numbers)))


@TABLE.form(f"{'|'.join(_APPROXIMATE)} approx ftz? f16|f16x2|f32|f64", "T = T")
def _approximate(s: Spelling, a: str) -> str:
    t, a = s.type, _flushed(s, s.type, _coarse(s, a))
    if _is_native(s, t):
        return _finished(s, _bits(t, f"{_APPROXIMATE[s.opcode]}({_number(t, a)})"))
    if s.opcode == "rsqrt":
        return _finished(s, _call("div", t, _ONE[t], _call("sqrt", t, a, "RN"), "RN"))
    raise Untranslatable(f"{s.opcode}.approx with denormals (compile with --ftz=true)")


@TABLE.form(f"abs|neg ftz? {_ALL}", "T = T")
def _change_sign(s: Spelling, a: str) -> str:
    t, a = s.type, _flushed(s, s.type, a)
    if _is_native(s, t) and t != "f16":
        return _bits(t, f"{'fabs' if s.opcode == 'abs' else '-'}({_number(t, a)})")
    return f"{a} {'& ~' if s.opcode == 'abs' else '^ '}{_sign(t)}"


@TABLE.form("copysign f32|f64", "T = T T")
def _copy_sign(s: Spelling, a: str, b: str) -> str:
    return f"({a} & {_sign(s.type)}) | ({b} & ~{_sign(s.type)})"


@TABLE.form(f"min|max ftz? NaN? {_ALL}", "T = T T")
def _extreme(s: Spelling, a: str, b: str) -> str:
    """OpenCL's `fmin` may take either of two zeros."""
    t = s.type
    a, b = _flushed(s, t, a), _flushed(s, t, b)
    if _is_native(s, t) and t == "f32" and not s.has("NaN"):
        return f"real_{s.opcode}_of_floats({a}, {b})"
    return _call("extreme", t, a, b, str(int(s.opcode == "max")), str(int(s.has("NaN"))))


@TABLE.form(f"setp {'|'.join(name + 'u?' for name in RELATIONS)}|num|nan ftz? {_SINGLE}", "pred = T T")
def _compare(s: Spelling, a: str, b: str) -> str:
    t, relation = s.type, s.modifiers[0]
    a, b = _flushed(s, t, a), _flushed(s, t, b)
    if _is_native(s, t):
        x, y = _number(t, a), _number(t, b)
        unordered = f"({x} != {x} | {y} != {y})"
    else:
        x, y = (f"real_rank({each}, {t.upper()})" for each in (a, b))
        unordered = f"({_call('is_nan', t, a)} | {_call('is_nan', t, b)})"
    if relation in ("num", "nan"):
        return "!" * (relation == "num") + unordered
    holds = f"({x} {RELATIONS[relation[:2]]} {y})"
    if _is_native(s, t) and relation in ("eq", "neu", "lt", "le", "gt", "ge"):
        return holds
    return f"{unordered} | {holds}" if relation[2:] else f"!{unordered} & {holds}"


_CLASSES = {
    "finite": "{size} < INFINITE({format})",
    "infinite": "{size} == INFINITE({format})",
    "number": "{size} <= INFINITE({format})",
    "notanumber": "{size} > INFINITE({format})",
    "normal": "{size} < INFINITE({format}) && real_flushed({size}, {format}) == {size}",
    "subnormal": "real_flushed({size}, {format}) != {size}",
}


@TABLE.form(f"testp {'|'.join(_CLASSES)} f32|f64", "pred = T")
def _classify(s: Spelling, a: str) -> str:
    return _CLASSES[s.modifiers[0]].format(size=_call("size", s.type, a), format=s.type.upper())


@TABLE.form(f"cvt {_MODES} ftz? sat? {_SINGLE} {WHOLE}", "T = S")
def _from_integer(s: Spelling, a: str) -> str:
    if _mode(s) == "RN" and (s.type == "f32" or (s.type == "f64" and s.device.doubles)):
        return _finished(s, _bits(s.type, f"({'float' if s.type == 'f32' else 'double'}){a}"))
    return _finished(
        s, _call("rounded", s.type, f"{a} < 0", f"{a} < 0 ? 0 - (ulong){a} : {a}", "0", _mode(s))
    )


@TABLE.form(f"cvt {'|'.join(_TO_WHOLE)} ftz? sat? {WHOLE} {_SINGLE}", "T = S")
def _to_integer(s: Spelling, a: str) -> str:
    """It saturates. A NaN gives 0, but the top bit alone if either type has 64 bits."""
    source, target, is_signed = s.types[1], c_type(s.type), s.type[0] == "s"
    a = _flushed(s, source, a)
    for_nan = f"({target})(1ul << {s.bits - 1})" if s.bits == 64 or source == "f64" else "0"
    if _is_native(s, source):
        x = _number(source, a)
        whole = x if s.has("rzi") else f"{_TO_WHOLE[s.choice(_TO_WHOLE)]}({x})"
        return f"{x} != {x} ? {for_nan} : convert_{target}_sat({whole})"
    whole = f"real_to_integer({a}, {s.bits}, {int(is_signed)}, {_mode(s)}, {source.upper()})"
    return f"{_call('is_nan', source, a)} ? {for_nan} : {whole}"


@TABLE.form(f"cvt {'|'.join(_TO_WHOLE)} ftz? sat? {_SINGLE} {_SINGLE}", "T = S")
def _to_whole_float(s: Spelling, a: str) -> str:
    t, a = s.type, _flushed(s, s.type, a)
    if _is_native(s, t):
        return _finished(s, _bits(t, f"{_TO_WHOLE[s.choice(_TO_WHOLE)]}({_number(t, a)})"))
    return _finished(s, _call("whole", t, a, _mode(s)))


@TABLE.form(f"cvt {_MODES}? ftz? sat|relu? satfinite? {_SINGLE} {_SINGLE}", "T = S")
def _convert(s: Spelling, a: str) -> str:
    target, source = s.type.removesuffix("x2"), s.types[1]
    a = a if target == "f16" else _flushed(s, source, a)  # A GPU ignores `ftz` there.
    if target == source:
        return _finished(s, a)
    if (target, source) == ("f32", "bf16"):
        return _finished(s, f"(uint){a} << 16")
    is_direct = _mode(s) == "RN" and (target, source) != ("f16", "f64")
    if is_direct and _is_native(s, target) and _is_native(s, source):
        return _finished(
            s, _bits(target, f"({'double' if target == 'f64' else 'float'}){_number(source, a)}")
        )
    return _finished(s, _call("converted", target, a, source.upper(), _mode(s)))


@TABLE.form("cvt rn|rz relu? satfinite? f16x2|bf16x2 f32", "T = S S")
def _convert_two(s: Spelling, high: str, low: str) -> str:
    return f"upsample((ushort)({_convert(s, high)}), (ushort)({_convert(s, low)}))"
