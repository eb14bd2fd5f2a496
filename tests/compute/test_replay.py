"""Calls that are checked once and made many times: `kernel.bind` and `gpu.record`."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compute.pictures import gray, noise
from numpy.testing import assert_array_equal

from yarpgpu import ArgumentError, DeviceError, ProgramError

ONES = np.ones(8, np.float32)


def test_a_bound_kernel_keeps_its_arrays(gpu, kernels):
    total = gpu.zeros(8, np.float32)
    step = kernels["saxpy"].bind(8, 2.0, gpu.array(ONES), total, threads=8)
    gc.collect()
    others = [gpu.zeros(8, np.float32) for _ in range(3)]
    step(), step()
    assert_array_equal(total, 4 * ONES)
    assert not np.any(others)
    kernels["saxpy"].bind(8, 2.0, total, total, threads=0)()
    assert_array_equal(total, 4 * ONES)
    gpu.close()
    with pytest.raises(DeviceError, match="closed"):
        step()


def test_a_bound_kernel_reads_numpy_arrays_at_each_call(kernels):
    x, total = ONES.copy(), 0 * ONES
    step = kernels["saxpy"].bind(8, 1, x, total, threads=8)
    step()
    x *= 5
    step()
    assert_array_equal(total, 6 * ONES)


def test_binding_checks_the_shape(kernels):
    with pytest.raises(ArgumentError, match="2048 threads"):
        kernels["nothing"].bind(grid=1, block=2048)


def test_recording_runs_nothing_and_replay_runs_all(gpu, kernels):
    x, total, kept = gpu.array(ONES), gpu.array(7 * ONES), gpu.zeros(8, np.float32)
    step = kernels["saxpy"].bind(8, 1.0, x, total, threads=8)
    with gpu.record() as graph:
        total.clear()
        kernels["saxpy"](8, 2.0, x, total, threads=8)
        step()
        kept[4:].write(total[:4])
    assert_array_equal(total, 7 * ONES)
    for value in (1, 5):
        x.write(value * ONES)
        graph.replay()
        assert_array_equal(kept, [0] * 4 + [3 * value] * 4)


def test_a_graph_keeps_its_memory_and_its_code(gpu, build):
    image = noise(30, 40, 3)
    frame = gpu.array(image)
    with gpu.record() as graph:
        result = gpu.execute(gpu.load("bgr"), gpu.execute(gpu.load("bgr"), frame))
        gpu.execute(gpu.load("bw"), result, result)  # In place, so it takes scratch memory.
    gc.collect()
    gpu.load("copy")
    others = [gpu.zeros(image.shape, np.uint8) for _ in range(4)]
    graph.replay()
    assert_array_equal(result, gray(image))
    assert not np.any(others)


def test_a_graph_may_use_all_the_shared_memory(gpu, kernels):
    count = gpu.capabilities.max_shared_bytes // 4
    values = gpu.array(np.arange(count, dtype=np.int32))
    with gpu.record() as graph:
        kernels["reverse"](count, values, grid=1, block=128, shared=4 * count)
    graph.replay()
    assert_array_equal(values, np.arange(count)[::-1])


def test_what_needs_the_host_is_refused_and_leaves_no_trace(gpu, kernels, bw):
    total, frame = gpu.array(ONES), gpu.zeros((4, 4, 3), np.uint8)
    with gpu.record() as graph:
        for call in (
            total.numpy,
            total.numpy_async,
            gpu.synchronize,
            gpu.event,
            lambda: total.write(ONES),
            lambda: gpu.array(ONES),
            lambda: kernels["saxpy"](8, 1.0, ONES, total, threads=8),
            lambda: gpu.execute(bw, frame, np.zeros((4, 4, 3), np.uint8)),
            lambda: gpu.execute(bw, gpu.host_array((4, 4, 3), np.uint8), frame),
        ):
            with pytest.raises(ArgumentError, match="cannot be recorded"):
                call()
        with pytest.raises(ArgumentError, match="recording already"), gpu.record():
            pass
        with pytest.raises(ArgumentError, match="not complete"):
            graph.replay()
    assert "0 operations" in repr(graph)
    graph.replay()
    assert_array_equal(total, ONES)


def test_an_error_ends_the_recording(gpu):
    array = gpu.array(ONES)
    with pytest.raises(KeyError), gpu.record() as graph:
        array.clear()
        raise KeyError
    with pytest.raises(ArgumentError, match="not complete"):
        graph.replay()
    assert_array_equal(array, ONES)


def test_other_threads_are_not_recorded(gpu, kernels):
    mine, theirs = gpu.array(ONES), gpu.array(ONES)

    def double():
        kernels["saxpy"](8, 1.0, theirs, theirs, threads=8)
        return theirs.numpy()

    with gpu.record() as graph, ThreadPoolExecutor(1) as pool:
        mine.clear()
        assert_array_equal(pool.submit(double).result(), 2 * ONES)
    graph.replay()
    assert_array_equal([mine, theirs], [0 * ONES, 2 * ONES])


def test_a_replay_can_be_recorded(gpu, kernels):
    total = gpu.array(ONES)
    with gpu.record() as once:
        kernels["saxpy"](8, 1.0, total, total, threads=8)
    with gpu.record() as thrice:
        for _ in range(3):
            once.replay()
    del once
    thrice.replay()
    assert_array_equal(total, 8 * ONES)


@pytest.mark.usefixtures("compile_on")
def test_both_follow_a_reload_that_keeps_the_parameters(gpu, tmp_path):
    path, out = tmp_path / "k.cu", gpu.zeros(1, np.int32)
    path.write_text("__global__ void add(int* out) { *out += 1; }")
    program = gpu.load(path)
    bound = program["add"].bind(out, threads=1)
    with gpu.record() as graph:
        bound()

    path.write_text("__global__ void add(int* out) { *out += 10; }")
    program.reload()
    bound(), graph.replay()
    assert out.numpy() == 20

    path.write_text("__global__ void add(float* out) { *out += 100; }")
    program.reload()
    with pytest.raises(ArgumentError, match=r"float\* out"):
        bound()
    with pytest.raises(ProgramError, match="record the graph again"):
        graph.replay()

    path.write_text("__global__ void other(int* out) {}")
    program.reload()
    for call in (bound, graph.replay):
        with pytest.raises(ProgramError, match="no kernel"):
            call()
    assert out.numpy() == 20
