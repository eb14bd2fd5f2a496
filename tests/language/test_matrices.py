"""Tensor cores and asynchronous copies. The numbers are small and whole, so each order of adding is exact."""

import numpy as np
import pytest

import yarpgpu

DTYPES = {"f16": np.float16, "f32": np.float32, "tf32": np.float32, "f64": np.float64, "s32": np.int32}
DTYPES |= {"s8": np.int8, "u8": np.uint8}


def numbers(type_, *shape):
    low, high = {"s8": (-128, 128), "u8": (0, 256)}.get(type_, (-7, 8))
    return np.random.default_rng(shape).integers(low, high, shape)


def stored(values, type_):
    if type_ == "bf16":
        return (np.ascontiguousarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return np.ascontiguousarray(values, DTYPES[type_])


WMMA = """#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;
// Each warp makes one tile of d = a * b + 2 * c, which is 2 x 2 tiles, in two steps along k.
__global__ void product(const void* a, const void* b, const SUM* c, SUM* d) {
    int row = threadIdx.x / 32 * M, column = blockIdx.x * N;
    fragment<matrix_a, M, N, K, KIND, A_ORDER> left;
    fragment<matrix_b, M, N, K, KIND, B_ORDER> right;
    fragment<accumulator, M, N, K, SUM> sum;
    load_matrix_sync(sum, c + row * 2 * N + column, 2 * N, mem_row_major);
    for (int i = 0; i < sum.num_elements; i++) sum.x[i] = sum.x[i] + sum.x[i];
    for (int k = 0; k < 2 * K; k += K) {
        load_matrix_sync(left, (const T*)a + (BY_COLUMN ? k * 256 + row * 4 : row * 256 + k * 4), 256);
        load_matrix_sync(right, (const T*)b + (BY_COLUMN ? k * 256 + column * 4 : column * 256 + k * 4), 256);
        mma_sync(sum, left, right, sum);
    }
    store_matrix_sync(d + column * 2 * M + row, sum, 2 * M, mem_col_major);
}"""
NAMES = {"f16": "half", "bf16": "__nv_bfloat16", "tf32": "float", "f32": "float", "s32": "int"}
NAMES |= {"s8": "signed char", "u8": "unsigned char"}


@pytest.mark.ci_runs(r"clang-(f16-f32-16|s8|tf32)|nvrtc-bf16")
@pytest.mark.parametrize(
    ("factor", "total", "m", "n", "k", "by_column"),
    [
        ("f16", "f32", 16, 16, 16, 0),
        ("f16", "f16", 16, 16, 16, 1),
        ("f16", "f32", 32, 8, 16, 1),
        ("f16", "f16", 8, 32, 16, 0),
        ("bf16", "f32", 8, 32, 16, 1),
        ("tf32", "f32", 16, 16, 8, 1),
        ("s8", "s32", 32, 8, 16, 0),
        ("u8", "s32", 16, 16, 16, 1),
    ],
)
def test_wmma(gpu, factor, total, m, n, k, by_column):
    def spread(matrix, tile):
        """Tiles start four times as far apart along a line, which keeps those of bytes aligned."""
        lines = np.zeros((len(matrix), 256), int)
        lines[:, :tile], lines[:, 4 * tile : 5 * tile] = matrix[:, :tile], matrix[:, tile:]
        return stored(lines, factor)

    a, b, c = numbers(factor, 2 * m, 2 * k), numbers(factor, 2 * k, 2 * n)[::-1], numbers(total, 2 * m, 2 * n)
    orders = ("col_major", "row_major") if by_column else ("row_major", "col_major")
    kind = "precision::tf32" if factor == "tf32" else NAMES[factor]
    names = ("M", "N", "K", "T", "KIND", "SUM", "BY_COLUMN", "A_ORDER", "B_ORDER")
    values = (m, n, k, NAMES[factor], kind, NAMES[total], by_column, *orders)
    defines = "".join(f"#define {name} {value}\n" for name, value in zip(names, values, strict=True))
    program = gpu.compile(WMMA.replace("// Each", defines + "// Each"))
    factors = (spread(a.T, m), spread(b, n)) if by_column else (spread(a, k), spread(b.T, k))
    d = np.zeros((2 * n, 2 * m), DTYPES[total])
    program["product"](*factors, stored(c, total), d, grid=2, block=64)
    np.testing.assert_array_equal(d.T, a @ b + 2 * c)


QUAD, MEMBER = np.divmod(np.arange(32)[:, None], 4)


def fragments(factor, m, k):
    """The manual's row and column for element i of each lane, in A, B and the sums."""
    i = np.arange(m * k // 32)
    if factor in ("f16", "bf16"):
        a = QUAD + 8 * (i >> 1 & 1), 2 * MEMBER + (i & 1) + 8 * (i >= 4)
        b_row = 2 * MEMBER + (i & 1) + 8 * (i >= 2)
    elif factor in ("s8", "u8"):
        a = QUAD + 8 * (i >> 2 & 1), 4 * MEMBER + (i & 3) + 16 * (i >= 8)
        b_row = 4 * MEMBER + (i & 3) + 16 * (i >= 4)
    else:
        a, b_row = (QUAD + 8 * (i & 1), MEMBER + 4 * (i >= 2)), MEMBER + 4 * i
    i = np.arange(m // 4)
    return a, (b_row[:, : k // 4], QUAD), (QUAD + 8 * (i >= 2), 2 * MEMBER + (i & 1))


def run_mma(gpu, spelling, a, b, c):
    """Each array has a row of registers for each lane."""
    word, letter = {"f32": ("float", "f"), "f64": ("double", "d")}.get(spelling[-3:], ("unsigned", "r"))
    size = 8 if letter == "d" else 4
    counts = {name: array[0].nbytes // size for name, array in zip("dabc", (c, a, b, c), strict=True)}
    number = iter(range(99))
    groups = ", ".join("{" + ", ".join(f"%{next(number)}" for _ in range(n)) + "}" for n in counts.values())
    factor, its_letter = ("double", "d") if letter == "d" else ("unsigned", "r")

    def operands(name, constraint):
        return ", ".join(
            f'"{constraint}"({name}[threadIdx.x * {counts[name]} + {i}])' for i in range(counts[name])
        )

    source = f"""__global__ void step(const void* a_, const void* b_, const void* c_, void* d_) {{
        auto a = (const {factor}*)a_, b = (const {factor}*)b_;
        auto c = (const {word}*)c_; auto d = ({word}*)d_;
        asm volatile("{spelling} {groups};" : {operands("d", "=" + letter)}
            : {operands("a", its_letter)}, {operands("b", its_letter)}, {operands("c", letter)});
    }}"""
    d = np.zeros_like(c)
    gpu.compile(source)["step"](a, b, c, d, grid=1, block=32)
    return d


@pytest.mark.ci_runs(r"clang-(f16-f16|u8|f64)|nvrtc-(tf32-f32-16-8|bf16)")
@pytest.mark.parametrize(
    ("factor", "total", "m", "k"),
    [
        ("f16", "f32", 16, 16),
        ("f16", "f16", 16, 8),
        ("bf16", "f32", 16, 16),
        ("tf32", "f32", 16, 8),
        ("tf32", "f32", 16, 4),
        ("s8", "s32", 8, 16),
        ("s8", "s32", 16, 16),
        ("u8", "s32", 16, 32),
        ("f64", "f64", 8, 4),
    ],
)
def test_mma_has_the_manuals_layouts(gpu, factor, total, m, k):
    a, b, c = numbers(factor, m, k), numbers(factor, k, 8)[::-1], numbers(total, m, 8)
    in_a, in_b, in_c = fragments(factor, m, k)
    spelling = f"mma.sync.aligned.m{m}n8k{k}.row.col.{total}.{factor}.{factor}.{total}"
    d = run_mma(gpu, spelling, stored(a[in_a], factor), stored(b[in_b], factor), stored(c[in_c], total))
    np.testing.assert_array_equal(d, (a @ b + c)[in_c])


@pytest.mark.ci_runs("clang")
def test_integer_sums_saturate(gpu):
    a, c = np.full((32, 4), 127, np.int8), np.full((32, 2), 2**31 - 9, np.int32)
    d = run_mma(gpu, "mma.sync.aligned.m8n8k16.row.col.satfinite.s32.s8.s8.s32", a, a, c)
    assert (d == 2**31 - 1).all()


LDMATRIX = """__global__ void tiles(const unsigned short* in, const int* rows, unsigned* out) {
    __shared__ __align__(16) unsigned short staged[512];
    for (int i = threadIdx.x; i < 512; i += 32) staged[i] = in[i];
    __syncthreads();
    unsigned at = __cvta_generic_to_shared(staged + rows[threadIdx.x]), *to = out + 6 * threadIdx.x;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(at) : "memory");
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(to[4]), "=r"(to[5]) : "r"(at) : "memory");
}"""


def test_ldmatrix(gpu):
    values, rows = np.arange(512, dtype=np.uint16) * 7, np.random.default_rng(0).permutation(64)[:32]
    out = np.zeros((32, 6), np.uint32)
    gpu.compile(LDMATRIX)["tiles"](values, (8 * rows).astype(np.int32), out, grid=1, block=32)
    tiles = values.reshape(64, 8)[rows].reshape(4, 8, 8)
    expected = np.concatenate([tiles, tiles[:2].transpose(0, 2, 1)]).reshape(6, 32, 2).transpose(1, 0, 2)
    np.testing.assert_array_equal(out.view(np.uint16).reshape(32, 6, 2), expected)


def test_a_misaligned_row_is_a_fault_on_the_cpu(compile_on):
    with yarpgpu.open("(device cpu)") as cpu, pytest.raises(yarpgpu.KernelFault, match="misaligned"):
        arrays = np.zeros(512, np.uint16), np.full(32, 2, np.int32), np.zeros(192, np.uint32)
        compile_on(cpu, LDMATRIX)["tiles"](*arrays, grid=1, block=32)


def test_stmatrix_undoes_ldmatrix(gpu):
    if gpu.name == "cuda" and int(gpu.capabilities.target.architecture[3:]) < 90:
        pytest.skip("stmatrix needs sm_90")
    source = """__global__ void turn(unsigned short* x) {
        __shared__ __align__(16) unsigned short staged[128];
        for (int i = threadIdx.x; i < 128; i += 32) staged[i] = x[i];
        __syncthreads();
        asm volatile("{ .reg .b32 a, b; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {a, b}, [%0]; bar.sync 0;"
                     "stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {a, b}; }"
                     :: "r"((unsigned)__cvta_generic_to_shared(staged + threadIdx.x % 16 * 8)) : "memory");
        __syncthreads();
        for (int i = threadIdx.x; i < 128; i += 32) x[i] = staged[i];
    }"""
    x = np.arange(128, dtype=np.uint16).reshape(2, 8, 8)
    expected = x.transpose(0, 2, 1).copy()
    gpu.compile(source)["turn"](x, grid=1, block=32)
    np.testing.assert_array_equal(x, expected)


def test_asynchronous_copies_fill_with_zeros(gpu):
    source = """#include <cuda_pipeline.h>
    __global__ void stage(const uint4* in, uint4* out) {
        __shared__ uint4 whole[32], part[32];
        int i = threadIdx.x;
        __pipeline_memcpy_async(whole + i, in + i, 16);
        __pipeline_commit();
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :: "r"((unsigned)__cvta_generic_to_shared(part + i)), "l"(in + i), "r"(i % 17)
                     : "memory");
        __pipeline_commit();
        __pipeline_wait_prior(1);
        __syncthreads();
        out[i] = whole[31 - i];
        __pipeline_wait_prior(0);
        out[32 + i] = part[i];
    }"""
    values, out = np.random.default_rng(0).integers(1, 256, (32, 16), np.uint8), np.ones((64, 16), np.uint8)
    stage = gpu.compile(source)["stage"]
    stage(values.view(np.uint32), out.view(np.uint32), grid=1, block=32)
    np.testing.assert_array_equal(out[:32], values[::-1])
    np.testing.assert_array_equal(out[32:], values * (np.arange(16) < np.arange(32)[:, None] % 17))
