"""Runs fragment shaders with compute shaders alone, from the input's bytes to the output's.

NVIDIA's Hopper GPUs have almost no graphics hardware. On an H200 with driver 580, a draw now and then never
finishes, in a robust context or a plain one, while compute shaders always do. The cause is unknown. The same
GPU and driver hang in https://github.com/google-deepmind/mujoco/issues/3444, when several processes draw.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from yarpgpu_opengl.context import gl
from yarpgpu_opengl.context.memory import WORD, GlRange
from yarpgpu_opengl.raster import DrawnImage, Rasteriser
from yarpgpu_opengl.shaders.translation import BLOCK

_MADE_FOR_GRAPHICS = re.compile(r"\b(?:llvmpipe|GeForce|Quadro|RTX|TITAN|Tegra|Radeon|Intel|Mali|Adreno)\b")
_MAX_STORAGE_BINDINGS = 0x90DD
_BLOCKS_A_ROW = 256  # A grid may have only 65,535 along an axis.

# By moderngl's name for a texture's type: a channel's size, its value from `bits`, and its bits from `value`.
_CHANNELS = {
    "f1": (1, "bits / 255.0", "uint(value * 255.0 + 0.5)"),
    "nu2": (2, "bits / 65535.0", "uint(value * 65535.0 + 0.5)"),
    "f2": (2, "unpackHalf2x16(bits).x", "packHalf2x16(vec2(value, 0))"),
    "f4": (4, "uintBitsToFloat(bits)", "floatBitsToUint(value)"),
    **{f"u{size}": (size, "bits", "value") for size in (1, 2, 4)},
    **{f"i{size}": (size, "bitfieldExtract(int(bits), 0, BITS)", "uint(value)") for size in (1, 2, 4)},
}

_COMMON = """#version 430
layout(local_size_x = {block[0]}, local_size_y = {block[1]}) in;
layout(std430, binding = {binding}) buffer Words {{ uint words[]; }};
const int CHANNELS = {channels}, BITS = {bits}, PER_WORD = 32 / BITS;
"""
_UNPACK = """
layout(binding = 0) writeonly uniform {letter}image2D image;
void main()
{{
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy), size = imageSize(image);
    if (any(greaterThanEqual(pixel, size))) return;
    {letter}vec4 colour = {letter}vec4(0, 0, 0, 1);
    for (int channel = 0; channel < CHANNELS; channel++) {{
        int i = (pixel.y * size.x + pixel.x) * CHANNELS + channel;
        uint bits = bitfieldExtract(words[i / PER_WORD], i % PER_WORD * BITS, BITS);
        colour[channel] = {from_bits};
    }}
    imageStore(image, pixel, colour);
}}
"""
_PACK = """
layout(binding = 0) uniform {letter}sampler2D image;
void main()
{{
    ivec2 size = textureSize(image, 0);
    uint index = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x, word = 0;
    index = index * gl_WorkGroupSize.x * gl_WorkGroupSize.y + gl_LocalInvocationIndex;
    uint count = size.x * size.y * CHANNELS, first = index * PER_WORD;
    if (first >= count) return;
    for (int part = 0; part < PER_WORD; part++) {{
        uint i = min(first + part, count - 1), pixel = i / CHANNELS, width = size.x;
        {scalar} value = texelFetch(image, ivec2(pixel % width, pixel / width), 0)[i % CHANNELS];
        word = bitfieldInsert(word, {to_bits}, part * BITS, BITS);
    }}
    words[index] = word;
}}
"""


def draws_well(renderer: str) -> bool:
    """Only families that are made for graphics count, since a Hopper GPU has many names, or none."""
    return bool(_MADE_FOR_GRAPHICS.search(renderer))


class Dispatcher(Rasteriser):
    """Its ranges are bound as storage buffers, and so are aligned and of whole words."""

    def __init__(self, context: Any) -> None:
        super().__init__(context)
        self._binding = gl.integer(_MAX_STORAGE_BINDINGS) - 1  # The shader's blocks use the low ones.
        self._converters: dict[tuple[str, str, int], Any] = {}

    def draw(
        self, shader: Any, pictures: Sequence[DrawnImage], ranges: Sequence[GlRange], clear: bool
    ) -> None:
        *inputs, output = pictures
        for unit, (picture, source) in enumerate(zip(inputs, ranges, strict=False)):
            texture = self._objects(unit, picture)[0]
            texture.bind_to_image(0, read=False)
            self._convert(_UNPACK, picture, source, _blocks_over(picture))
            texture.use(unit)
        texture = self._objects(-1, output)[0]
        texture.bind_to_image(0, read=False)
        _dispatch(shader, _blocks_over(output))
        texture.use(0)
        blocks = -(-ranges[-1].nbytes // (WORD * BLOCK[0] * BLOCK[1]))
        self._convert(_PACK, output, ranges[-1], (min(blocks, _BLOCKS_A_ROW), -(-blocks // _BLOCKS_A_ROW)))

    def release(self) -> None:
        super().release()
        while self._converters:
            self._converters.popitem()[1].release()

    def _make(self, picture: DrawnImage, *, is_output: bool) -> list[Any]:
        # Shaders cannot store into three channels.
        stored = picture._replace(channels=4) if picture.channels == 3 else picture
        return super()._make(stored, is_output=False)

    def _convert(self, body: str, picture: DrawnImage, words: GlRange, grid: tuple[int, int]) -> None:
        key = body, picture.texture_type, picture.channels
        if key not in self._converters:
            size, from_bits, to_bits = _CHANNELS[picture.texture_type]
            text = (_COMMON + body).format(
                block=BLOCK,
                binding=self._binding,
                channels=picture.channels,
                bits=8 * size,
                letter=picture.letter,
                scalar={"": "float", "i": "int", "u": "uint"}[picture.letter],
                from_bits=from_bits,
                to_bits=to_bits,
            )
            self._converters[key] = self._context.compute_shader(text)
        gl.BindBufferRange(gl.SHADER_STORAGE_BUFFER, self._binding, *words)
        _dispatch(self._converters[key], grid)


def _blocks_over(picture: DrawnImage) -> tuple[int, int]:
    return -(-picture.width // BLOCK[0]), -(-picture.height // BLOCK[1])


def _dispatch(shader: Any, grid: tuple[int, int]) -> None:
    gl.UseProgram(shader.glo)
    gl.DispatchCompute(*grid, 1)
    gl.MemoryBarrier(gl.ALL_BARRIER_BITS)
