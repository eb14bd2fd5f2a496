"""Textures and surfaces, against the programming guide's formulas in NumPy."""

import gc
import itertools

import numpy as np
import pytest

import yarpgpu
from yarpgpu import ArgumentError

SOURCE = """
#define SAMPLE(name, T, fetch) \\
    __global__ void name(cudaTextureObject_t t, int n, const float* all, T* to) { \\
    int i = blockIdx.x * blockDim.x + threadIdx.x; const float* at = all + 3 * i; if (i < n) to[i] = fetch; }
SAMPLE(line, float, tex1D<float>(t, at[0]))
SAMPLE(fetched, float, tex1Dfetch<float>(t, (int)at[0]))
SAMPLE(plane, float, tex2D<float>(t, at[0], at[1]))
SAMPLE(volume, float, tex3D<float>(t, at[0], at[1], at[2]))
SAMPLE(colours, float4, tex2D<float4>(t, at[0], at[1]))
SAMPLE(bytes, uchar4, tex2D<uchar4>(t, at[0], at[1]))
SAMPLE(pairs, short2, tex2D<short2>(t, at[0], at[1]))
__global__ void shift(cudaSurfaceObject_t from, cudaSurfaceObject_t to) {
    int x = threadIdx.x, y = threadIdx.y;
    uchar4 zero = surf2Dread<uchar4>(from, 4 * (x - 2), y, cudaBoundaryModeZero);
    uchar4 clamped = surf2Dread<uchar4>(from, 4 * (x + 1), y - 1, cudaBoundaryModeClamp);
    surf2Dwrite(make_float2(zero.y, clamped.w), to, 8 * x, y);
}
struct Both { cudaTextureObject_t from; cudaSurfaceObject_t to; };
__global__ void twice(Both b) {
    surf3Dwrite(2 * tex3D<float>(b.from, threadIdx.x, threadIdx.y, threadIdx.z), b.to,
                4 * threadIdx.x, threadIdx.y, threadIdx.z);
}
"""
BY_DIMENSIONS = {1: "line", 2: "plane", 3: "volume"}
MODES = [
    ("clamp", False),
    ("border", False),
    *((mode, True) for mode in ("clamp", "border", "wrap", "mirror")),
]
PADDING = {"clamp": "edge", "border": "constant", "wrap": "wrap", "mirror": "symmetric"}


def sample(program, name, texture, at, dtype=np.float32, channels=()):
    out, all_ = np.zeros((len(at), *channels), dtype), np.zeros((len(at), 3), np.float32)
    all_[:, : at.shape[1]] = at
    program[name](texture, len(at), all_, out, threads=len(at))
    return out


def by_the_guide(pixels, at, filter, address):
    """`at` is in texels, with x first."""
    dimensions, margin = at.shape[1], 40
    widths = [(margin, margin)] * dimensions + [(0, 0)] * (pixels.ndim - dimensions)
    padded, at = np.pad(pixels, widths, PADDING[address]), at[:, ::-1].astype(float) + margin
    if filter == "nearest":
        return padded[tuple(np.floor(at).astype(int).T)]
    first, fraction = np.divmod(np.floor((at - 0.5) * 256 + 0.5).astype(int), 256)
    total = 0
    for corner in itertools.product((0, 1), repeat=dimensions):
        weight = np.where(corner, fraction, 256 - fraction).prod(axis=1) / 256**dimensions
        total += (weight * padded[tuple((first + corner).T)].T).T
    return total


def quarters(size, count=500):
    """Places inside and outside, whose weights need no rounding however the GPU combines them."""
    return np.random.default_rng(1).integers(-6 * np.array(size), 10 * np.array(size), (count, len(size))) / 4


@pytest.mark.parametrize("shape", [(16,), (4, 8), (2, 8, 4)], ids=["1d", "2d", "3d"])
@pytest.mark.ci_runs("clang|nvrtc-2d")
def test_filters_and_address_modes(gpu, shape):
    program, pixels = gpu.compile(SOURCE), np.random.default_rng(0).random(shape, np.float32)
    at, dimensions = quarters(shape[::-1]), len(shape)
    for filter, (address, normalized) in itertools.product(("nearest", "linear"), MODES):
        # A mirror's edges belong to either texel.
        places = at + 0.125 * (filter == "nearest" and address == "mirror")
        modes = {"filter": filter, "address": address, "normalized_coords": normalized}
        with gpu.texture(pixels, dimensions=dimensions, **modes) as texture:
            given = places / shape[::-1] if normalized else places
            got = sample(program, BY_DIMENSIONS[dimensions], texture, given)
        expected = by_the_guide(pixels, places, filter, address)
        np.testing.assert_allclose(got, expected, atol=1e-6, err_msg=str(modes))


def test_a_linear_filter_has_256_steps(gpu):
    at = np.random.default_rng(0).uniform(0.5, 1.5, (3000, 1)).astype(np.float32)
    got = sample(
        gpu.compile(SOURCE), "line", gpu.texture(np.float32([0, 256]), filter="linear", dimensions=1), at
    )
    np.testing.assert_array_equal(got, by_the_guide(np.float32([0, 256]), at, "linear", "clamp"))


@pytest.mark.ci_runs("clang")
def test_fetches_by_index(gpu):
    values = np.arange(1, 40_000, dtype=np.float32)
    program, at = gpu.compile(SOURCE), np.arange(-2, len(values) + 2)[:, None]
    table = gpu.texture(values, dimensions=1, address="index")
    np.testing.assert_array_equal(sample(program, "fetched", table, at), np.pad(values, 2))
    np.testing.assert_array_equal(table.numpy(), values)
    with pytest.raises(ArgumentError, match='tex1Dfetch; pass one with address="index"'):
        sample(program, "fetched", gpu.texture(values[:9], dimensions=1), at)
    with pytest.raises(ArgumentError, match='without address="index"'):
        sample(program, "line", table, at)
    with pytest.raises(ArgumentError, match="has none"):
        _ = table.surface


def test_formats(gpu):
    program, at, random = gpu.compile(SOURCE), quarters((7, 5)), np.random.default_rng(0)

    def pixels_of(dtype, *channels):
        limits = np.iinfo(dtype)
        pixels = random.integers(limits.min, limits.max, (5, 7, *channels), dtype, endpoint=True)
        pixels[0, 0] = limits.min
        return pixels

    for name, dtype, channels in (("bytes", np.uint8, 4), ("pairs", np.int16, 2)):
        pixels = pixels_of(dtype, channels)
        got = sample(program, name, gpu.texture(pixels), at, dtype, (channels,))
        np.testing.assert_array_equal(got, by_the_guide(pixels, at, "nearest", "clamp"))
    for dtype, filter in itertools.product((np.uint8, np.int8, np.uint16, np.int16), ("nearest", "linear")):
        pixels = pixels_of(dtype)
        got = sample(program, "plane", gpu.texture(pixels, filter=filter, normalized_values=True), at)
        expected = np.maximum(by_the_guide(pixels / np.iinfo(dtype).max, at, filter, "clamp"), -1)
        np.testing.assert_allclose(got, expected, atol=2e-5, err_msg=f"{dtype} {filter}")
    halves = random.integers(-32, 32, (5, 7, 4)).astype(np.float16)
    got = sample(program, "colours", gpu.texture(gpu.array(halves), filter="linear"), at, channels=(4,))
    np.testing.assert_array_equal(got, by_the_guide(halves, at, "linear", "clamp"))


def test_surfaces(gpu):
    pixels = np.random.default_rng(0).integers(1, 256, (3, 5, 4), np.uint8)
    result = gpu.texture(np.zeros((3, 5, 2), np.float32))
    gpu.compile(SOURCE)["shift"](gpu.texture(pixels), result, grid=1, block=(5, 3))
    zero = np.pad(pixels[..., 1], ((0, 0), (2, 0)))[:, :5]
    clamped = np.pad(pixels[..., 3], ((1, 0), (0, 1)), "edge")[:3, 1:]
    np.testing.assert_array_equal(result.numpy(), np.stack([zero, clamped], -1))


def test_a_surface_traps_outside(compile_on):
    with yarpgpu.open("(device cpu)") as cpu, pytest.raises(yarpgpu.KernelFault, match="byte 40 of row 0"):
        textures = cpu.texture(np.zeros((3, 5, 4), np.uint8)), cpu.texture(np.zeros((3, 5, 2), np.float32))
        compile_on(cpu, SOURCE)["shift"](*textures, grid=1, block=(6, 1))


BOTH = np.dtype([("source", np.uint64), ("target", np.uint64)])


INDIRECT = """struct Both { cudaTextureObject_t from, to; };
__device__ __noinline__ float get(cudaTextureObject_t t) { return tex1Dfetch<float>(t, 1); }
__global__ void called(cudaTextureObject_t t, float* out) { *out = get(t); }
__global__ void field(Both b, float* out) { *out = tex1Dfetch<float>(b.to, 1) + tex1D<float>(b.from, 0); }
__global__ void chosen(Both b, float* out) { *out = tex1Dfetch<float>((&b.from)[threadIdx.x], 1); }
__device__ __noinline__ float mixed(Both b) { return tex1Dfetch<float>(b.to, 1) + tex1D<float>(b.from, 0); }
__global__ void unseen(Both b, float* out) { *out = mixed(b); }"""


def test_a_texture_is_checked_in_a_struct_and_through_a_call(gpu):
    program, out = gpu.compile(INDIRECT), np.zeros(1, np.float32)
    line, table = (gpu.texture(np.float32([3, 4]), dimensions=1, address=a) for a in ("clamp", "index"))

    def both(source, target):
        return gpu.struct(BOTH, source=source, target=target)

    for name, right, wrong, expected in (
        ("called", table, line, 4),
        ("field", both(line, table), both(line, line), 7),
        ("chosen", both(table, 0), both(line, 0), 4),
    ):
        program[name](right, out, threads=1, block=1)
        assert out[0] == expected
        with pytest.raises(ArgumentError, match='tex1Dfetch; pass one with address="index"'):
            program[name](wrong, out, threads=1, block=1)
    with pytest.raises(ArgumentError, match=r"field at byte 0.*without `\.surface`"):
        program["field"](both(line.surface, table), out, threads=1)
    if gpu.name == "cpu":
        with pytest.raises(yarpgpu.KernelFault, match="trap"):
            program["unseen"](both(table, line), out, threads=1)


@pytest.mark.ci_runs("clang")
@pytest.mark.parametrize(
    ("call", "refused"),
    [
        ("*out = texCubemap<float>(t, 1, 0, 0)", "tex.cube"),
        ("*out = tex2Dgather<float4>(t, 0, 0).x", "tld4"),
        ("surf2DLayeredwrite(*out, t, 0, 0, 1)", "sust.b.a2d"),
    ],
    ids=["cube", "gather", "layers"],
)
def test_other_kinds_of_texture_block_only_their_own_kernel(gpu, call, refused):
    if gpu.name != "cpu":
        pytest.skip("a GPU has them all")
    program, out = gpu.compile(f"""__global__ void odd(cudaTextureObject_t t, float* out) {{ {call}; }}
        __global__ void plain(float* out) {{ *out = 7; }}"""), np.zeros(1, np.float32)  # fmt: skip
    with pytest.raises(yarpgpu.ProgramError, match=f"cannot run `{refused}.* in odd"):
        program["odd"](gpu.texture(np.ones((2, 2), np.float32)), out, threads=1)
    program["plain"](out, threads=1)
    assert out[0] == 7


def check_a_graph(gpu):
    volume = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    source, target = (gpu.texture(0 * volume, dimensions=3) for _ in range(2))
    with gpu.record() as graph:
        gpu.compile(SOURCE)["twice"](
            gpu.struct(BOTH, source=source, target=target.surface), grid=1, block=(4, 3, 2)
        )
    source.write(volume)
    del source
    gc.collect()
    gpu.synchronize()
    graph.replay()
    np.testing.assert_array_equal(target.numpy(), 2 * volume)
    target.close()
    with pytest.raises(ArgumentError, match="texture is closed"):
        graph.replay()


@pytest.mark.ci_runs("clang")
def test_a_graph_keeps_the_textures_in_a_struct(gpu):
    check_a_graph(gpu)


def test_isolated(device_config, compile_on):
    with yarpgpu.open(f"(device isolated) {device_config.replace('device', 'subdevice')}") as gpu:
        check_a_graph(gpu)


@pytest.mark.ci_runs("clang")
def test_execute_takes_a_texture(gpu):
    program = gpu.compile("""
    __global__ void graded(const float* in, float* out, int w, int h, cudaTextureObject_t curve) {
        int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
        if (x < w && y < h) out[y * w + x] = tex1D<float>(curve, in[y * w + x]);
    }""")
    image = np.random.default_rng(0).integers(0, 8, (30, 50))
    for curve in np.float32([np.arange(8) ** 2, -np.arange(8)]):
        got = gpu.execute(program, image.astype(np.float32), args=[gpu.texture(curve, dimensions=1)])
        np.testing.assert_array_equal(got, curve[image])


def test_wrong_arguments(gpu):
    program, floats = gpu.compile(SOURCE), np.ones((2, 2), np.float32)
    at, out = gpu.zeros(3, np.float32), gpu.zeros(1, np.float32)
    texture = gpu.texture(floats)
    bound = program["plane"].bind(texture, 1, at, out, threads=1)
    bound()
    texture.close()
    texture.close()
    with yarpgpu.open("(device cpu)") as other:
        for given, message in (
            (12345, "pass a texture"),
            (at, "pass a texture"),
            (texture, "texture is closed"),
            (other.texture(floats), "belongs to another"),
            (gpu.texture(floats[0], dimensions=1), "dimensions=2"),
            (gpu.texture(floats.astype(np.uint8)), "reads floats"),
        ):
            with pytest.raises(ArgumentError, match=f"plane, argument 1 .*{message}"):
                program["plane"](given, 1, at, out, threads=1)
    with pytest.raises(ArgumentError, match="reads integers"):
        sample(program, "bytes", gpu.texture(floats), np.zeros((1, 2)), np.uint8, (4,))
    with pytest.raises(ArgumentError, match="argument 2"):
        program["plane"](gpu.texture(floats), gpu.texture(floats), at, out, threads=1)
    for use in (bound, texture.numpy):
        with pytest.raises(ArgumentError, match="texture is closed"):
            use()
    assert out.numpy()[0] == 1


@pytest.mark.parametrize(
    ("shape", "dtype", "keywords", "message"),
    [
        ((2, 2, 3), "u1", {}, "fourth channel"),
        ((4,), "f4", {}, "dimensions=2"),
        ((0, 4), "f4", {}, "sides from 1"),
        ((1, 200_000), "u1", {}, "sides from 1"),
        ((2, 2), "f8", {}, "pixels are float64"),
        ((2, 2), "u1", {"filter": "linear"}, "normalized_values=True"),
        ((2, 2), "f4", {"filter": "cubic"}, "'nearest', 'linear'"),
        ((2, 2), "f4", {"address": "wrap"}, "needs normalized_coords"),
        ((2, 2), "i4", {"normalized_values": True}, "8 or 16 bits"),
        ((2, 2), "f4", {"address": "index"}, "pass dimensions=1"),
        ((2, 2), "f4", {"dimensions": 4}, "1, 2, 3"),
    ],
)
def test_wrong_pixels(shape, dtype, keywords, message):
    with yarpgpu.open("(device cpu)") as cpu, pytest.raises(ArgumentError, match=message):
        cpu.texture(np.zeros(shape, dtype), **keywords)
