"""The part of the driver that holds textures. Each is a CUDA array, with a texture and a surface object."""

from __future__ import annotations

import contextlib
import struct
from typing import NamedTuple

from yarpgpu.driver import Span, TextureLayout
from yarpgpu_cuda.events import EventDriver
from yarpgpu_cuda.stream import address_of, in_context

# A CUDA_ARRAY3D_DESCRIPTOR: the width, height and depth, the format, the channels and the flags.
ARRAY = struct.Struct("<3Q3I4x")
# A CUDA_RESOURCE_DESC of kind 0, which is an array.
RESOURCE = struct.Struct("<8xQ128x")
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
_DEVICE_MEMORY, _ARRAY_MEMORY = 2, 3


class _CudaTexture(NamedTuple):
    array: int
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
        sampling = SAMPLING.pack(
            *[_ADDRESS_MODES.index(layout.address)] * 3, layout.filter == "linear", flags
        )
        shape = ARRAY.pack(*(*layout.size, 0, 0)[:3], _FORMATS[layout.dtype], layout.channels, _FOR_SURFACES)
        with contextlib.ExitStack() as made:
            array = library.get("cuArray3DCreate_v2", shape)
            made.callback(library.call, "cuArrayDestroy", array)
            sampled = library.get("cuTexObjectCreate", RESOURCE.pack(array), sampling, None)
            made.callback(library.call, "cuTexObjectDestroy", sampled)
            surface = library.get("cuSurfObjectCreate", RESOURCE.pack(array))
            made.callback(library.call, "cuSurfObjectDestroy", surface)
            self._textures[texture := _CudaTexture(array, layout)] = made.pop_all()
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
        row_bytes, (height, depth) = texture.layout.row_bytes, (*texture.layout.size, 1, 1)[1:3]
        linear = _DEVICE_MEMORY, address_of(span), 0, row_bytes, height
        array = _ARRAY_MEMORY, 0, texture.array, 0, 0
        sides = linear + array if inwards else array + linear
        self._library.call("cuMemcpy3DAsync_v2", COPY.pack(*sides, row_bytes, height, depth), self._handle)
