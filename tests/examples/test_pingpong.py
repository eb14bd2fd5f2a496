"""yarpgpu.PingPong."""

import numpy as np
import pytest

import yarpgpu

# It never writes the first cell.
PASCAL = """__global__ void step(int n, const int* row, int* next) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i > 0 && i < n) next[i] = row[i - 1] + row[i];
}"""


def test_steps_follow_each_other_and_keep_the_border(gpu):
    step, rows = gpu.compile(PASCAL)["step"], yarpgpu.PingPong(gpu, [1, 0, 0, 0, 0, 0], np.int32)
    for _ in range(5):
        step(6, rows.current, rows.next, threads=6)
        rows.swap()
    assert rows.current.numpy().tolist() == [1, 5, 10, 10, 5, 1]
    assert rows.next.numpy().tolist() == [1, 4, 6, 4, 1, 0]


def test_a_device_array_is_copied(gpu):
    start = gpu.array([1, 2], np.int32)
    pair = yarpgpu.PingPong(gpu, start)
    pair.write([3, 4])
    assert [array.numpy().tolist() for array in (start, pair.current, pair.next)] == [[1, 2], [3, 4], [3, 4]]


def test_a_refused_write_changes_nothing(gpu):
    pair = yarpgpu.PingPong(gpu, [1, 2], np.int32)
    with pytest.raises(yarpgpu.ArgumentError, match="float64"):
        pair.write(np.zeros(2))
    assert pair.current.numpy().tolist() == pair.next.numpy().tolist() == [1, 2]


def test_two_arrays_are_not_the_arguments(gpu):
    with pytest.raises(yarpgpu.ArgumentError, match=r"PingPong\(gpu, values\)"):
        yarpgpu.PingPong(gpu.zeros(2), gpu.zeros(2))
