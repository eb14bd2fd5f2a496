"""Reads the IR from Clang's front end, and readies it for the back end.

Its debug information is offered as the entries that `containers.dwarf` reads from NVIDIA's debug builds.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from yarpgpu.program.compilers.base import SHIPPED
from yarpgpu.program.containers import dwarf

_NODE = re.compile(r"^!(\d+) = (?:distinct )?!(\w*)[({](.*)[)}]$", re.MULTILINE)
_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,]*)')
_KERNEL = re.compile(r'^define [^@\n]*\bptx_kernel [^@\n]*@"?([\w$.]+).* !dbg !(\d+)', re.MULTILINE)
_VARIABLE = re.compile(
    r"^@([\w$]+) = ([\w ]*?)(addrspace\([14]\)) (?:externally_initialized )?(.*, !dbg !(\d+).*)$",
    re.MULTILINE,
)
_TO_WHOLE = re.compile(
    r"%(\d+) = call (i8|i16|i32|i64) @llvm\.fpto([su])i\.sat\.\w+\.f(?:32|64)(\((float|double) .*\))(.*)"
)
_SHARED = re.compile(r"^@\S+ = (?!external)[\w ]*addrspace\(3\) (?=global)", re.MULTILINE)
_TAGS = {
    "DIBasicType": "DW_TAG_base_type",
    "DISubroutineType": "DW_TAG_subroutine_type",
    "DILocalVariable": "DW_TAG_formal_parameter",
}


class Module:
    def __init__(self, text: str) -> None:
        self._text = text
        self._nodes = {number: (kind, body) for number, kind, body in _NODE.findall(text)}
        kernels = {symbol: _Entry(self._nodes, number) for symbol, number in _KERNEL.findall(text)}
        # Clang also makes a device variable of a constant table of the host's functions.
        undefined = set(re.findall(r"(?m)^declare [^@\n]*@([\w$]+)", text))
        ours = (v for v in _VARIABLE.finditer(text) if undefined.isdisjoint(re.findall(r"@([\w$]+)", v[4])))
        variables = {found[1]: _Entry(self._nodes, found[5]).at("var") for found in ours}
        self._variables = {symbol: entry for symbol, entry in variables.items() if _is_users(symbol, entry)}
        self._renamed = {symbol: _without_static(symbol) for symbol in (*kernels, *self._variables)}
        self.definitions = {self._renamed[s]: entry for s, entry in (kernels | self._variables).items()}
        """The entry of each kernel and variable, by its symbol in the PTX."""

    def for_back_end(self) -> str:
        """With line numbers for its only debug information, and with every variable open to the host.

        LLVM would otherwise fold a `static` variable that no kernel writes into its first value. It
        would also fold a `__shared__` one, and so hide a read that is unset or that races.
        """

        def opened(found: re.Match[str]) -> str:
            symbol, linkage, space, rest, _ = found.groups()
            if symbol not in self._variables:
                return found[0] if "internal" in linkage else f"@{symbol} = internal {space} {_alone(rest)}"
            may_change = not dwarf.type_of(self._variables[symbol]).const
            return f"@{symbol} = {space} {'externally_initialized ' * may_change}{_alone(rest)}"

        text = _VARIABLE.sub(opened, self._text)
        text = _SHARED.sub(r"\g<0>externally_initialized ", text)
        text = re.sub(r"(?m)^(?: +#dbg_|@llvm\.(?:compiler\.)?used ).*\n", "", text)
        text = _TO_WHOLE.sub(_as_on_a_gpu, text)
        text = text.replace("emissionKind: FullDebug", "emissionKind: DebugDirectivesOnly")
        return re.sub(r"(?<=[@$])_Z\w+", lambda found: self._renamed.get(found[0], found[0]), text)


def _as_on_a_gpu(conversion: re.Match[str]) -> str:
    """C++ leaves `(int)1e30f` undefined, and LLVM would drop what depends on it.

    A GPU saturates. For a narrower integer, nvcc keeps the low bits of 32.
    """
    result, whole, sign, argument, real, rest = conversion.groups()
    wide, name = ("i64", "ll") if whole == "i64" else ("i32", "i")
    call = f"call {wide} @llvm.nvvm.{real[0]}2{'u' * (sign == 'u')}{name}.rz{argument}{rest}"
    if whole == wide:
        return f"%{result} = {call}"
    return f"%wide{result} = {call}\n  %{result} = trunc i32 %wide{result} to {whole}"


def _alone(definition: str) -> str:
    return re.sub(r", comdat(?:\([^)]*\))?(?=, align \d+, !dbg)", "", definition)


def _is_users(symbol: str, variable: _Entry) -> bool:
    """Not a library's, nor a function's, nor a named constant, of which Clang makes a variable too."""
    if symbol.startswith("_ZZ") or "file" not in variable.fields:
        return False
    file = variable.at("file").fields["filename"].lstrip('"./')
    is_library = re.search(rf"^(zig|{SHIPPED})/|(ziglang\W+lib|yarpgpu\W+include|include\W+clang)[/\\]", file)
    is_named_constant = dwarf.type_of(variable).const and not dwarf.shape_of(variable)
    return not is_library and not (is_named_constant and symbol.startswith("_Z"))


def _without_static(symbol: str) -> str:
    """NVIDIA's compilers leave `static` out of a symbol, and so does this, outside namespaces."""
    found = re.fullmatch(r"_ZL(\d+)(\w+)", symbol)
    if not found:
        return symbol
    return found[2] if len(found[2]) == int(found[1]) else f"_Z{found[1]}{found[2]}"


class _Attribute(NamedTuple):
    value: Any


class _Entry:
    """A node of debug information, with the part of a pyelftools DIE that `dwarf` uses."""

    def __init__(self, nodes: dict[str, tuple[str, str]], number: str) -> None:
        self._nodes = nodes
        kind, self._body = nodes[number]
        self.fields = fields = {k: v for k, v in _FIELD.findall(self._body) if v != "null"}
        self.tag = fields.get("tag") or _TAGS.get(kind, kind)
        self._type = next((key for key in ("baseType", "type") if key in fields), None)
        size, offset = (
            int(text) if (text := fields.get(key, "")).isdigit() else 0 for key in ("size", "offset")
        )
        found: dict[str, Any] = {"name": fields.get("name", "").strip('"').encode(), "byte_size": size // 8}
        if self._type:
            found["type"] = self._type
        for ours, theirs in (("count", "count"), ("value", "const_value")):
            if re.fullmatch(r"-?\d+", fields.get(ours, "")):
                found[theirs] = int(fields[ours]) if ours == "value" else max(int(fields[ours]), 0)
        flags = fields.get("flags", "")
        if "BitField" in flags:
            unit = _bytes(self.at("baseType"))
            above = 8 * unit - offset % (8 * unit) - size
            found |= {"byte_size": unit, "bit_size": size, "bit_offset": above}
            offset -= offset % (8 * unit)
        if not re.search("StaticMember|Artificial|Virtual", flags):
            found["data_member_location"] = offset // 8
        self.attributes = {f"DW_AT_{name}": _Attribute(value) for name, value in found.items()}

    def at(self, field: str) -> _Entry:
        return _Entry(self._nodes, self.fields[field][1:])

    def get_DIE_from_attribute(self, _: str) -> _Entry:
        return self.at(self._type or "")

    def iter_children(self) -> Iterator[_Entry]:
        for field in {"elements", "retainedNodes"} & self.fields.keys():
            for number in re.findall(r"!(\d+)", self.at(field)._body):
                child = _Entry(self._nodes, number)
                if field == "elements" or "arg" in child.fields:
                    yield child


def _bytes(type_: _Entry) -> int:
    return int(type_.fields["size"]) // 8 if "size" in type_.fields else _bytes(type_.at("baseType"))
