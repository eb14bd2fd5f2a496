"""Reads parameter names and types from a debug build, so that nothing here has to parse C++.

Unlike a probe on `decltype(kernel)`, this reaches overloads, templates and anonymous namespaces, gives names
and typedefs, and is the same for all compilers.
"""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from elftools.elf.elffile import ELFFile

from yarpgpu.contract import CType, Field, KernelInfo
from yarpgpu.program.containers.cubin import Cubin
from yarpgpu.program.containers.elf import damaged
from yarpgpu.program.signatures import cxx
from yarpgpu.program.signatures.interface import Interface

# Structs that each hold two of the next double at every step. Past these, a struct is known by its size.
_DEEPEST, _MOST_RECORDS = 24, 2000


class _Reach(NamedTuple):
    """How far a type is from its parameter or variable."""

    pointers: int
    depth: int
    records: Iterator[int]
    """Counts the structs that have been opened."""


def typed_interface(cubin: Cubin) -> Interface:
    """The interface of a cubin that was compiled with -G. Raises a ProgramError for any damage."""
    interface = cubin.interface()
    if ".debug_info" not in cubin.elf.sections:
        return interface
    try:
        return _typed(interface, cubin)
    except Exception as error:  # pyelftools checks little, and so raises anything from AssertionError up.
        raise damaged(cubin.name, f"its debugging information cannot be read ({error!r:.200})") from None


def _typed(interface: Interface, cubin: Cubin) -> Interface:
    # Only addresses are relocated, and pyelftools does not know CUDA's relocations.
    dwarf = ELFFile(io.BytesIO(cubin.data)).get_dwarf_info(relocate_dwarf_sections=False)
    entries = {}
    for unit in dwarf.iter_CUs():
        _check_siblings(unit)
        for entry in _definitions(unit.get_top_DIE()):
            symbol = _text(entry, "MIPS_linkage_name") or _text(entry, "linkage_name") or _text(entry, "name")
            entries[cxx.plain_symbols(symbol or "")] = entry
    return with_types(interface, entries)


def with_types(interface: Interface, entries: Mapping[str, Any]) -> Interface:
    """Add the types and names from the debugging entries of its kernels and variables, given by symbol."""
    kernels, variables = [], []
    for kernel in interface.kernels:
        entry = entries.get(cxx.plain_symbols(kernel.symbol))
        kernels.append(_kernel(kernel, entry) if entry else kernel)
    for variable in interface.variables:
        entry = entries.get(cxx.plain_symbols(variable.symbol))
        variables.append(replace(variable, type=type_of(entry), shape=shape_of(entry)) if entry else variable)
    return replace(interface, kernels=tuple(kernels), variables=tuple(variables))


def _check_siblings(unit: Any) -> None:
    """Refuse a link to an earlier entry, which pyelftools would follow for ever."""
    offset = unit.cu_die_offset
    while offset < unit.cu_offset + unit.size:
        entry = unit.get_DIE_from_refaddr(offset)
        if (sibling := _value(entry, "sibling")) is not None and unit.cu_offset + sibling <= offset:
            raise ValueError(f"the entry at byte {offset} is followed by an earlier one")
        offset += entry.size


def _definitions(scope: Any) -> Iterator[Any]:
    for entry in scope.iter_children():
        if entry.tag == "DW_TAG_namespace":
            yield from _definitions(entry)
        elif entry.tag in ("DW_TAG_subprogram", "DW_TAG_variable"):
            yield entry


def _kernel(kernel: KernelInfo, entry: Any) -> KernelInfo:
    formals = [child for child in entry.iter_children() if child.tag == "DW_TAG_formal_parameter"]
    if len(formals) != len(kernel.parameters):
        return kernel
    parameters = []
    for parameter, formal in zip(kernel.parameters, formals, strict=True):
        type_ = type_of(formal)
        if type_.kind == "record":
            type_ = replace(type_, size=parameter.size)
        known = type_ if type_.size == parameter.size else None
        parameters.append(replace(parameter, name=_text(formal, "name"), type=known))
    return replace(kernel, parameters=tuple(parameters))


def type_of(owner: Any, reach: _Reach | None = None) -> CType:
    """The type that an entry refers to. An array stands for its elements."""
    if "DW_AT_type" not in owner.attributes:
        return cxx.VOID
    reach = reach or _Reach(0, 0, itertools.count())
    entry = owner.get_DIE_from_attribute("DW_AT_type")
    tag, name = entry.tag.removeprefix("DW_TAG_"), cxx.name_of(_text(entry, "name") or "")
    # A struct that no code looks into has size 0.
    size = _value(entry, "byte_size") or None
    if tag in ("pointer_type", "reference_type", "rvalue_reference_type"):
        return cxx.pointer_to(type_of(entry, reach._replace(pointers=reach.pointers + 1)))
    if tag == "const_type":
        return cxx.constant(type_of(entry, reach))
    if tag == "typedef":
        return replace(type_of(entry, reach), spelling=name)
    if tag in ("volatile_type", "restrict_type", "array_type"):
        return type_of(entry, reach)
    if tag == "enumeration_type" and size:
        return CType(name or "enum", "scalar", size, _enum_dtype(entry, size))
    if tag == "subroutine_type":
        return CType("function", "void")
    known = cxx.built_in(name)
    # On Windows, NVIDIA's compilers give `long` 32 bits.
    if known and known.dtype in ("int64", "uint64") and size and 2 * size == known.size:
        return replace(known, size=size, dtype=known.dtype.replace("64", "32"))
    if known and size in (None, known.size):
        return known
    fields = _fields(entry, reach) if size and tag in ("structure_type", "class_type", "union_type") else None
    return CType(name or "struct", "record", size, fields=fields, is_union=tag == "union_type")


def _fields(record: Any, reach: _Reach) -> tuple[Field, ...] | None:
    """A struct's fields, if the host has to lay it out: it is passed by value, or in an array."""
    if reach.pointers > 1 or reach.depth >= _DEEPEST or next(reach.records) >= _MOST_RECORDS:
        return None
    fields = []
    for member in record.iter_children():
        place, name = _value(member, "data_member_location"), _text(member, "name") or ""
        # A static member has no place. The pointer to a virtual table is the device's to set.
        if member.tag not in ("DW_TAG_member", "DW_TAG_inheritance") or place is None or name == "__vptr":
            continue
        offset, bits = place if isinstance(place, int) else _unsigned(place[1:]), None
        type_, shape = type_of(member, reach._replace(depth=reach.depth + 1)), shape_of(member)
        if width := _value(member, "bit_size"):
            # Bits count from the highest of their unit. In a packed struct, the field may stick out of that.
            above = (_value(member, "bit_offset") + 128) % 256 - 128
            bits = 8 * _value(member, "byte_size") - above - width, width
        elif offset + (type_.size or 0) * math.prod(shape) > _value(record, "byte_size"):
            continue  # An array of unstated length.
        # nvcc makes a member of each base class.
        name = "" if name.startswith("__b_") else name
        fields.append(Field(name, offset, type_, shape, bits, _has_any_sign(member)))
    return tuple(fields)


def _unsigned(leb128: list[int]) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(leb128))


def _has_any_sign(entry: Any) -> bool:
    while "DW_AT_type" in entry.attributes and entry.tag not in (
        "DW_TAG_enumeration_type",
        "DW_TAG_pointer_type",
    ):
        entry = entry.get_DIE_from_attribute("DW_AT_type")
    return entry.tag == "DW_TAG_enumeration_type" or _text(entry, "name") == "char"


def shape_of(owner: Any) -> tuple[int, ...]:
    """The lengths of the array that an entry refers to, through any typedefs."""
    if "DW_AT_type" not in owner.attributes:
        return ()
    entry = owner.get_DIE_from_attribute("DW_AT_type")
    if entry.tag in ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type"):
        return shape_of(entry)
    if entry.tag != "DW_TAG_array_type":
        return ()
    bounds = ((_value(axis, "count"), _value(axis, "upper_bound")) for axis in entry.iter_children())
    lengths = (count or (0 if last is None else last + 1) for count, last in bounds)
    return (*lengths, *shape_of(entry))


def _enum_dtype(entry: Any, size: int) -> str:
    """The underlying type is not recorded: it is `int` where that can be, else told by the values' signs."""
    values = [_value(child, "const_value") or 0 for child in entry.iter_children()] or [0]
    is_signed = min(values) < 0 or (size == 4 and max(values) < 2**31)
    return f"{'int' if is_signed else 'uint'}{8 * size}"


def _value(entry: Any, attribute: str) -> Any:
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return found and found.value


def _text(entry: Any, attribute: str) -> str | None:
    value = _value(entry, attribute)
    return value.decode("utf-8", "replace") if value else None
