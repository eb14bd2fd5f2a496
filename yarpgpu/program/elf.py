"""The container of a cubin: checks that it is whole, lists its parts, and adds a section.

pyelftools cannot write, takes a cut-off file without complaint, and importing it would cost ten times what
the rest of loading a shipped program does. Only the debugging information is left to it.
"""

from __future__ import annotations

import struct
from collections import namedtuple
from typing import NamedTuple

from yarpgpu.errors import ProgramError

MAGIC = b"\x7fELF"
_EM_CUDA = 190
_SHN_LORESERVE = 0xFF00
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_NOBITS = 1, 2, 8
# Relocatable cubins have types of their own for global, local and shared memory, which take no file space.
_TYPES_WITHOUT_CONTENT = {_SHT_NOBITS, 0x70000007, 0x70000009, 0x7000000A}

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
# SHT_RELA and SHT_REL: the place to patch and the symbol's index.
_RELOCATIONS = {4: struct.Struct("<Q4xI8x"), 9: struct.Struct("<Q4xI")}
_Header = namedtuple(
    "_Header",
    "ident type machine version entry phoff shoff flags ehsize phentsize phnum shentsize shnum shstrndx",
)
_SectionHeader = namedtuple("_SectionHeader", "name type flags address offset size link info align entsize")
_SegmentHeader = namedtuple("_SegmentHeader", "type flags offset address physical size memory_size align")


class Section(NamedTuple):
    name: str
    offset: int
    size: int
    data: bytes
    """Empty where the section takes no space in the file."""


class Symbol(NamedTuple):
    name: str
    type: int
    other: int
    section: Section
    offset: int
    size: int


def damaged(name: str, problem: str) -> ProgramError:
    return ProgramError(f"{name} is cut off or damaged: {problem}. Copy or build it again.")


class Elf:
    """A CUDA ELF file, all of whose tables and sections lie within its bytes."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name = data, name
        self.end = 0
        """Where the last part ends. A fatbin pads its members beyond that."""
        self.header = header = _Header(*_HEADER.unpack(self._part(0, _HEADER.size, "its header")))
        if header.machine != _EM_CUDA:
            raise ProgramError(
                f"{name} is an ELF file for a CPU, not a cubin. Load the .cu file, or build it with "
                "`yarpgpu build` or `nvcc -cubin`."
            )
        if header.ident[:6] != MAGIC + b"\2\1":
            raise ProgramError(f"{name} is not a 64-bit cubin. Build it again with `yarpgpu build`.")
        if header.shentsize != _SECTION.size or (header.phnum and header.phentsize != _SEGMENT.size):
            raise damaged(name, "its header gives wrong sizes for its tables")
        table = self._part(header.shoff, header.shnum * _SECTION.size, "its table of sections")
        self._sections = [_SectionHeader(*fields) for fields in _SECTION.iter_unpack(table)]
        table = self._part(header.phoff, header.phnum * _SEGMENT.size, "its table of segments")
        self._segments = [_SegmentHeader(*fields) for fields in _SEGMENT.iter_unpack(table)]
        for segment in self._segments:
            self._part(segment.offset, segment.size, "a segment")
        contents = [
            b"" if entry.type in _TYPES_WITHOUT_CONTENT else self._part(entry.offset, entry.size, "a section")
            for entry in self._sections
        ]
        if max([header.shstrndx, *(entry.link for entry in self._sections)]) >= len(contents):
            raise damaged(name, "it refers to a section that it does not have")
        self._by_index = [
            Section(self._string(contents[header.shstrndx], entry.name), entry.offset, entry.size, content)
            for entry, content in zip(self._sections, contents, strict=True)
        ]
        self.sections = {section.name: section for section in self._by_index}
        self.symbols = self._read_symbols()
        """The symbols that the file defines."""
        self._check_relocations()

    def content(self, section: str) -> bytes:
        """A section's bytes; none where it is missing."""
        return self.sections[section].data if section in self.sections else b""

    def with_section(self, name: str, content: bytes) -> bytes:
        """The file with one more section, which is not loaded onto the GPU.

        The CUDA driver gets a pointer with no length, so the file keeps the order that ptxas gives it: all
        contents, the table of sections, the table of segments. No existing section changes its index.
        """
        header, sections = self.header, list(self._sections)
        names = self._by_index[header.shstrndx].data
        body = bytearray(self.data[: max(s.offset + len(s.data) for s in self._by_index)])

        def append(part: bytes) -> int:
            body.extend(bytes(-len(body) % 8) + part)
            return len(body) - len(part)

        longer = names + name.encode() + b"\0"
        sections[header.shstrndx] = sections[header.shstrndx]._replace(
            offset=append(longer), size=len(longer)
        )
        offset = append(content)
        sections.append(_SectionHeader(len(names), _SHT_PROGBITS, 0, 0, offset, len(content), 0, 0, 1, 0))
        shoff = append(b"".join(_SECTION.pack(*section) for section in sections))
        phoff = len(body)
        for segment in self._segments:
            holds_table = segment.offset == header.phoff
            append(_SEGMENT.pack(*segment._replace(offset=phoff if holds_table else segment.offset)))
        body[: _HEADER.size] = _HEADER.pack(*header._replace(shoff=shoff, phoff=phoff, shnum=len(sections)))
        return bytes(body)

    def _read_symbols(self) -> list[Symbol]:
        entry = next((entry for entry in self._sections if entry.type == _SHT_SYMTAB), None)
        if entry is None or entry.size % _SYMBOL.size:
            raise damaged(self.name, "it has no whole table of symbols")
        names, symbols = self._by_index[entry.link].data, []
        table = self.data[entry.offset : entry.offset + entry.size]
        for start, info, other, index, offset, size in _SYMBOL.iter_unpack(table):
            name = self._string(names, start)
            if len(self._by_index) <= index < _SHN_LORESERVE:
                raise damaged(self.name, f"the symbol {name!r} is in a section that it does not have")
            if 0 < index < len(self._by_index):
                symbols.append(Symbol(name, info & 0xF, other, self._by_index[index], offset, size))
        return symbols

    def _check_relocations(self) -> None:
        """The driver writes where these say."""
        for entry, section in zip(self._sections, self._by_index, strict=True):
            layout = _RELOCATIONS.get(entry.type)
            if layout is None:
                continue
            if entry.size % layout.size or entry.info >= len(self._sections):
                raise damaged(self.name, f"{section.name} is no table of relocations")
            room, count = self._sections[entry.info].size, self._sections[entry.link].size // _SYMBOL.size
            if any(offset >= room or symbol >= count for offset, symbol in layout.iter_unpack(section.data)):
                raise damaged(self.name, f"a relocation in {section.name} points outside the file")

    def _part(self, offset: int, size: int, what: str) -> bytes:
        if offset + size > len(self.data):
            raise damaged(self.name, f"it has {len(self.data)} bytes, and {what} ends at {offset + size}")
        self.end = max(self.end, offset + size)
        return self.data[offset : offset + size]

    def _string(self, table: bytes, offset: int) -> str:
        end = table.find(b"\0", offset)
        if end < 0:
            raise damaged(self.name, "a name lies outside its table")
        return table[offset:end].decode("utf-8", "replace")
