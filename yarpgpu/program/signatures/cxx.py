"""C++ names and types: CUDA's built-in types, and the types in a mangled name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from yarpgpu.contract import CType, Parameter

VOID = CType("void", "void")

# `long` is as on Linux, unless a debug build says otherwise. Our builds make `char` signed on ARM too.
_SCALARS = {
    "bool": "bool", "char": "int8", "signed char": "int8", "unsigned char": "uint8",
    "short": "int16", "unsigned short": "uint16", "int": "int32", "unsigned int": "uint32",
    "long": "int64", "unsigned long": "uint64", "long long": "int64", "unsigned long long": "uint64",
    "char16_t": "uint16", "char32_t": "uint32", "wchar_t": "int32",
    "float": "float32", "double": "float64", "__half": "float16", "__nv_bfloat16": "bfloat16",
}  # fmt: skip
_VECTOR_ELEMENTS = {
    "char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16", "int": "int32", "uint": "uint32",
    "long": "int64", "ulong": "uint64", "longlong": "int64", "ulonglong": "uint64",
    "float": "float32", "double": "float64", "__half": "float16", "__nv_bfloat16": "bfloat16",
    "dim": "uint32",
}  # fmt: skip
_FILE_SCOPE = re.compile(r"(\d{1,4})(_GLOBAL__N_|_INTERNAL_)")


def built_in(name: str) -> CType | None:
    """A scalar or vector type of C++ or CUDA, by name."""
    if name == "void":
        return VOID
    if name in _SCALARS:
        return CType(name, "scalar", _bytes(_SCALARS[name]), _SCALARS[name])
    vector = re.fullmatch(r"(\w+?)([1-4])(?:_(?:16|32)a)?", name)
    if vector and vector[1] in _VECTOR_ELEMENTS:
        dtype, count = _VECTOR_ELEMENTS[vector[1]], int(vector[2])
        return CType(name, "vector", count * _bytes(dtype), dtype, count)
    return None


def pointer_to(pointee: CType) -> CType:
    return CType(f"{pointee.spelling}*", "pointer", 8, pointee=pointee)


def constant(type_: CType) -> CType:
    if type_.const:
        return type_
    spelling = f"{type_.spelling} const" if type_.spelling.endswith("*") else f"const {type_.spelling}"
    return replace(type_, spelling=spelling, const=True)


def plain_symbols(text: str) -> str:
    """Rename the anonymous namespaces in mangled names. nvcc names them after the source file's path."""
    parts, start = [], 0
    for match in _FILE_SCOPE.finditer(text):
        if match.start() >= start:
            # The digits before the length, if any, end the previous name.
            length, plain = match[1][-2:], f"{match[2]}1"
            parts += [text[start : match.end(1) - len(length)], f"{len(plain)}{plain}"]
            start = match.end(1) + int(length)
    return "".join(parts) + text[start:]


def name_of(symbol: str) -> str:
    """A kernel's or variable's name as the source writes it; the symbol itself where that cannot be told."""
    tree = _demangle(symbol)
    if tree is None:
        return symbol
    return _tidy(str(tree.name if tree.kind == "func" else tree))


def variable_name(symbol: str) -> str:
    """A variable's own name, which ends its mangled one: `_ZZ<function>E4tile`, `_ZN5space5tableE`.

    A second variable of the same name in a function gets a suffix such as `_0`.
    """
    symbol = symbol.rpartition("::")[2].partition("@")[0]
    for stem in (symbol, re.sub(r"(E|_\d|__\d+_)$", "", symbol)) if symbol.startswith("_Z") else ():
        for length in range(len(stem) - 1, 0, -1):
            if stem[:-length].endswith(str(length)) and stem[-length:].isidentifier():
                return stem[-length:]
    return symbol


def signature_of(symbol: str) -> str:
    """Like `name_of`, with the parameter types where the symbol has them."""
    tree = _demangle(symbol)
    return symbol if tree is None else _tidy(str(tree))


def with_mangled_types(symbol: str, parameters: Sequence[Parameter]) -> tuple[Parameter, ...]:
    """Give parameters the types in their kernel's mangled name, where those agree with their sizes."""
    tree = _demangle(symbol)
    if tree is None or tree.kind != "func" or len(tree.arg_tys) != len(parameters):
        return tuple(parameters)
    # A name does not tell a struct from an enum, or give its size: passed by value, it stays untyped.
    return tuple(
        replace(parameter, type=type_, is_whole=False)
        if type_ and type_.size == parameter.size
        else parameter
        for parameter, type_ in zip(parameters, map(_mangled_type, tree.arg_tys), strict=True)
    )


def _bytes(dtype: str) -> int:
    return int(re.sub(r"\D", "", dtype) or 8) // 8


def _demangle(symbol: str) -> Any:
    if not symbol.startswith("_Z"):
        return None
    from yarpgpu.program.signatures.mangled import demangle

    return demangle(plain_symbols(symbol))


def _tidy(name: str) -> str:
    name = re.sub(r"_(?:GLOBAL__N|INTERNAL)_1::|\(void\)(?=\w)", "", name)
    name = name.replace("(bool)1", "true").replace("(bool)0", "false")
    integer = r"\((?:unsigned )?(?:char|short|int|long|long long)\)(n?)(\d+)"
    return re.sub(integer, lambda match: "-" * len(match[1]) + match[2], name)


def _mangled_type(node: Any) -> CType | None:
    if node.kind in ("builtin", "name", "qual_name"):
        return built_in(str(node)) or CType(_tidy(str(node)), "record")
    if node.kind == "array":
        return _mangled_type(node.ty)
    inner = _mangled_type(node.value) if node.kind in ("pointer", "cv_qual") else None
    if inner is None:
        return None
    if node.kind == "pointer":
        return pointer_to(inner)
    return constant(inner) if "const" in node.qual else inner
