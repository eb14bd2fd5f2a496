"""A texture is a buffer with a header, and then the texels. Its handle is the buffer's address."""

from __future__ import annotations

import struct
from dataclasses import astuple, dataclass
from typing import Generic, TypeVar

import numpy as np

from yarpgpu.driver import Bytes, TextureLayout
from yarpgpu_cpu.runtime.memory import aligned

_T = TypeVar("_T")
HEADER = struct.Struct("<10I3f12x")
ADDRESS_MODES = ("clamp", "border", "wrap", "mirror", "index")


@dataclass
class TextureHeader(Generic[_T]):
    """Words of 32 bits: numbers for the driver, and registers for a kernel."""

    width: _T
    height: _T
    depth: _T
    channels: _T
    channel_bytes: _T
    is_signed: _T
    is_linear: _T
    is_normalized: _T
    """Whether coordinates run from 0 to 1."""
    address_mode: _T
    is_half: _T
    full_scale: _T
    """A float: the integer that reads as 1, or 0 if values are not normalized."""
    period: _T
    """A float: the distance after which the texture repeats, or 0."""
    steps: _T
    """A float: a coordinate is first rounded down to a multiple of 1 / steps, as on a GPU."""


def blank_texture(layout: TextureLayout) -> Bytes:
    """Kernels load whole words, so the end is padded."""
    dtype, (width, height, depth) = np.dtype(layout.dtype), (*layout.size, 1, 1)[:3]
    header = TextureHeader[float](
        *(width, height, depth, layout.channels, dtype.itemsize, dtype.kind == "i"),
        *(layout.filter == "linear", int(layout.normalized_coords), ADDRESS_MODES.index(layout.address)),
        is_half=dtype == np.float16,
        full_scale=np.iinfo(dtype).max if layout.normalized_values else 0,
        period={"wrap": 1, "mirror": 2}.get(layout.address, 0),
        steps=1 << (21 + sum(max(width, height, 2 * depth) > side for side in (8192, 65536))),
    )
    data = aligned(HEADER.size + layout.nbytes + -layout.nbytes % 4, zeroed=True)
    HEADER.pack_into(data.data, 0, *astuple(header))
    return data
