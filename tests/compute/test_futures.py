"""`numpy_async`, `clear` and events."""

import numpy as np
import pytest
from compute.pictures import noise
from numpy.testing import assert_array_equal

import yarpgpu
from yarpgpu import ArgumentError, DeviceError


def test_each_future_is_a_snapshot_in_order(gpu, kernels):
    ones, total = gpu.array(np.ones(5, np.float32)), gpu.zeros(5, np.float32)
    futures = []
    for _ in range(1500):
        kernels["saxpy"](5, 1.0, ones, total, threads=5)
        futures.append(total.numpy_async())
    total.clear()
    assert [future.result()[4] for future in futures[::-1]] == list(range(1500, 0, -1))
    assert all(future.done() for future in futures) and not total.numpy().any()


@pytest.mark.parametrize("shape", [(), (0, 3), (3,), (4096,), (5000,), (700, 300)])
def test_the_array_may_be_dropped_at_once(gpu, shape):
    values = np.asarray(np.random.default_rng(0).integers(1, 255, shape, np.uint8))
    future = gpu.array(values).numpy_async()
    gpu.zeros(shape, np.uint8)
    assert_array_equal(future.result(), values, strict=True)


@pytest.mark.parametrize("rows", [2, 3000])
def test_out_may_be_of_any_kind(gpu, rows):
    values = noise(rows, 6, dtype=np.int32)
    movie, wide = gpu.host_array((3, rows, 6), np.int32), np.zeros((rows, 12), np.int32)
    outs = [movie[1], wide[:, ::2], np.zeros((rows, 6), ">i4"), np.zeros((rows, 6), np.int32)]
    futures = [gpu.array(values).numpy_async(out) for out in outs]
    for future, out in zip(futures, outs, strict=True):
        assert future.result() is out
        assert_array_equal(out, values)
    assert not movie[::2].any() and not wide[:, 1::2].any()
    with pytest.raises(ArgumentError, match="numpy_async"):
        gpu.array(values).numpy_async(np.zeros((rows, 6)))


def test_reads_into_one_array_arrive_in_order(gpu):
    out = np.zeros(2, int)
    gpu.array([1, 1]).numpy_async(out)
    gpu.synchronize()
    assert_array_equal(out, [1, 1])
    earlier = gpu.array([2, 2]).numpy_async(out)
    gpu.array([3, 3]).numpy(out)
    assert_array_equal(earlier.result(), [3, 3])


def test_a_future_outlives_its_device(gpu):
    array = gpu.array([1, 2])
    future = array.numpy_async()
    gpu.close()
    assert_array_equal(future.result(), [1, 2])
    for call in (array.numpy_async, array.clear, gpu.event, gpu.record):
        with pytest.raises(DeviceError, match="closed"):
            call()


def test_clear_keeps_to_its_slice(gpu):
    array = gpu.array(np.ones(7, np.uint8))
    array[1:4].clear()
    array[5:5].clear()
    assert_array_equal(array, [1, 0, 0, 0, 1, 1, 1])


def test_events_measure_the_work_between_them(gpu, device_config):
    array = gpu.empty(1 << 20)
    events = []
    for _ in range(3):
        events.append(gpu.event())
        array.clear()
    first, second, third = events
    assert third.seconds_since(first) > second.seconds_since(first) > 0 > first.seconds_since(second)
    assert first.done() and third.done()
    with yarpgpu.open(device_config) as other, pytest.raises(ArgumentError, match="same device"):
        third.seconds_since(other.event())
