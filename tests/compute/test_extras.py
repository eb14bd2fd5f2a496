"""Extra values, module variables and `bind`."""

import numpy as np
import pytest
from compute.pictures import declare, fragment, gray, noise
from numpy.testing import assert_array_equal

from yarpgpu import ArgumentError

EACH_CHANNEL = "for (int c = 3 * i; c < 3 * i + 3; c++) "
AFFINE = fragment(EACH_CHANNEL + "out[c] = int(in[c] * gain) + offset;", extra="float gain, int offset, ")
NEAREST = """
extern "C" __global__ void FragmentProgram(int w, int h, const unsigned char* in, unsigned char* out) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < OUT_W && y < OUT_H)
        for (int c = 0; c < 3; c++) out[WHERE] = in[(y * h / OUT_H * w + x * w / OUT_W) * 3 + c];
}"""


def affine(image, gain, offset):
    return ((image * np.float32(gain)).astype(int) + offset).astype(np.uint8)


def test_a_series_holds_until_a_new_one_starts(gpu, build):
    program, image = build(AFFINE), noise(4, 5, 3)
    gpu.setargument(program, 0.5)
    gpu.setargument(program, 3)
    for _ in range(2):
        assert_array_equal(gpu.execute(program, image), affine(image, 0.5, 3))
    assert_array_equal(gpu.execute(program, image, args=(0.25, 1)), affine(image, 0.25, 1))
    assert_array_equal(gpu.execute(program, image), affine(image, 0.5, 3))
    gpu.setargument(program, 1)
    with pytest.raises(ArgumentError, match="1 of the 2 extra values"):
        gpu.execute(program, image)
    gpu.setargument(program, 1)
    with pytest.raises(ArgumentError, match=r"argument 2 \(int offset\).*2\.5"):
        gpu.setargument(program, 2.5)
    gpu.setargument(program, -1)
    with pytest.raises(ArgumentError, match="3 extra values"):
        gpu.setargument(program, 0)
    assert_array_equal(gpu.execute(program, image), image - 1)


def test_declared_defaults_serve_until_values_are_given(gpu, build):
    program, image = build(declare(default_args="0.5 7") + AFFINE), noise(4, 5, 3)
    assert_array_equal(gpu.execute(program, image), affine(image, 0.5, 7))
    assert_array_equal(gpu.execute(program, image, args=[1, 0]), image)


def test_arrays_as_extra_values(gpu, build):
    body = EACH_CHANNEL + "out[c] = table[in[c]]; if (i == 0) *pixels = w * h;"
    program = build(fragment(body, extra="const unsigned char* table, int* pixels, "))
    image, table, pixels = noise(4, 5, 3), noise(256), np.zeros(1, np.int32)
    assert_array_equal(gpu.execute(program, image, args=(table, pixels)), table[image])
    assert pixels == 20
    assert_array_equal(gpu.execute(program.bind(args=(gpu.array(table), pixels)), image), table[image])


def test_named_variables(gpu, build):
    variables = (
        "__constant__ float gain[3]; __device__ int offset = 1; __device__ const int fixed[2] = {0, 0};"
    )
    body = EACH_CHANNEL + "out[c] = int(in[c] * gain[c % 3]) + offset + fixed[i % 2];"
    program, image = build(fragment(body, before=variables)), noise(4, 5, 3)
    gpu.setargument(program, "gain", [0.5, 0.25, 1])
    assert_array_equal(gpu.execute(program, image), affine(image, [0.5, 0.25, 1], 1))
    gpu.setargument(program, "gain", np.array([1.0, 0.5, 9.0]), 2)
    gpu.setargument(program, "offset", 5)
    for arguments, message in [
        (("gian", 1.0), "no variable 'gian'.*gain"),
        (("gain", [1, 2]), "2 values"),
        (("gain", [1, 2, 3, 4]), "4 values"),
        (("gain", [1, 2], 3), "length is 3"),
        (("gain", [1e60, 1, 1]), "does not fit"),
        (("offset", 1.5), "whole numbers"),
        (("offset", 2**31), "does not fit"),
        (("fixed", [1, 1]), "is const"),
        ((), "pass one value"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            gpu.setargument(program, *arguments)
    assert_array_equal(gpu.execute(program, image), affine(image, [1, 0.5, 1], 5))


def test_bound_args_are_fixed_and_leave_the_original_alone(gpu, build):
    program, image = build(AFFINE), noise(4, 5, 3)
    darker, brighter = program.bind(args=(0.5, 0)), program.bind(args=(1, 9))
    assert_array_equal(gpu.execute(darker, image), image // 2)
    assert_array_equal(gpu.execute(brighter.bind(block=64), image), image + 9)
    with pytest.raises(ArgumentError, match="0 of the 2"):
        gpu.execute(program, image)
    with pytest.raises(ArgumentError, match="bind has fixed"):
        gpu.execute(darker, image, args=(1, 1))
    with pytest.raises(ArgumentError, match="bind has fixed"):
        gpu.setargument(darker, 1)
    with pytest.raises(ArgumentError, match="int offset"):
        program.bind(args=(1, "one"))


def test_a_bound_program_has_its_own_series_or_else_the_originals(gpu, build):
    program, image = build(AFFINE), noise(4, 5, 3)
    first, second = program.bind(block=256), program.bind(block=256)
    for target, offset in ((program, 1), (first, 2)):
        gpu.setargument(target, 1.0)
        gpu.setargument(target, offset)
    assert_array_equal(gpu.execute(first, image), image + 2)
    assert_array_equal(gpu.execute(second, image), image + 1)


@pytest.mark.parametrize(("width", "height"), [(70, 50), (3, 40), (40, 3)])
def test_the_launch_covers_a_bound_output_interleaved_or_planar(gpu, build, width, height):
    image = noise(10, 20, 3)
    expected = image[np.arange(height) * 10 // height][:, np.arange(width) * 20 // width]
    for where, wanted in [
        ("(y * OUT_W + x) * 3 + c", expected),
        ("(c * OUT_H + y) * OUT_W + x", expected.transpose(2, 0, 1)),
    ]:
        program = build(NEAREST, defines={"OUT_W": width, "OUT_H": height, "WHERE": where})
        assert_array_equal(gpu.execute(program.bind(out_shape=wanted.shape), image), wanted)


def test_depth_to_points(gpu, build):
    source = """__global__ void FragmentProgram(int w, int h, const unsigned short* depth, float3* points) {
        int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
        if (x < w && y < h) points[y * w + x] = make_float3(x, y, depth[y * w + x]);
    }"""
    program, depth = build(source), noise(20, 50, dtype=np.uint16)
    expected = np.dstack([*np.meshgrid(range(50), range(20)), depth]).astype(np.float32)
    assert_array_equal(gpu.execute(program, depth), expected, strict=True)
    for shape in ((1000, 3), (3000,), (1, 20, 50, 3)):
        assert_array_equal(gpu.execute(program.bind(out_shape=shape), depth), expected.reshape(shape))
    with pytest.raises(ArgumentError, match=r"float3\*.*3 channels"):
        gpu.execute(program.bind(out_shape=(20, 50)), depth)
    with pytest.raises(ArgumentError, match="out_dtype is float64"):
        gpu.execute(program.bind(out_dtype=np.float64), depth)


def test_out_dtype_and_threads(gpu, build):
    body = "((int*)out)[i] = in[3 * i];"
    program, image = build(fragment(body, "const unsigned char* in, void* out")), noise(16, 32, 3)
    result = gpu.execute(program.bind(out_shape=(16, 32), out_dtype=np.int32, threads=256, block=256), image)
    assert_array_equal(result, np.pad(image[:8, :, 0], ((0, 8), (0, 0))).astype(np.int32), strict=True)


def test_a_size_in_the_arguments_sizes_the_output(gpu):
    resize, image = gpu.load("resize"), noise(10, 20, 3)
    result = gpu.execute(resize, image, args=(33, 7))
    assert result.shape == (7, 33, 3) and result.all()
    assert_array_equal(gpu.execute(resize.bind(out_shape=(7, 33, 3)), image), result)
    assert_array_equal(gpu.execute(resize, image, np.zeros_like(result)), result)
    with pytest.raises(ArgumentError, match=r"out_shape.*\(7, 33, 3\).*\(33, 7, 3\)"):
        gpu.execute(resize.bind(out_shape=(7, 33, 3)), image, args=(7, 33))
    with pytest.raises(ArgumentError, match="0x7"):
        gpu.execute(resize, image, args=(0, 7))


def test_a_streaming_program_keeps_the_inputs_size(gpu, bw):
    image = noise(8, 8, 3)
    with pytest.raises(ArgumentError, match="out_shape"):
        gpu.execute(bw.bind(out_shape=(4, 4, 3)), image)
    assert_array_equal(gpu.execute(bw.bind(out_shape=(8, 8, 3)), image), gray(image))


@pytest.mark.parametrize(
    "keywords",
    [{"out_shape": (0, 3)}, {"out_shape": 1.5}, {"out_dtype": "text"}, {"threads": 0}, {"block": -1}],
)
def test_senseless_bindings_are_refused(bw, keywords):
    with pytest.raises(ArgumentError, match="bind"):
        bw.bind(**keywords)
