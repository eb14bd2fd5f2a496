"""The part of the driver that holds textures.

Each is a CUDA array, with a texture and a surface object. `tex1Dfetch` reads only zeros from an array, so a
texture for it is plain memory, which cannot be a surface.
"""

from __future__ import annotations

import contextlib
import struct
from ctypes import c_uint64
from typing import NamedTuple

from yarpgpu.driver import Span, TextureLayout
from yarpgpu_cuda.events import EventDriver
from yarpgpu_cuda.stream import address_of, in_context

# A CUDA_ARRAY3D_DESCRIPTOR: the width, height and depth, the format, the channels and the flags.
ARRAY = struct.Struct("<3Q3I4x")
# A CUDA_RESOURCE_DESC of kind 0, which is an array.
RESOURCE = struct.Struct("<8xQ128x")
# One of kind 2: the kind, a device pointer, the format, the channels and the bytes.
LINEAR_RESOURCE = struct.Struct("<i4xQ2IQ112x")
# A CUDA_TEXTURE_DESC: an address mode for each axis, the filter and the flags.
SAMPLING = struct.Struct("<5I84x")
# A CUDA_MEMCPY3D has two sides and then the size. Of a side, these are the kind of memory, a device pointer,
# an array, and the pitch and height behind that pointer.
COPY = struct.Struct("<" + 2 * "32xi4x8xQQ8xQQ" + "3Q")

_FORMATS = {"uint8": 1, "uint16": 2, "uint32": 3, "int8": 8, "int16": 9, "int32": 10}
_FORMATS |= {"float16": 16, "float32": 32}
_ADDRESS_MODES = ("wrap", "clamp", "mirror", "border")
_READ_AS_INTEGER, _NORMALIZED_COORDINATES = 1, 2
_FOR_SURFACES = 2
_LINEAR = 2
_DEVICE_MEMORY, _ARRAY_MEMORY = 2, 3


class _CudaTexture(NamedTuple):
    memory: int
    layout: TextureLayout


class TextureDriver(EventDriver):
    def __init__(self) -> None:
        super().__init__()
        self._textures: dict[_CudaTexture, contextlib.ExitStack] = {}

    @in_context
    def make_texture(self, layout: TextureLayout) -> tuple[_CudaTexture, int, int]:
        library = self._library
        flags = _READ_AS_INTEGER * ("int" in layout.dtype and not layout.normalized_values)
        flags |= _NORMALIZED_COORDINATES * layout.normalized_coords
        # A GPU samples a line as a plane of one row, at its edge, where a border would halve every value.
        modes = (*[layout.address.replace("index", "border")] * len(layout.size), "clamp", "clamp")[:3]
        sampling = SAMPLING.pack(*map(_ADDRESS_MODES.index, modes), layout.filter == "linear", flags)
        texel = _FORMATS[layout.dtype], layout.channels
        with contextlib.ExitStack() as made:
            if layout.address == "index":
                memory, surface = library.get("cuMemAlloc_v2", layout.nbytes), 0
                made.callback(library.call, "cuMemFree_v2", c_uint64(memory))
                resource = LINEAR_RESOURCE.pack(_LINEAR, memory, *texel, layout.nbytes)
            else:
                shape = ARRAY.pack(*(*layout.size, 0, 0)[:3], *texel, _FOR_SURFACES)
                memory = library.get("cuArray3DCreate_v2", shape)
                made.callback(library.call, "cuArrayDestroy", memory)
                surface = library.get("cuSurfObjectCreate", resource := RESOURCE.pack(memory))
                made.callback(library.call, "cuSurfObjectDestroy", surface)
            sampled = library.get("cuTexObjectCreate", resource, sampling, None)
            made.callback(library.call, "cuTexObjectDestroy", sampled)
            self._textures[texture := _CudaTexture(memory, layout)] = made.pop_all()
        return texture, sampled, surface

    def write_texture(self, texture: _CudaTexture, source: Span) -> None:
        self._copy_texels(texture, source, inwards=True)

    def read_texture(self, destination: Span, texture: _CudaTexture) -> None:
        self._copy_texels(texture, destination, inwards=False)

    @in_context
    def free_texture(self, texture: _CudaTexture) -> None:
        if not self.has_failed():
            self._wait()
            self._textures.pop(texture).close()

    def _release_textures(self) -> None:
        while self._textures:
            self._textures.popitem()[1].close()

    @in_context
    def _copy_texels(self, texture: _CudaTexture, span: Span, *, inwards: bool) -> None:
        if texture.layout.address == "index":
            ends = (texture.memory, address_of(span))[:: 1 if inwards else -1]
            self._library.call("cuMemcpyDtoDAsync_v2", *ends, span.nbytes, self._handle)
            return
        row_bytes, (height, depth) = texture.layout.row_bytes, (*texture.layout.size, 1, 1)[1:3]
        linear = _DEVICE_MEMORY, address_of(span), 0, row_bytes, height
        array = _ARRAY_MEMORY, 0, texture.memory, 0, 0
        sides = linear + array if inwards else array + linear
        self._library.call("cuMemcpy3DAsync_v2", COPY.pack(*sides, row_bytes, height, depth), self._handle)
