"""Fragment shaders under `execute`, against NumPy and against the CUDA programs on the CPU."""

import numpy as np
import pytest

import yarpgpu
from yarpgpu import ArgumentError, ProgramError, flow
from yarpgpu.base.pixels import PLAIN_TYPES
from yarpgpu.driver import Driver, ImageLayout, Span
from yarpgpu.program.files import shipped_names
from yarpgpu_opengl.dispatcher import draws_well

RANDOM = np.random.default_rng(0)


def noise(width, height):
    return RANDOM.integers(0, 256, (height, width, 3), np.uint8)


def shader(device, body, declarations="uniform sampler2D image; out vec4 colour;"):
    return device.compile(f"#version 330\n{declarations}\nin vec2 uv;\nvoid main() {{ {body} }}")


@pytest.fixture(scope="module", params=["draw", "compute"])
def config(index, request):
    config = f"(device opengl) (index {index}) (fragments {request.param})"
    with yarpgpu.open(config) as device:
        if request.param == "draw" and not draws_well(device.capabilities.description):
            pytest.skip("a draw may never finish on this GPU")
    return config


@pytest.fixture(scope="module")
def gl(config):
    with yarpgpu.open(config) as device:
        yield device


@pytest.fixture(scope="module")
def cpu():
    with yarpgpu.open("cpu") as device:
        yield device


@pytest.mark.parametrize("name", shipped_names())
@pytest.mark.ci_runs("bw|resize|motion")
def test_shipped_programs_give_the_bytes_of_their_cuda_twins(gl, cpu, name):
    ours, theirs = gl.load(name), cpu.load(name)
    for size, out_size in [((1, 1), (3, 2)), ((53, 37), (91, 33)), ((322, 241), (64, 97))]:
        images = [noise(*size) for _ in range(ours.input_count)]
        args = out_size if name in ("resize", "letterbox") else None
        assert np.array_equal(gl.execute(ours, *images, args=args), cpu.execute(theirs, *images, args=args))


def test_bw_is_exact_for_every_sum(gl):
    sums = np.arange(766)
    image = np.clip(sums[:, None] - [0, 255, 510], 0, 255).astype(np.uint8)[None]
    assert np.array_equal(gl.execute(gl.load("bw"), image)[0], np.repeat(sums // 3, 3).reshape(-1, 3))


def test_coordinates_start_at_the_top_left(gl):
    program = shader(
        gl,
        """vec2 size = textureSize(image, 0);
        colour = vec4(floor(gl_FragCoord.y), floor(uv.x * size.x) + 16 * floor(uv.y * size.y), 0, 0) / 255;
        colour.b = texture(image, uv + vec2(2, 1) / size).r;""",
    )
    image, (y, x) = noise(13, 7), np.mgrid[:7, :13]
    shifted = image[np.minimum(y + 1, 6), np.minimum(x + 2, 12), 0]
    assert np.array_equal(gl.execute(program, image), np.dstack([y, x + 16 * y, shifted]))


@pytest.mark.parametrize("pixel", PLAIN_TYPES.values(), ids=PLAIN_TYPES)
def test_every_pixel_type_is_exact_at_odd_widths(config, pixel):
    with yarpgpu.open(f"{config} (type {pixel.name})") as device:
        mirror = shader(device, "colour = texture(image, vec2(1 - uv.x, uv.y));")
        for size in [(1, 3), (2, 5), (7, 3), (257, 255)] * 2:  # A repeated call takes a shorter way.
            if pixel.dtype.kind == "f":
                image = RANDOM.normal(0, 1e6, pixel.shape(*size)).astype(pixel.dtype)
            else:
                image = RANDOM.integers(0, np.iinfo(pixel.dtype).max, pixel.shape(*size), pixel.dtype, True)
            assert np.array_equal(device.execute(mirror, image), image[:, ::-1])


def test_nv12_is_refused(config):
    with yarpgpu.open(f"{config} (type nv12)") as device, pytest.raises(yarpgpu.ArgumentError, match="4:2:0"):
        device.execute(shader(device, "colour = texture(image, uv);"), np.zeros((6, 4), np.uint8))


def test_two_images_in_the_order_written_and_named_uniforms(gl):
    program = shader(
        gl,
        "colour = texture(zebra, uv).rgb * mask + texture(ant, uv).rgb * (1 - mask) * gain;",
        "uniform sampler2D zebra, ant; uniform vec3 mask; uniform float gain = 1.0; out vec3 colour;",
    )
    first, second = noise(9, 5), noise(9, 5)
    gl.setargument(program, "mask", [1, 0, 1])
    assert np.array_equal(gl.execute(program, first, second), np.where([1, 0, 1], first, second))
    gl.setargument(program, "gain", 0)
    assert np.array_equal(gl.execute(program, first, second), first * [1, 0, 1])


def test_an_unused_first_image_keeps_its_place(gl):
    program = shader(gl, "colour = texture(second, uv);", "uniform sampler2D first, second; out vec4 colour;")
    for first, second in [(noise(5, 3), noise(5, 3)) for _ in range(2)]:
        assert np.array_equal(gl.execute(program, first, second), second)


def test_bindings_need_not_be_plain_numbers(gl):
    text = """#version 440
        #define BASE 2
        layout(binding = BASE + 1) uniform sampler2D second;
        layout(binding = BASE) uniform sampler2D first;
        in vec2 uv; out vec4 colour;
        void main() { colour = %s; }"""
    first, second = noise(5, 3), noise(5, 3)
    halves = gl.compile(text % "uv.x < 0.4 ? texture(first, uv) : texture(second, uv)")
    assert np.array_equal(gl.execute(halves, first, second), np.hstack([first[:, :2], second[:, 2:]]))
    assert np.array_equal(gl.execute(gl.compile(text % "texture(second, uv)"), first, second), second)
    with pytest.raises(ProgramError, match=r"does not use second.*binding"):
        gl.compile(text % "texture(first, uv)")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "#version 330\nin vec4 tint; out vec4 c; void main() { c = tint; }",
            ":2: nothing sets the input tint",
        ),
        ("#version 120\nvoid main() { gl_FragColor = gl_SecondaryColor; }", ":2: nothing sets gl_Secondary"),
        ("#version 330\nlayout(location = 1) out vec4 c; void main() { c = vec4(1); }", "to location 1"),
    ],
    ids=["input", "built-in", "location"],
)
def test_what_nothing_sets_or_reads_is_refused(gl, text, message):
    with pytest.raises(ProgramError, match=message):
        gl.compile(text)


def test_integer_samplers_and_another_output_type(gl):
    program = shader(
        gl,
        "uvec4 c = texture(image, uv); total = c.r + 100u * c.g + c.b;",
        "#pragma yarpgpu output mono16\nuniform usampler2D image; out uint total;",
    )
    image = noise(11, 4)
    result = gl.execute(program, image)
    assert result.dtype == np.uint16 and np.array_equal(result, image @ [1, 100, 1])


def test_mono_reads_as_gray_and_a_linear_filter_blends(gl):
    declarations = "#pragma yarpgpu input mono_float\n#pragma yarpgpu filter linear\n"
    program = shader(
        gl, "value = texture(image, uv).b;", declarations + "uniform sampler2D image; out float value;"
    )
    result = gl.execute(program.bind(out_shape=(1, 4)), np.float32([[0, 8]]))
    assert np.allclose(result, [[0, 2, 6, 8]], atol=0.05)


def test_discarded_pixels_are_zero_and_never_the_last_frames(gl):
    program = shader(gl, "colour = texture(image, uv); if (colour.r < 0.5) discard;")
    for image in (np.full((6, 7, 3), 255, np.uint8), noise(7, 6)):
        assert np.array_equal(gl.execute(program, image), image * (image[..., :1] > 127))


def test_a_buffer_is_an_extra_argument(gl):
    program = gl.compile("""#version 430
        layout(std430) buffer Bins { uint bins[256]; };
        uniform usampler2D image;
        out uvec3 colour;
        void main() {
            colour = texelFetch(image, ivec2(gl_FragCoord.xy), 0).rgb;
            atomicAdd(bins[colour.g], 1);
        }""")
    image, bins = noise(33, 21), np.zeros(256, np.uint32)
    assert np.array_equal(gl.execute(program, image, args=[bins]), image)
    assert np.array_equal(bins, np.bincount(image[..., 1].ravel(), minlength=256))


def test_frames_within_a_device_array_and_in_place(gl):
    frames, bgr = np.stack([noise(5, 3) for _ in range(4)]), gl.load("bgr")
    array = gl.array(frames)
    gl.execute(bgr, array[1], array[2])
    gl.execute(bgr, array[1], array[1])
    frames[2] = frames[1] = frames[1, ..., ::-1].copy()
    assert np.array_equal(array.numpy(), frames)


@pytest.mark.parametrize(("source", "target"), [(0, 0), (0, 8), (8, 0), (1, 400), (400, 2)])
def test_host_frames_may_overlap_and_lie_at_any_address(config, source, target):
    with yarpgpu.open(f"{config} (bpp 6)") as device:
        mirror = shader(device, "colour = texture(image, 1 - uv);")
        for _ in range(3):
            memory = RANDOM.integers(0, 256, 600, np.uint8)
            expected = memory.copy()
            image, out, wanted = (
                np.ndarray((3, 5, 3), np.uint16, *place)
                for place in [(memory, source), (memory, target), (expected, target)]
            )
            wanted[...] = image[::-1, ::-1]
            device.execute(mirror, image, out)
            assert np.array_equal(memory, expected)


def test_the_driver_refuses_a_frame_that_is_short_of_its_layout(config):
    with yarpgpu.PolyDriver(config) as holder:
        gpu, driver = holder.view(yarpgpu.IGPUDevice), holder.view(Driver)
        copy = shader(gpu, "colour = texture(image, uv);")
        frames = [(Span(driver.allocate(n), 0, n), np.zeros(n, np.uint8)) for n in (48, 44)]
        sides, layout = [np.int32(4).tobytes()] * 2, ImageLayout(4, 4, 3, "uint8").pack()
        arguments = [*sides, *(span for span, _ in frames), layout, layout]
        kernel = copy["FragmentProgram"]._launcher.entry.handle
        with pytest.raises(ArgumentError, match="got 44 bytes; pass 48"):
            driver.round_trip(kernel, (1, 1, 1), (4, 4, 1), arguments, frames, clear=False)


def test_more_sizes_than_textures_are_kept(gl):
    copy = gl.load("copy")
    for width in [*range(1, 16), 1]:
        image = noise(width, 2)
        assert np.array_equal(gl.execute(copy, image), image)


@pytest.mark.parametrize(
    ("declarations", "image", "message"),
    [
        ("uniform sampler2D image; out float colour;", noise(4, 4), "3 x uint8, but has only 1"),
        ("uniform isampler2D image; out vec4 colour;", noise(4, 4), "isampler2D image.*takes int8"),
        ("uniform sampler2D image; out vec4 colour;", noise(70_000, 1), "70000x1.*on a side"),
    ],
    ids=["channels", "type", "size"],
)
def test_what_opengl_leaves_undefined_is_refused(gl, declarations, image, message):
    body = f"colour = {declarations.split()[-2]}(texture(image, uv).r);"
    with pytest.raises(ArgumentError, match=message):
        gl.execute(shader(gl, body, declarations), image)


@pytest.mark.parametrize(
    ("dtype", "letter"), [("f2", ""), ("i1", "i"), ("i2", "i"), ("i4", "i"), ("u4", "u")]
)
def test_other_elements_in_two_channels(config, dtype, letter):
    image = RANDOM.integers(-100, 100, (3, 5, 2)).astype(dtype)
    with yarpgpu.open(f"{config} (bpp {2 * image.itemsize})") as device:
        declarations = f"uniform {letter}sampler2D image; out {letter}vec2 pair;"
        swap = shader(device, "pair = texture(image, uv).gr;", declarations)
        assert np.array_equal(device.execute(swap, image), image[..., ::-1])


def test_planes_are_refused(gl):
    copy = shader(gl, "colour = texture(image, uv);")
    with pytest.raises(ArgumentError, match="cannot fill planes"):
        gl.execute(copy.bind(out_shape=(3, 8, 9)), noise(9, 8))


def test_uniforms_w_and_h_are_the_images_size(gl):
    program = shader(gl, "colour = vec3(w, h, 0) / 255;", "uniform int w, h; out vec3 colour;")
    assert (gl.execute(program, noise(9, 8)) == [9, 8, 0]).all()


def test_stream_and_pipeline(gl):
    frames, programs = [noise(31, 9) for _ in range(12)], [gl.load("bgr"), gl.load("pass-red")]
    expected = [frame[..., ::-1] * (frame[..., 2:] >= 200) for frame in frames]
    assert np.array_equal(list(gl.stream(programs, frames)), expected)
    pipe, results = flow.Pipeline(gl), []
    last = pipe.stage(programs[1], pipe.stage(programs[0], pipe.source(frames)))
    pipe.sink(lambda frame: results.append(frame.numpy()), last)
    pipe.run()
    assert np.array_equal(results, expected)


@pytest.mark.parametrize(
    "text",
    [
        "#version 120\nuniform sampler2D s; varying vec2 q, p;\n"
        "void main() { gl_FragColor = texture2D(s, p); }",
        "#version 300 es\nprecision highp float; uniform highp sampler2D s; in highp vec2 p; out vec4 c;\n"
        "void main() { c = texture(s, p); }",
        "#version 450\nlayout(binding = 7) uniform sampler2D s; layout(location = 2) in vec2 p;\n"
        "layout(location = 0) out vec4 c; void main() { c = texture(s, p); }",
        "uniform sampler2D s;\nvoid main() { gl_FragData[0] = gl_Color * texture2D(s, gl_TexCoord[0].st); }",
        "#version 100\n#ifdef GL_OES_standard_derivatives\n#extension GL_OES_standard_derivatives : enable\n"
        "#endif\nprecision mediump float; uniform sampler2D texture; varying highp vec2 p;\n"
        "void main() { vec4 sample = texture2D(texture, p); gl_FragColor = sample; }",
        "#version 330\nuniform sampler2D s; noperspective in vec2 p; in vec3 unused; out vec4 c;\n"
        "void main() { c = texture(s, p); }",
    ],
    ids=["120", "es", "450", "fixed pipeline", "webgl", "unused input"],
)
def test_other_dialects(gl, text):
    image = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    assert np.array_equal(gl.execute(gl.compile(text), image), image)
