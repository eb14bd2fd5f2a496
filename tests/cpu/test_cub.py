"""CUB's block primitives, which are dense with inline assembly, shuffles and barriers."""

import numpy as np
import pytest
from cpu.arrays import blank, noise
from numpy.testing import assert_array_equal

import yarpgpu

SOURCE = """
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

__global__ void primitives(unsigned* keys, unsigned* before, unsigned* totals) {
    using Sort = cub::BlockRadixSort<unsigned, 96, 2>;
    using Scan = cub::BlockScan<unsigned, 96>;
    using Reduce = cub::BlockReduce<unsigned, 96>;
    __shared__ union { Sort::TempStorage sort; Scan::TempStorage scan; Reduce::TempStorage reduce; } room;
    int at = 2 * (blockIdx.x * 96 + threadIdx.x);
    unsigned own[2] = {keys[at], keys[at + 1]};
    Sort(room.sort).Sort(own);
    keys[at] = own[0], keys[at + 1] = own[1];
    __syncthreads();
    unsigned total = Reduce(room.reduce).Sum(own);
    if (threadIdx.x == 0) totals[blockIdx.x] = total;
    __syncthreads();
    Scan(room.scan).ExclusiveSum(own, own);
    before[at] = own[0], before[at + 1] = own[1];
}"""


def test_sort_reduce_and_scan(every_device, compile_on):
    try:
        compile_on(
            every_device, "#if !__has_include(<cub/version.cuh>)\n#error\n#endif\n__global__ void k() {}"
        )
    except yarpgpu.ProgramError:
        pytest.skip("CUB's headers are not installed")
    keys, before, totals = noise((3, 192), np.uint32, 1 << 24), blank((3, 192), "u4"), blank(3, "u4")
    expected = np.sort(keys)
    compile_on(every_device, SOURCE)["primitives"](keys, before, totals, grid=3, block=96)
    assert_array_equal(keys, expected)
    assert_array_equal(before, expected.cumsum(axis=1) - expected)
    assert_array_equal(totals, expected.sum(axis=1))
