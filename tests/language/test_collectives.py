"""CUB's reductions and scans, from our header and from NVIDIA's, against NumPy."""

import numpy as np
import pytest

SOURCE = """
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
// The last value that is not zero: associative, and not commutative.
struct Last { __device__ int operator()(int a, int b) const { return b ? b : a; } };
struct Running { int sum; __device__ int operator()(int more) { return (sum += more) - more; } };

__global__ void block(const int* in, int* out) {
    using Reduce = cub::BlockReduce<int, X, cub::BLOCK_REDUCE_WARP_REDUCTIONS, 2>;
    using Scan = cub::BlockScan<int, X, cub::BLOCK_SCAN_RAKING, 2>;
    __shared__ Reduce::TempStorage reduces[3];
    __shared__ Scan::TempStorage scans[5];
    int i = threadIdx.y * X + threadIdx.x, pair[2] = {in[2 * i], in[2 * i + 1]}, v = pair[0];
    Running running{100};
    out += 10 * i;
    out[0] = Reduce(reduces[0]).Sum(pair);
    out[1] = Reduce(reduces[1]).Sum(v, X + 1);
    out[2] = Reduce(reduces[2]).Reduce(v, Last());
    Scan(scans[0]).InclusiveScan(v, out[3], Last());
    Scan(scans[1]).ExclusiveScan(v, out[4], -1, Last());
    Scan(scans[2]).InclusiveSum(v, out[5], running);
    Scan(scans[3]).ExclusiveSum(v, out[6], running);
    int total;
    Scan(scans[4]).ExclusiveSum(pair, pair, total);
    out[7] = pair[0], out[8] = pair[1], out[9] = total;
}
__global__ void warps(const double* in, double* out) {
    __shared__ cub::WarpReduce<double, 8>::TempStorage reduces[8];
    __shared__ cub::WarpScan<double, 8>::TempStorage scans[8];
    int i = threadIdx.x;
    out[3 * i] = cub::WarpReduce<double, 8>(reduces[i / 8]).Sum(in[i]);
    cub::WarpScan<double, 8>(scans[i / 8]).ExclusiveSum(in[i], out[3 * i + 1], out[3 * i + 2]);
}"""


@pytest.mark.parametrize("width", [5, 45, 64])
@pytest.mark.ci_runs("clang-45")
def test_reductions_and_scans(gpu, width):
    program, rng = gpu.compile(SOURCE, defines={"X": width}), np.random.default_rng(width)
    pairs = rng.integers(0, 99, (2 * width, 2), np.int32) * (rng.random((2 * width, 2)) < 0.4)
    out, v = np.zeros((2 * width, 10), np.int32), pairs[:, 0]
    program["block"](pairs, out, grid=1, block=(width, 2))
    last = v[np.maximum.accumulate(np.arange(len(v)) * (v != 0))]
    assert out[0, :3].tolist() == [pairs.sum(), v[: width + 1].sum(), last[-1]]
    np.testing.assert_array_equal(out[:, 3], last)
    np.testing.assert_array_equal(out[:, 4], [-1, *np.where(last, last, -1)[:-1]])
    np.testing.assert_array_equal(out[:, 5], 100 + v.cumsum())
    np.testing.assert_array_equal(out[:, 6], 100 + v.sum() + v.cumsum() - v)
    np.testing.assert_array_equal(out[:, 7:9].ravel(), pairs.cumsum() - pairs.ravel())
    assert (out[:, 9] == pairs.sum()).all()

    x, out = rng.integers(0, 99, (8, 8)) / 4, np.zeros((8, 8, 3))
    program["warps"](x, out, grid=1, block=64)
    np.testing.assert_array_equal(out[:, 0, 0], x.sum(axis=1))
    np.testing.assert_array_equal(out[..., 1], x.cumsum(axis=1) - x)
    assert (out[..., 2] == x.sum(axis=1, keepdims=True)).all()
