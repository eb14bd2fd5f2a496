"""Running out of memory."""

import ctypes
import gc
import mmap
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from survival.processes import own_process, works

import yarpgpu
from yarpgpu import DeviceError, Drivers, IGPUDevice, PolyDriver
from yarpgpu.driver import Wrapper

MIB = 1 << 20
LOCAL = """template <int N> __global__ void total(int* out) {
    volatile int values[N];
    for (int i = 0; i < N; i++) values[(i + *out) % N] = i;
    for (int i = 0; i < N; i++) *out += values[(i + threadIdx.x) % N];
}"""


def leave_room(gpu, nbytes):
    """Take all other memory from the device, for as long as the process lives."""
    if gpu.name == "cpu":
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (mapped + nbytes,) * 2)
        return
    cuda, context, free = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_size_t()
    assert not cuda.cuInit(0)  # The parent of an isolated worker has not.
    assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not cuda.cuCtxSetCurrent(context)
    assert not cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(ctypes.c_size_t()))
    assert not cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(free.value - nbytes))


@pytest.fixture
def has_the_device_to_itself(request):
    if request.node.get_closest_marker("gpu") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("it fills the GPU, so it runs only without -n")


@pytest.mark.provokes
@pytest.mark.usefixtures("has_the_device_to_itself")
@own_process
def test_all_that_is_idle_is_given_back_before_memory_runs_out(device_config):
    gpu, other = yarpgpu.open(device_config), yarpgpu.open(device_config)
    bw, kept = gpu.load("bw"), gpu.array([1, 2, 3])
    assert works(gpu)
    leave_room(gpu, 1130 * MIB)
    gc.disable()

    gpu.empty(600 * MIB, np.uint8)
    gpu.empty(700 * MIB, np.uint8).__dlpack__()  # In place of an idle block.
    cycle = [gpu.empty(800 * MIB, np.uint8)]  # Of one that another library had.
    cycle.append(cycle)
    del cycle
    other.empty(900 * MIB, np.uint8)  # Of garbage, on another device.
    most = gpu.empty(1025 * MIB, np.uint8)  # A pool would round this up to 1152.

    frame = np.broadcast_to(np.uint8(9), (15_000, 15_000, 3))
    for call in (lambda: gpu.zeros(600 * MIB, np.uint8), lambda: gpu.execute(bw, frame)):
        with pytest.raises(DeviceError, match=r"out of memory"):
            call()
        assert works(gpu) and kept.numpy().tolist() == [1, 2, 3]
    del most
    assert gpu.empty(600 * MIB, np.uint8).nbytes == 600 * MIB


@pytest.mark.provokes
@pytest.mark.parametrize("way", ["launch", "bound", "replay"])
@pytest.mark.usefixtures("has_the_device_to_itself")
@own_process
def test_idle_memory_is_given_back_for_a_launch(cuda_config, way):
    """CUDA keeps local memory for all threads that the GPU can hold: 1 MiB for each word, on an H100."""
    gpu = yarpgpu.open(cuda_config)
    program, out = gpu.compile(LOCAL), gpu.zeros(1, np.int32)
    kernel = program["total<2048>"]
    assert works(gpu)
    leave_room(gpu, 4130 * MIB)

    def call():
        if way == "launch":
            kernel(out, grid=1, block=1)
        elif way == "bound":
            kernel.bind(out, grid=1, block=1)()
        else:
            with gpu.record() as graph:
                kernel(out, grid=1, block=1)
            graph.replay()

    most = gpu.empty(4096 * MIB, np.uint8)
    with pytest.raises(DeviceError, match=r"out of memory.*drop some arrays$"):
        call()
    del most
    call()
    assert out.numpy().tolist() == [sum(range(2048))]


@pytest.mark.provokes
@pytest.mark.usefixtures("has_the_device_to_itself")
@own_process
def test_a_launch_in_a_worker_asks_for_the_idle_memory(cuda_config):
    gpu = yarpgpu.open(cuda_config.replace("(device cuda)", "(device isolated) (subdevice cuda)"))
    kernel, out = gpu.compile(LOCAL)["total<2048>"], gpu.zeros(1, np.int32)
    assert works(gpu)
    leave_room(gpu, 4130 * MIB)

    gpu.empty(4096 * MIB, np.uint8)
    with pytest.raises(DeviceError, match=r"out of memory.*trim\(\)"):
        kernel(out, grid=1, block=1)
        gpu.synchronize()
    gpu.trim()
    kernel(out, grid=1, block=1)
    assert out.numpy().tolist() == [sum(range(2048))]


@pytest.mark.parametrize("method", ["load", "kernel", "max_block_threads", "variable", "make_graph"])
def test_idle_memory_is_given_back_for_programs_and_graphs(method):
    class Cramped(Wrapper):
        """`method` has no room beside a large buffer."""

        large = None

        def allocate(self, nbytes):
            buffer = super().allocate(nbytes)
            self.large = buffer if nbytes == MIB else self.large
            return buffer

        def free(self, buffer):
            self.large = None if buffer is self.large else self.large
            super().free(buffer)

    def cramped(self, *arguments):
        if self.large is not None:
            raise DeviceError("out of memory")
        return getattr(self.subdevice, method)(*arguments)

    setattr(Cramped, method, cramped)
    Drivers.factory().add("cramped", Cramped)
    try:
        with yarpgpu.open("(device cramped) (subdevice cpu)") as gpu:
            values = gpu.zeros(1, np.int32)
            gpu.empty(MIB, np.uint8)
            program = gpu.compile("__device__ int value; __global__ void get(int* out) { *out = value; }")
            gpu.setargument(program, "value", 5)
            with gpu.record() as graph:
                program["get"](values, threads=1)
            graph.replay()
            assert values.numpy().tolist() == [5]
    finally:
        Drivers.factory().remove("cramped")


@pytest.mark.provokes
def test_more_than_any_machine_has(device_config):
    with PolyDriver(device_config) as poly:
        gpu = poly.view(IGPUDevice)
        for make in (gpu.empty, gpu.host_array):
            with pytest.raises(DeviceError, match=r"1,?125,?899,?906,?842,?624 bytes"):
                make(1 << 50, np.uint8)
        assert poly.isValid() and works(gpu)
