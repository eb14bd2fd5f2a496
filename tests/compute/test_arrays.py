"""Device arrays, host arrays, and the life of a device."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compute.pictures import gray, noise
from numpy.testing import assert_array_equal

import yarpgpu
from yarpgpu import ArgumentError, DeviceError
from yarpgpu.compute.session.copier import Copier
from yarpgpu.compute.session.pool import Pool


@pytest.mark.parametrize(
    "values",
    [
        noise(3, 4, 5).T,
        noise(700, 900, dtype=np.float64)[::-1],
        noise(5, dtype=">i4"),
        np.array([(1, 2.5)], [("id", "i2"), ("mass", "f8")]),
        np.array(1 + 2j),
        np.array([True, False]),
        np.zeros((0, 3), np.float16),
    ],
    ids=lambda values: f"{values.dtype}{values.shape}",
)
def test_round_trip(gpu, values):
    array = gpu.array(values)
    assert (array.shape, array.dtype, array.nbytes) == (
        values.shape,
        values.dtype.newbyteorder("="),
        values.nbytes,
    )
    assert_array_equal(array.numpy(), values)
    assert_array_equal(gpu.array(array).numpy(), values)


def test_numpy_fills_a_view(gpu):
    values, whole = noise(4, 5), np.zeros((6, 10), np.uint8)
    view = whole[1:5, ::2]
    assert gpu.array(values).numpy(out=view) is view
    assert_array_equal(view, values)
    assert np.count_nonzero(whole) == 20


def test_zeros_are_zero_in_reused_memory(gpu):
    gpu.array(noise(1000))
    assert_array_equal(gpu.zeros(1000, np.uint8).numpy(), np.zeros(1000, np.uint8), strict=True)


def test_slices_are_views_that_keep_their_memory(gpu):
    values = noise(10, 3, dtype=np.int32)
    array = gpu.array(values)
    for index in (0, -1, np.int64(4), slice(2, 5), slice(-3, None), slice(7, 99), slice(5, 2)):
        assert_array_equal(array[index].numpy(), values[index], strict=True)
    array[2:8][1].write([7, 8, 9])
    array[4:9].write(array[3:8])
    values[3] = [7, 8, 9]
    values[4:9] = values[3:8].copy()
    assert_array_equal([row.numpy() for row in array], values)
    tail = array[5:]
    del array
    gpu.zeros((10, 3), np.int32)
    assert_array_equal(tail.numpy(), values[5:])


def test_what_does_not_suit_an_array_is_refused(gpu):
    array = gpu.zeros((4, 3), np.float32)
    for call, message in [
        (lambda: array.write(np.zeros((4, 3))), "float64"),
        (lambda: array.write(np.zeros((3, 4), np.float32)), r"\(3, 4\)"),
        (lambda: array.write("text"), "text"),
        (lambda: array.numpy(out=np.zeros(12, np.float32)), r"\(12,\)"),
        (lambda: array.numpy(out=np.broadcast_to(np.float32(0), (4, 3))), "cannot take results"),
        (lambda: array[::-1], "positive step"),
        (lambda: array[:, 2], "side by side"),
        (lambda: gpu.empty(-1), "not a shape"),
        (lambda: gpu.empty((2, 1.5)), "not a shape"),
        (lambda: gpu.empty((2**40, 2**40)), "smaller"),
        (lambda: gpu.zeros(3, object), "cannot hold"),
        (lambda: gpu.array(["a"]), "cannot hold"),
        (lambda: gpu.array([[1], [1, 2]]), "one length"),
        (lambda: gpu.array([300], np.uint8), "300 does not fit"),
        (lambda: gpu.host_array(3, "pixel"), "not a NumPy dtype"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            call()
    with pytest.raises(IndexError):
        array[4]
    assert not array.numpy().any()


@pytest.mark.provokes
def test_running_out_of_memory_leaves_the_device_working(gpu):
    with pytest.raises(DeviceError):
        gpu.empty(2**50, np.uint8)
    assert_array_equal(gpu.array([1, 2]).numpy(), [1, 2])


def test_a_host_array_outlives_its_device(device_config):
    with yarpgpu.open(device_config) as gpu:
        row = gpu.host_array((4, 1000), np.float32)[2]
    del gpu
    gc.collect()
    row += 1.5
    assert type(row) is np.ndarray and row.sum() == 1500


def test_a_closed_device_says_so(gpu, bw):
    image = noise(2, 2, 3)
    array, kernel = gpu.array(image), bw["FragmentProgram"]
    gpu.close()
    gpu.close()
    assert gpu.closed
    for call in (
        lambda: gpu.execute(bw, image),
        lambda: gpu.load("bw"),
        lambda: gpu.setargument(bw, 1),
        lambda: gpu.resize(2, 2),
        lambda: gpu.zeros(1),
        lambda: gpu.host_array(1),
        lambda: kernel(2, 2, array, array, threads=4),
        lambda: array.write(image),
        array.numpy,
        gpu.synchronize,
    ):
        with pytest.raises(DeviceError, match="is closed"):
            call()


def test_an_array_keeps_an_unclosed_device_alive(device_config):
    array = yarpgpu.open(device_config).array([1, 2, 3])
    gc.collect()
    assert_array_equal(array.numpy(), [1, 2, 3])


def test_threads_share_a_device(gpu, bw):
    def work(worker):
        image = noise(150 * worker + 5, 900, 3)
        expected = gray(image)
        sources = [image, gpu.array(image), image[:, ::-1].copy()[:, ::-1]] * 5
        return all(np.array_equal(np.asarray(gpu.execute(bw, source)), expected) for source in sources)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [True] * 8


def test_a_pool_stays_bounded_when_sizes_keep_changing():
    held = []
    pool = Pool(lambda size: held.append(size) or size, held.remove)
    for megabytes in range(1, 200):
        block, memory = pool.take(megabytes << 20)
        assert megabytes << 20 <= memory <= 1.125 * (megabytes << 20)
        pool.give_back(block)
        assert sum(held) <= max(256 << 20, 2 * memory)
    pool.close()
    assert not held


@pytest.mark.parametrize("shape", [(1500, 1801, 3), (2, 1_400_000, 3)])
def test_a_threaded_copy_is_whole_and_its_threads_end(shape, monkeypatch):
    monkeypatch.setattr("yarpgpu.compute.session.copier.usable_cores", lambda: 4)
    copier, source, threads = Copier(threaded=True), noise(*shape), threading.active_count()
    for view in (source, source[::-1, :, ::-1]):
        copy = np.zeros(shape, np.uint8)
        copier.copy(copy, view)
        assert np.array_equal(copy, view)
    assert threading.active_count() == threads + 3
    copier.close()
    assert threading.active_count() == threads


def test_a_large_upload_is_shared_with_helpers(gpu, monkeypatch):
    monkeypatch.setattr("yarpgpu.compute.session.copier.usable_cores", lambda: 4)
    gpu._session.copier = copier = Copier(threaded=True)  # The CPU has no bus to feed, and so no helpers.
    values, whole = noise(2, 1_000_003, dtype=np.int64), gpu.zeros((4, 1_000_003), np.int64)
    whole[1:3].write(values)
    assert np.array_equal(whole.numpy(np.ones(whole.shape, np.int64)), np.pad(values, ((1, 1), (0, 0))))
    copier.close()


def test_a_write_to_what_numpy_takes_for_a_view_raises(gpu):
    array = gpu.array(np.arange(4.0))
    for view in (np.asarray, np.asanyarray, np.ascontiguousarray, np.ravel, np.atleast_2d):
        with pytest.raises(ValueError, match="read-only"):
            view(array)[...] = 0
    for copy in (np.array(array), np.copy(array), np.array(array, np.float32), array.numpy()):
        copy[...] = 0
    assert np.asarray(array).tolist() == [0, 1, 2, 3]
