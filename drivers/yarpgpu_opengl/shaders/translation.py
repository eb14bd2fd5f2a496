"""Rewrites a fragment shader as a compute shader, with a thread for each pixel, on the same lines."""

from __future__ import annotations

import re

from yarpgpu.driver import ProgramError
from yarpgpu_opengl.shaders.datatypes import NAMED_TYPES
from yarpgpu_opengl.shaders.directives import blank, declare, without_directives
from yarpgpu_opengl.shaders.functions import functions
from yarpgpu_opengl.shaders.glsl import INTERFACE
from yarpgpu_opengl.shaders.resources import ShaderImage

BLOCK = 32, 8
ADVICE = (
    "As compute, a fragment shader has no derivatives, and `discard` only in main. "
    "Or open (fragments draw), but not on a Hopper GPU such as an H100, which that can hang."
)

_VERSION = re.compile(r"#[ \t]*version[ \t]+(\d+).*")
_LATER_KEYWORDS = "sample", "patch"  # From version 400.
_SAMPLE = "vec4 yarpgpu_texture(sampler2D image, vec2 place) { return texture(image, place); }"
_CENTRE = "(vec2(gl_GlobalInvocationID.xy) + 0.5)"
_RENAMED = {
    "main": "yarpgpu_main",
    "gl_FragColor": "yarpgpu_colour",
    "gl_FragCoord": f"vec4({_CENTRE}, 0.5, 1)",
    "texture2D": "texture",
}
_ENDING = """
layout(local_size_x = {block[0]}, local_size_y = {block[1]}) in;
layout(binding = 0) writeonly uniform {letter}image2D yarpgpu_output;
vec2 yarpgpu_place() {{ return {centre} / vec2(imageSize(yarpgpu_output)); }}
void yarpgpu_discard() {{ {name} = {type}(0); }}
void main()
{{
    ivec2 yarpgpu_pixel = ivec2(gl_GlobalInvocationID.xy);
    if (any(greaterThanEqual(yarpgpu_pixel, imageSize(yarpgpu_output)))) return;
    yarpgpu_main();
    imageStore(yarpgpu_output, yarpgpu_pixel, {letter}vec4({name}{padding}));
}}
"""


def as_compute(text: str, output: ShaderImage, program: str) -> str:
    """`text` has compiled as a fragment shader, which writes `output`."""
    in_main = [span for name, span in functions(without_directives(text)) if name == "main"]

    def discard(found: re.Match[str]) -> str:
        if not any(found.start() in span for span in in_main):
            raise ProgramError(f"{program} discards outside main. {ADVICE}")
        return f"{{ yarpgpu_discard(); return; }}{found[1]}"

    def interface(found: re.Match[str]) -> str:
        lines = "\n" * found[0].count("\n")
        names = [name.strip() for name in found["names"].split(",")]
        if found["way"] == "out":
            return f"void yarpgpu_discard(); {found['type']} {', '.join(names)};{lines}"
        if found["type"] != "vec2":  # Nothing sets it, so a use is to be an error.
            return found[0] if "pixel_center_integer" in found[0] else blank(found)
        values = ", ".join(f"{name} = yarpgpu_place()" for name in names)
        return f"vec2 yarpgpu_place(); vec2 {values};{lines}"

    name = _RENAMED.get(output.names[0], output.names[0])
    renamed = dict(_RENAMED)
    declarations = "void yarpgpu_discard(); vec4 yarpgpu_colour;" if name != output.names[0] else ""
    if re.search(r"\bsampler2D\s+texture\b", text):  # The sampler hides the function from there on.
        renamed["texture2D"] = "yarpgpu_texture"
        declarations += _SAMPLE
    for word in _LATER_KEYWORDS:  # A uniform has to keep its name.
        if not re.search(rf"\buniform\b[^;]*\b{word}\b", text):
            renamed[word] = f"yarpgpu_{word}"
    text = re.sub(r"\bdiscard\b(\s*);", discard, text)
    text = INTERFACE.sub(interface, text)
    text = re.sub(rf"\b(?:{'|'.join(renamed)})\b", lambda found: renamed[found[0]], text)
    text = declare(text, declarations)
    text = _VERSION.sub(lambda found: f"#version {max(430, int(found[1]))}", text, count=1)
    letter = output.type[0] if output.type[0] in "iu" else ""
    padding = ", 0" * (4 - NAMED_TYPES[output.type].count)
    return text + _ENDING.format(
        block=BLOCK, letter=letter, centre=_CENTRE, name=name, type=output.type, padding=padding
    )
