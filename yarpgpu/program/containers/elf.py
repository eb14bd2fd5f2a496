"""The container of a cubin: checks that it is whole, lists its parts, and adds a section.

pyelftools cannot write, takes a cut-off file without complaint, and importing it would cost ten times what
the rest of loading a shipped program does. Only the debugging information is left to it.
"""

from __future__ import annotations

import struct
from collections import namedtuple
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from yarpgpu.base.limits import BINARY_SIZE
from yarpgpu.errors import ProgramError

MAGIC = b"\x7fELF"
ET_REL, _ET_EXEC = 1, 2
_ET_LOOS = 0xFE00  # From here on, kinds are the vendor's: `nvcc -ewp` writes one.
STT_OBJECT, STT_FUNC = 1, 2
_EM_CUDA = 190
_SHN_LORESERVE = 0xFF00
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_STRTAB, _SHT_RELA, _SHT_NOBITS, _SHT_REL = 1, 2, 3, 4, 8, 9
_SHT_LOPROC = CUDA_INFO = 0x70000000
_SHF_EXECINSTR, _SHF_INFO_LINK = 0x4, 0x40
# Relocatable cubins have types of their own for global, local and shared memory, which take no file space.
# So has the second copy of the code, under .nv.merc, that cubins hold from sm_100 on.
_TYPES_WITHOUT_CONTENT = {_SHT_NOBITS, 0x70000007, 0x70000009, 0x7000000A, 0x70000015}
_TYPES_BY_PREFIX = {
    ".debug_": _SHT_PROGBITS,
    ".text.": _SHT_PROGBITS,
    ".nv.info": CUDA_INFO,
    ".rel.": _SHT_REL,
    ".rela.": _SHT_RELA,
    ".symtab": _SHT_SYMTAB,
}
# Sections may share their bytes, and names their ends. Real files stay far below these multiples of their
# size; without them, a small file could fill the memory with copies.
_MOST_SHARED_CONTENT, _MOST_SHARED_NAMES = 4, 16

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
# SHT_RELA and SHT_REL: the place to patch and the symbol's index.
_RELOCATIONS = {_SHT_RELA: struct.Struct("<Q4xI8x"), _SHT_REL: struct.Struct("<Q4xI")}
_Header = namedtuple(
    "_Header",
    "ident type machine version entry phoff shoff flags ehsize phentsize phnum shentsize shnum shstrndx",
)
_SectionHeader = namedtuple("_SectionHeader", "name type flags address offset size link info align entsize")
_SegmentHeader = namedtuple("_SegmentHeader", "type flags offset address physical size memory_size align")


class Section(NamedTuple):
    name: str
    type: int
    offset: int
    size: int
    data: bytes
    """Empty where the section takes no space in the file."""


class ElfSymbol(NamedTuple):
    name: str
    type: int
    other: int
    section: Section
    offset: int
    size: int


def damaged(name: str, problem: str) -> ProgramError:
    return ProgramError(f"{name} is cut off or damaged: {problem}. Copy or build it again.")


def without_code() -> bytes:
    """A cubin for architecture 0, which no GPU runs. It holds only the two tables that every cubin has."""
    names = b"\0.shstrtab\0.symtab\0".ljust(24, b"\0")
    symbols, tables = _HEADER.size + len(names), _HEADER.size + len(names) + _SYMBOL.size
    sizes = _HEADER.size, _SEGMENT.size, 0, _SECTION.size, 3, 1
    return b"".join([
        _HEADER.pack(MAGIC + b"\2\1\1", _ET_EXEC, _EM_CUDA, 1, 0, 0, tables, 0, *sizes),
        names,
        bytes(_SYMBOL.size + _SECTION.size),
        _SECTION.pack(names.index(b".sh"), _SHT_STRTAB, 0, 0, _HEADER.size, len(names), 0, 0, 1, 0),
        _SECTION.pack(names.index(b".sym"), _SHT_SYMTAB, 0, 0, symbols, _SYMBOL.size, 1, 1, 8, _SYMBOL.size),
    ])  # fmt: skip


class Elf:
    """A CUDA ELF file, whose tables and sections lie within its bytes and refer only to each other."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name = data, name
        self.end = 0
        """Where the last part ends. A fatbin pads its members beyond that."""
        self._room_for_names = min(_MOST_SHARED_NAMES * len(data), BINARY_SIZE)
        self.header = header = _Header(*_HEADER.unpack(self._part(0, _HEADER.size, "its header")))
        if header.machine != _EM_CUDA:
            raise ProgramError(
                f"{name} is an ELF file for a CPU, not a cubin. Load the .cu file, or build it with "
                "`yarpgpu build` or `nvcc -cubin`."
            )
        if header.ident[:6] != MAGIC + b"\2\1":
            raise ProgramError(f"{name} is not a 64-bit cubin. Build it again with `yarpgpu build`.")
        sizes = header.ehsize, header.shentsize, header.phentsize if header.phnum else _SEGMENT.size
        if sizes != (_HEADER.size, _SECTION.size, _SEGMENT.size):
            raise damaged(name, "its header gives wrong sizes for its tables")
        if header.ident[6] != 1 or not (header.type in (ET_REL, _ET_EXEC) or header.type >= _ET_LOOS):
            raise damaged(name, "its header gives an unknown kind of file")
        table = self._part(header.shoff, header.shnum * _SECTION.size, "its table of sections")
        self._sections = [_SectionHeader(*fields) for fields in _SECTION.iter_unpack(table)]
        table = self._part(header.phoff, header.phnum * _SEGMENT.size, "its table of segments")
        self._segments = [_SegmentHeader(*fields) for fields in _SEGMENT.iter_unpack(table)]
        self._check_layout()
        self._check_links()
        names = self._content(self._sections[header.shstrndx])
        self.section_names = names
        self._by_index = [
            Section(
                self._string(names, entry.name), entry.type, entry.offset, entry.size, self._content(entry)
            )
            for entry in self._sections
        ]
        self.sections = {section.name: section for section in self._by_index}
        self.symbol_count = 0
        self._all_symbols: list[ElfSymbol] = []
        self.symbols = self._read_symbols()
        """The symbols that the file defines."""
        self._check_sections()
        self._check_relocations()

    def content(self, section: str) -> bytes:
        """A section's bytes; none where it is missing."""
        return self.sections[section].data if section in self.sections else b""

    def relocations(self) -> Iterator[tuple[Section, int, ElfSymbol, bytes]]:
        """Each is a section, an offset in it, the symbol whose address goes there, and what is added."""
        for entry, table in zip(self._sections, self._by_index, strict=True):
            if layout := _RELOCATIONS.get(entry.type):
                for number, (offset, symbol) in enumerate(layout.iter_unpack(table.data)):
                    addend = table.data[number * layout.size + 16 : (number + 1) * layout.size]
                    yield self._by_index[entry.info], offset, self._all_symbols[symbol], addend

    def with_section(self, name: str, content: bytes) -> bytes:
        """The file with one more section, which is not loaded onto the GPU.

        The CUDA driver gets a pointer with no length, so the file keeps the order that ptxas gives it: all
        contents, the table of sections, the table of segments. No existing section changes its index.
        """
        header, sections = self.header, list(self._sections)
        names = self.section_names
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

    def _check_layout(self) -> None:
        header = self.header
        for segment in self._segments:
            self._reach(segment.offset, segment.size, "a segment")
            if segment.size > segment.memory_size or segment.align & segment.align - 1:
                raise damaged(self.name, "a segment has an impossible size or alignment")
        stored = [entry for entry in self._sections if entry.type not in _TYPES_WITHOUT_CONTENT]
        for entry in stored:
            self._reach(entry.offset, entry.size, "a section")
        if any(e.align & e.align - 1 for e in self._sections) or any(
            e.size and e.offset % (e.align or 1) for e in stored
        ):
            raise damaged(self.name, "a section is not aligned")
        # Of the types that NVIDIA may add, it is not known which take space.
        parts = {(entry.offset, entry.size) for entry in stored if entry.type <= _SHT_LOPROC}
        tables = [
            (0, _HEADER.size),
            (header.shoff, header.shnum * _SECTION.size),
            (header.phoff, header.phnum * _SEGMENT.size),
        ]
        in_order = sorted(part for part in (*parts, *tables) if part[1])
        if any(offset + size > following for (offset, size), (following, _) in pairwise(in_order)) or (
            sum(entry.size for entry in stored) > _MOST_SHARED_CONTENT * len(self.data)
        ):
            raise damaged(self.name, "its sections overlap")

    def _check_links(self) -> None:
        sections = self._sections
        links = [self.header.shstrndx, *(entry.link for entry in sections)]
        links += (entry.info for entry in sections if entry.flags & _SHF_INFO_LINK)
        if max(links) >= len(sections):
            raise damaged(self.name, "it refers to a section that it does not have")
        if any(sections[0]) or not all(entry.type for entry in sections[1:]):
            raise damaged(self.name, "its table of sections is partly blank")
        for index in (self.header.shstrndx, *(entry.link for entry in sections if entry.type == _SHT_SYMTAB)):
            start, end = sections[index].offset, sections[index].offset + sections[index].size
            ends = self.data[start : start + 1] + self.data[end - 1 : end]
            if sections[index].type != _SHT_STRTAB or ends != b"\0\0":
                raise damaged(self.name, "it has no whole table of names")

    def _check_sections(self) -> None:
        for entry, (name, *_) in zip(self._sections[1:], self._by_index[1:], strict=True):
            if not name or not name.isprintable() or "\ufffd" in name:
                raise damaged(self.name, f"a section is named {name[:40]!r}")
            wanted = next(
                (type_ for start, type_ in _TYPES_BY_PREFIX.items() if name.startswith(start)), None
            )
            is_code = name.startswith(".text.")
            if wanted not in (None, entry.type) or (is_code and not entry.flags & _SHF_EXECINSTR):
                raise damaged(self.name, f"{name} is not of the type that its name says")
            uses_symbols = is_code or entry.type in (CUDA_INFO, *_RELOCATIONS)
            # Code names its function in the low three bytes.
            if (uses_symbols and self._sections[entry.link].type != _SHT_SYMTAB) or (
                is_code and entry.info & 0xFFFFFF >= self.symbol_count
            ):
                raise damaged(self.name, f"{name} refers to symbols that it does not have")

    def _read_symbols(self) -> list[ElfSymbol]:
        tables = [entry for entry in self._sections if entry.type == _SHT_SYMTAB]
        if len(tables) != 1 or tables[0].size % _SYMBOL.size or tables[0].entsize != _SYMBOL.size:
            raise damaged(self.name, "it has no whole table of symbols")
        (entry,) = tables
        self.symbol_count = entry.size // _SYMBOL.size
        if entry.info > self.symbol_count:
            raise damaged(self.name, "it has more local symbols than symbols")
        names, symbols = self._by_index[entry.link].data, []
        for start, info, other, index, offset, size in _SYMBOL.iter_unpack(self._content(entry)):
            name = self._string(names, start)
            if len(self._by_index) <= index < _SHN_LORESERVE:
                raise damaged(self.name, f"the symbol {name[:200]!r} is in a section that it does not have")
            section = self._by_index[index if index < len(self._by_index) else 0]
            self._all_symbols.append(ElfSymbol(name, info & 0xF, other, section, offset, size))
            if 0 < index < len(self._by_index):
                # Until it is linked, a symbol in shared memory has its alignment in the place of an offset.
                if section.data and offset + size > section.size:
                    raise damaged(self.name, f"the symbol {name[:200]!r} lies outside its section")
                symbols.append(self._all_symbols[-1])
        values = sum(symbol.size for symbol in symbols if symbol.type == STT_OBJECT and symbol.section.data)
        if values > _MOST_SHARED_CONTENT * len(self.data):
            raise damaged(self.name, "its variables overlap")
        return symbols

    def _check_relocations(self) -> None:
        """The CUDA driver writes wherever a relocation points, so each must lie inside its section."""
        for entry, section in zip(self._sections, self._by_index, strict=True):
            layout = _RELOCATIONS.get(entry.type)
            if layout is None:
                continue
            if entry.size % layout.size or entry.entsize != layout.size or entry.info >= len(self._sections):
                raise damaged(self.name, f"{section.name} is no table of relocations")
            room, count = self._sections[entry.info].size, self.symbol_count
            if any(offset >= room or symbol >= count for offset, symbol in layout.iter_unpack(section.data)):
                raise damaged(self.name, f"a relocation in {section.name} points outside the file")

    def _reach(self, offset: int, size: int, what: str) -> None:
        if offset + size > len(self.data):
            raise damaged(self.name, f"it has {len(self.data)} bytes, and {what} ends at {offset + size}")
        self.end = max(self.end, offset + size)

    def _part(self, offset: int, size: int, what: str) -> bytes:
        self._reach(offset, size, what)
        return self.data[offset : offset + size]

    def _content(self, entry: _SectionHeader) -> bytes:
        is_stored = entry.type not in _TYPES_WITHOUT_CONTENT
        return self.data[entry.offset : entry.offset + entry.size] if is_stored else b""

    def _string(self, table: bytes, offset: int) -> str:
        end = table.find(b"\0", offset)
        if end < 0:
            raise damaged(self.name, "a name lies outside its table")
        self._room_for_names -= end - offset
        if self._room_for_names < 0:
            raise damaged(self.name, "its names overlap")
        return table[offset:end].decode("utf-8", "replace")
