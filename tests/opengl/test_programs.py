"""Loading GLSL: its errors, its files as people save them, and reloading."""

import time

import numpy as np
import pytest

import yarpgpu
from yarpgpu import ProgramError
from yarpgpu.program.files import shipped_names

FILL = """#version 430
// Füllt ein Feld. uniform float not_this; #include "nor_this.glsl"
layout(local_size_x = 1) in;
layout(std430) buffer Values { int values[]; };
uniform int base;
void main()
{
    values[0] = base + 1;
}
"""
HEAD = "layout(local_size_x = 1) in; layout(std430) buffer B { int b[]; };\n"
SAMPLER = "#version 330\nuniform sampler2D image; out vec4 colour;\n"


def first_value(program):
    values = np.zeros(1, np.int32)
    program["main"](values, threads=1)
    return values[0]


@pytest.mark.parametrize("defines", [None, {"A": 1, "B": 2}])
@pytest.mark.parametrize("start", ["#version 430", "// No version.", "/* First, a\ncomment. */ #version 430"])
def test_an_error_gives_its_file_and_line(gl, tmp_path, defines, start):
    text = FILL.replace("#version 430", start)
    path = tmp_path / "fill.comp"
    path.write_text(text.replace("base + 1", "oops"))
    with pytest.raises(ProgramError, match=rf"fill\.comp:{8 + start.count(chr(10))}: .*oops"):
        gl.load(path, defines=defines)
    (tmp_path / "part.glsl").write_text("\n\nint f() { return oops; }\n")
    path.write_text(text.replace("void main", '#include "part.glsl"\nvoid main'))
    with pytest.raises(ProgramError, match=r"part\.glsl:3: .*oops"):
        gl.load(path, defines=defines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SAMPLER + "void main() {\n colour = oops; }", r"<source>:4: .*oops"),
        (SAMPLER + "uniform sampler2D b, c; void main() { colour = vec4(1); }", "3 samplers"),
        (SAMPLER + "layout(origin_upper_left) in vec4 gl_FragCoord;", r":3: origin_upper_left"),
        (SAMPLER + "#pragma yarpgpu filter cubic\nvoid main() {}", "nearest or linear"),
        (SAMPLER + "#pragma kernel f(image)\nvoid main() { colour = vec4(1); }", r":3: .*FragmentProgram\("),
        (HEAD + "#pragma kernel f\nvoid f() {}", r":2: cannot read"),
        (HEAD + "#pragma kernel f(b, c)\nvoid f() {}", r":2: 'c' names no"),
        (HEAD + "#pragma kernel f(b, B)\nvoid f() {}", r":2: B is listed twice"),
        (HEAD + "#pragma kernel f(byte b)\nvoid f() {}", r":2: `byte b`.*uint8"),
        (HEAD + "#pragma kernel f(b)\n#pragma kernel f(b)\nvoid f() {}", "declared twice"),
        (HEAD + "#if 1\n#pragma kernel f(b)\n#endif\nvoid f() {}", r":3: .*under an #if"),
        (HEAD + "#pragma kernel g(b)\nvoid f() {}", r":2: in the call of `void g\(\)`"),
        (
            HEAD + "#pragma kernel f()\nvoid g() { b[0] = 1; }\nvoid f() { g(); }",
            r"(?s):3: .*:2: to use b, f needs",
        ),
        (
            HEAD + "uniform sampler2D s; void main() { b[0] = textureSize(s, 0).x; }",
            "uniform s .*storage buffer",
        ),
    ],
    ids=range(14),
)
def test_a_mistake_is_explained(gl, text, message):
    with pytest.raises(ProgramError, match=message):
        gl.compile(text)


def test_shipped_shaders_link_for_drawing_even_where_none_is_drawn(config):
    with yarpgpu.open(f"{config} (fragments draw)") as device:
        for name in shipped_names():
            assert list(device.load(name)) == ["FragmentProgram"]


def test_a_file_saved_on_windows_with_defines(gl, tmp_path):
    path = tmp_path / "FILL.COMP"
    path.write_bytes(("\n" + FILL.replace("+ 1", "+ N")).replace("\n", "\r\n").rstrip().encode("utf-8-sig"))
    assert first_value(gl.load(path, defines={"N": 7})) == 7


@pytest.mark.parametrize(
    "body", ["colour = dFdx(gl_FragCoord); }", "f(); colour = vec4(1); } void f() { discard; }"]
)
def test_what_compute_lacks_is_refused(config, body):
    with (
        yarpgpu.open(f"{config} (fragments compute)") as device,
        pytest.raises(ProgramError, match="fragments draw"),
    ):
        device.compile(SAMPLER + "void f(); void main() { " + body)


def test_reload_keeps_uniforms_and_survives_a_broken_edit(gl, tmp_path):
    path = tmp_path / "fill.comp"
    path.write_text(FILL)
    program = gl.load(path)
    gl.setargument(program, "base", 40)
    path.write_text(FILL.replace("+ 1", "+"))
    with pytest.raises(ProgramError, match=r"fill\.comp:8"):
        program.reload()
    assert first_value(program) == 41
    for edit, expected in [("5", 5), ("base + 2", 42)]:
        path.write_text(FILL.replace("base + 1", edit))
        program.reload()
        assert first_value(program) == expected


def test_watch_follows_a_header(gl, tmp_path):
    (tmp_path / "n.glsl").write_text("const int N = 1;")
    path = tmp_path / "fill.comp"
    path.write_text(FILL.replace("+ 1", "+ N").replace("void main", '#include "n.glsl"\nvoid main'))
    program = gl.load(path)
    program.watch()
    (tmp_path / "n.glsl").write_text("const int N = 22;")
    deadline = time.monotonic() + 60
    while (value := first_value(program)) == 1 and time.monotonic() < deadline:
        time.sleep(0.02)
    program.unwatch()
    assert value == 22


def test_a_program_in_another_language_names_its_driver(gl, tmp_path):
    (tmp_path / "fill.comp").write_text(FILL)
    with yarpgpu.open("cpu") as cpu, pytest.raises(ProgramError, match=r"\(device opengl\)"):
        cpu.load(tmp_path / "fill.comp")
    with pytest.raises(ProgramError, match=r"\(device cpu\)"):
        gl.compile("__global__ void k() {}")


def test_fmad_says_that_it_has_no_effect(gl):
    with pytest.warns(yarpgpu.YarpgpuWarning, match="precise"):
        gl.compile(FILL, fmad=False)
