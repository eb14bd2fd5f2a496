"""Well-formed files to start from, and the means to pack them."""

import functools
import struct
from pathlib import Path

import lz4.block
import zstandard

from yarpgpu.program import compilers
from yarpgpu.program.containers import fatbin, portable
from yarpgpu.program.containers.elf import Elf
from yarpgpu.program.sources.architecture import Architecture
from yarpgpu.program.sources.source import gather
from yarpgpu_cpu.translate.kernel import graph_of
from yarpgpu_cpu.translate.manifest import survey

HERE = Path(__file__).parent
PTX = (HERE / "sample.ptx").read_bytes()
RELEASED = (HERE / "released.cubin").read_bytes()
"""progs/threshold.cubin as commit 3d7fa57 has it. Never rebuild it: it stands for files that users keep."""

_FLAGS = {"none": 0, "lz4": 0x2000, "zstd": 0x8000}
_COMPRESSORS = {
    "none": bytes,
    "lz4": functools.partial(lz4.block.compress, store_size=False),
    "zstd": zstandard.compress,
}


def compiled(text, architecture="sm_90", detail="none"):
    """A cubin from the first compiler that this machine has."""
    source = gather(text, HERE / "sample.cu", {"LARGE": "8"}, True, ())
    job = compilers.CompilerJob(Architecture.parse(architecture), detail)
    return next(compilers.available("nvrtc")).compile(source, job).cubin


@functools.cache
def cubin(architecture="sm_90", detail="none"):
    return compiled((HERE / "sample.cu").read_text(), architecture, detail)


def member(content, compression="none", unpacked_size=None):
    """One member of a fatbin: a cubin or PTX."""
    packed = _COMPRESSORS[compression](content)
    padded = packed + bytes(-len(packed) % 8)
    kind = 2 if content.startswith(b"\x7fELF") else 1
    sizes = (len(packed), unpacked_size or len(content)) if compression != "none" else (0, 0)
    head = struct.pack("<HHIQI20xQ8xQ", kind, 0x101, 64, len(padded), sizes[0], _FLAGS[compression], sizes[1])
    return head + padded


def fatbin_of(*members):
    return fatbin.MAGIC + struct.pack("<HHQ", 1, 16, sum(map(len, members))) + b"".join(members)


def section(data, name):
    return Elf(data, "sample").content(name)


def overwritten(data, name, content):
    """A cubin with other bytes at the start of one section."""
    place = Elf(data, "sample").sections[name]
    content = content[: place.size]
    return data[: place.offset] + content + data[place.offset + len(content) :]


def portable_with(document):
    """A portable cubin that holds any bytes as its JSON, under a right checksum."""
    data = Elf(cubin(), "sample").with_section(portable.SECTION, b"YARPGPU\0\1\0\0\0\0\0\0\0" + document)
    at = Elf(data, "sample").sections[portable.SECTION].offset + 12
    return data[:at] + struct.pack("<I", portable._checksum(data, at)) + data[at + 4 :]


def translate_all(module):
    survey(module)
    for kernel in module.kernels:
        graph_of(module, kernel)
