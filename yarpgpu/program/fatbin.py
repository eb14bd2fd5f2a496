"""Unpacks a fatbin: the cubins and PTX that `nvcc -fatbin` puts in one file."""

from __future__ import annotations

import struct

from yarpgpu.errors import ProgramError
from yarpgpu.program.elf import damaged

MAGIC = struct.pack("<I", 0xBA55ED50)
MAX_UNPACKED_BYTES = 256 << 20

# Magic, version, size of this header, size of the members.
_HEADER = struct.Struct("<4sHHQ")
# Kind, size of this header, padded size, compressed size, flags, size when unpacked.
_MEMBER = struct.Struct("<H2xIQI20xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000


def unpack(data: bytes, name: str) -> tuple[list[bytes], list[bytes]]:
    """Return the cubins and the PTX modules. Members of other kinds, such as LTO code, are left out."""
    if len(data) < _HEADER.size:
        raise damaged(name, f"it has only {len(data)} bytes")
    _, _, start, size = _HEADER.unpack_from(data)
    end = start + size
    if end > len(data):
        raise damaged(name, f"it has {len(data)} bytes, and its header says {end}")
    members: dict[int, list[bytes]] = {_CUBIN: [], _PTX: []}
    room = MAX_UNPACKED_BYTES
    while start < end:
        if start + _MEMBER.size > end:
            raise damaged(name, f"the member at byte {start} has no whole header")
        kind, header_size, size, packed_size, flags, unpacked_size = _MEMBER.unpack_from(data, start)
        if header_size < _MEMBER.size or start + header_size + size > end:
            raise damaged(name, f"the member at byte {start} does not lie within it")
        member = data[start + header_size : start + header_size + size]
        start += header_size + size
        if kind not in members:
            continue
        if flags & (_LZ4 | _ZSTD):
            room -= unpacked_size
            if room < 0:
                raise ProgramError(
                    f"{name} unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB, or is damaged. "
                    "Build it for fewer architectures."
                )
            member = _decompress(member[:packed_size], flags, unpacked_size, name)
        members[kind].append(member)
    return members[_CUBIN], members[_PTX]


def _decompress(packed: bytes, flags: int, size: int, name: str) -> bytes:
    import lz4.block
    import zstandard

    try:
        if flags & _ZSTD:
            # A stream stops at `size`, whatever the frame's own header claims.
            data = zstandard.ZstdDecompressor().stream_reader(packed).read(size)
        else:
            data = lz4.block.decompress(packed, uncompressed_size=size)
    except (zstandard.ZstdError, lz4.block.LZ4BlockError) as error:
        raise damaged(name, f"a member does not decompress ({error})") from None
    if len(data) != size:
        raise damaged(name, f"a member decompresses to {len(data)} bytes, not {size}")
    return data
