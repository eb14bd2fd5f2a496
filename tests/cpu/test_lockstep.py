"""What CUDA does not promise, but older kernels count on and GPUs mostly do."""

import numpy as np
import pytest
from cpu.arrays import blank, noise
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("block", [64, (8, 8)], ids=str)
def test_a_reduction_ends_without_barriers(checked, block):
    values, out = noise(64), blank(1)
    checked[1]["unrolled_tail"](values, out, grid=1, block=block)
    assert out[0] == values.sum()


def test_a_scan_without_barriers(checked):
    values = noise((2, 32))
    expected = values.cumsum(axis=1)
    checked[1]["warp_scan"](values, grid=1, block=64)
    assert_array_equal(values, expected)


def test_a_histogram_without_atomics(checked):
    values, out = noise((9, 2, 32), below=5), blank((2, 32))
    checked[1]["signed_histogram"](values, 9, out, grid=1, block=64)
    assert_array_equal(out, [np.bincount(values[:, warp].ravel(), minlength=32) for warp in range(2)])


def test_lanes_join_again_after_a_branch(checked):
    values, out = noise(32), np.zeros((2, 32), np.uint32)
    checked[1]["active_lanes"](values, out, grid=1, block=32)
    assert_array_equal(out, [(values & 1) * ((values & 1) << np.arange(32)).sum(), [2**32 - 1] * 32])


def test_the_clock_advances(checked):
    elapsed = blank(1, np.int64)
    checked[1]["wait_a_while"](elapsed, grid=1, block=1)
    assert elapsed[0] >= 1_000_000
