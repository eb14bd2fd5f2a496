"""Kernels that synchronise their grid."""

import shutil
import signal
import subprocess
import threading

import numpy as np
import pytest

import yarpgpu

SOURCE = """#include <cooperative_groups.h>
namespace cg = cooperative_groups;
// In each round, a thread adds a value of the next block to its own. It keeps one in shared memory meanwhile.
__global__ void rounds(unsigned* x, int count) {
    __shared__ unsigned kept[256];
    cg::grid_group grid = cg::this_grid();
    unsigned i = grid.thread_rank(), n = grid.size(), own = cg::this_thread_block().thread_rank();
    for (int round = 0; round < count; round++) {
        kept[own] = x[i];
        unsigned other = x[(i + 70) % n];
        grid.sync();
        x[i] = 3 * kept[own] + other;
        grid.sync();
    }
}
__global__ void rank(unsigned* x) { x[cg::this_grid().thread_rank()] = 1; }
"""


def expected(x, count):
    for _ in range(count):
        x = 3 * x + np.roll(x, -70)
    return x


def test_grids_of_several_shapes(gpu):
    rounds = gpu.compile(SOURCE)["rounds"]
    for grid in (1, 4, (3, 2, 2), 200):
        x = np.arange(np.prod(grid) * 64, dtype=np.uint32)
        answer = expected(x, 5)
        rounds(x, 5, grid=grid, block=64)
        np.testing.assert_array_equal(x, answer)


@pytest.mark.ci_runs("clang")
def test_bound_calls_and_graphs(gpu):
    start = np.arange(6 * 48, dtype=np.uint32)
    x = gpu.array(start)
    step = gpu.compile(SOURCE)["rounds"].bind(x, 1, grid=6, block=(16, 3))
    with gpu.record() as graph:
        step()
        step()
    for _ in range(3):
        graph.replay()
        step()
    np.testing.assert_array_equal(x.numpy(), expected(start, 9))


@pytest.mark.ci_runs("clang")
def test_too_many_blocks_are_refused(gpu):
    program, x = gpu.compile(SOURCE), gpu.zeros(20_000 * 64, np.uint32)
    with pytest.raises(
        yarpgpu.DeviceError, match=r"rounds synchronises its grid, so all 20,000 blocks .* holds"
    ):
        program["rounds"](x, 1, grid=20_000, block=64)
    program["rank"](x, grid=20_000, block=64)
    assert x.numpy().all()


def test_a_launch_after_a_fault(gpu):
    rounds, x = gpu.compile(SOURCE)["rounds"], np.arange(256, dtype=np.uint32)
    with pytest.raises(yarpgpu.KernelFault, match="of x"):
        rounds(x[:250].copy(), 2, grid=4, block=64)
    answer = expected(x, 2)
    rounds(x, 2, grid=4, block=64)
    np.testing.assert_array_equal(x, answer)


@pytest.mark.ci_runs("clang")
def test_execute(gpu):
    program = gpu.compile("""#include <cooperative_groups.h>
    __global__ void twice_flipped(const float* in, float* out, int w, int h) {
        int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
        bool inside = x < w && y < h;
        if (inside) out[y * w + x] = 2 * in[y * w + x];
        cooperative_groups::this_grid().sync();
        float other = inside ? out[(h - 1 - y) * w + x] : 0;
        cooperative_groups::this_grid().sync();
        if (inside) out[y * w + x] = other;
    }""")
    image = np.random.default_rng(0).random((50, 70), np.float32)
    np.testing.assert_array_equal(gpu.execute(program, image), 2 * image[::-1])


@pytest.mark.thorough
@pytest.mark.parametrize("config", ["(device cpu) (threads 1)", "(device isolated) (subdevice cpu)"])
def test_unoptimised_code_on_other_devices(tmp_path, config):
    nvcc = shutil.which("nvcc") or pytest.skip("nvcc is not on PATH")
    (tmp_path / "grid.cu").write_text(SOURCE)
    subprocess.run([nvcc, "-ptx", "-G", "grid.cu", "-o", "debug.ptx"], cwd=tmp_path, check=True)
    x, many = np.arange(9 * 64, dtype=np.uint32), np.zeros(20_000, np.uint32)
    answer = expected(x, 3)
    with yarpgpu.open(config) as device:
        program = device.load(tmp_path / "debug.ptx")
        program["rounds"](x, 3, grid=9, block=64)
        program["rank"](many, grid=20_000, block=1)
    np.testing.assert_array_equal(x, answer)
    assert many.all()


@pytest.mark.parametrize("how", ["timeout", "ctrl-c"])
def test_a_block_that_never_comes_can_be_stopped(compile_on, how):
    source = """#include <cooperative_groups.h>
    __global__ void k(int absent) { if (blockIdx.x != absent) cooperative_groups::this_grid().sync(); }"""
    with yarpgpu.open("(device cpu)" + " (timeout 0.5)" * (how == "timeout")) as cpu:
        kernel = compile_on(cpu, source)["k"]
        kernel(-1, grid=5, block=32)
        with pytest.raises(yarpgpu.KernelFault if how == "timeout" else KeyboardInterrupt):
            if how == "ctrl-c":
                threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            kernel(3, grid=5, block=32)
        kernel(-1, grid=5, block=32)
