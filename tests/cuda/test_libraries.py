"""Arrays of PyTorch, CuPy and PyCUDA, in both directions, with their streams kept in order."""

import contextlib
import gc

import numpy as np
import pytest
from compute.pictures import gray, noise
from numpy.testing import assert_array_equal

import yarpgpu
from yarpgpu import ArgumentError

COUNT = 1000
LONG = 50_000_000
"""Nanoseconds: enough that whoever does not wait sees the old values."""

SOURCE = """
// Not clock64(): each multiprocessor has its own, and a block that is preempted may resume on another.
__device__ long long now()
{
    long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

extern "C" __global__ void add(int n, const float* x, float* y, float a, long long delay)
{
    for (long long start = now(); now() - start < delay;) {}
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i] + a;
}
"""

WAIT = """
.version 7.0
.target sm_50
.address_size 64
.visible .entry wait()
{
    .reg .b64 start, now;
    .reg .pred early;
    mov.u64 start, %globaltimer;
again:
    mov.u64 now, %globaltimer;
    sub.s64 now, now, start;
    setp.lt.s64 early, now, LONG;
    @early bra again;
}
"""


class Torch:
    def __init__(self):
        self.torch = pytest.importorskip("torch")
        if not self.torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
        self.cu = pytest.importorskip("cuda.bindings.driver")
        self.torch.cuda.synchronize()  # Which makes its context current.
        loaded, module = self.cu.cuModuleLoadData(WAIT.replace("LONG", str(LONG)).encode() + b"\0")
        found, self.wait = self.cu.cuModuleGetFunction(module, b"wait")
        assert loaded == found == self.cu.CUresult.CUDA_SUCCESS

    def keep_busy(self, turns):
        """By the clock, since PyTorch's own long kernels take minutes under compute-sanitizer."""
        stream = self.torch.cuda.current_stream().cuda_stream
        for _ in range(turns):
            (status,) = self.cu.cuLaunchKernel(self.wait, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)
            assert status == self.cu.CUresult.CUDA_SUCCESS

    def array(self, values):
        return self.torch.from_numpy(values).cuda()

    def numpy(self, array):
        return array.cpu().numpy()

    def side_stream(self):
        self.torch.cuda.synchronize()
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def add_slowly(self, x, y, a):
        self.keep_busy(1)
        self.torch.add(x, a, out=y)

    def take(self, array, protocol):
        return (
            self.torch.from_dlpack(array)
            if protocol == "dlpack"
            else self.torch.as_tensor(array, device="cuda")
        )


class CuPy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.add = self.cupy.RawKernel(SOURCE, "add")

    def array(self, values):
        return self.cupy.asarray(values, blocking=True)

    def numpy(self, array):
        return array.get()

    def side_stream(self):
        self.cupy.cuda.Device().synchronize()
        return self.cupy.cuda.Stream(non_blocking=True)

    def add_slowly(self, x, y, a):
        self.add((1,), (256,), (np.int32(x.size), x, y, np.float32(a), np.int64(LONG)))

    def take(self, array, protocol):
        return self.cupy.from_dlpack(array) if protocol == "dlpack" else self.cupy.asarray(array)


class PyCuda:
    def __init__(self):
        self.cu = pytest.importorskip("pycuda.driver")
        self.gpuarray = pytest.importorskip("pycuda.gpuarray")
        self.cu.init()
        self.context = self.cu.Device(0).retain_primary_context()
        self.stream = self.add = None

    def array(self, values):
        return self.gpuarray.to_gpu(values)

    def numpy(self, array):
        values = array.get_async(self.stream)
        (self.stream or self.context).synchronize()
        return values

    def side_stream(self):
        self.stream = self.cu.Stream()
        return contextlib.nullcontext()

    def add_slowly(self, x, y, a):
        from pycuda.compiler import SourceModule

        self.add = self.add or SourceModule(SOURCE, no_extern_c=True).get_function("add")
        arguments = np.int32(x.size), np.uintp(x.ptr), np.uintp(y.ptr), np.float32(a), np.int64(LONG)
        self.add(*arguments, block=(256, 1, 1), stream=self.stream)

    def take(self, array, protocol):
        if protocol == "dlpack":
            pytest.skip("PyCUDA has no DLPack")
        address = array.__cuda_array_interface__["data"][0]
        return self.gpuarray.GPUArray(array.shape, array.dtype, gpudata=address, base=array)


@pytest.fixture
def gpu(cuda_config):
    with yarpgpu.open(cuda_config) as device:
        yield device


@pytest.fixture(params=[Torch, CuPy, PyCuda])
def library(request, gpu):
    library = request.param()
    if isinstance(library, PyCuda):
        library.context.push()
    yield library
    if isinstance(library, PyCuda):
        gpu.close()
        library.stream = library.add = None
        gc.collect()
        library.cu.Context.pop()


@pytest.fixture
def add(gpu, compile_on):
    kernel = compile_on(gpu, SOURCE)["add"]
    return lambda x, y, a, delay=0: kernel(COUNT, x, y, a, delay, grid=1, block=256)


@pytest.fixture(params=["dlpack", "interface"])
def protocol(request):
    return request.param


def full(value):
    return np.full(COUNT, value, np.float32)


def warmed_up(library, add, array):
    """Loading a kernel may wait for the whole GPU, which would hide a missing wait."""
    library.add_slowly(array, array, 0)
    add(array, array, 0)
    library.numpy(array)
    return array


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize("on_side_stream", [False, True])
def test_launches_take_turns_with_the_owner(gpu, library, add, imported, on_side_stream):
    array = warmed_up(library, add, library.array(full(0)))
    ours = gpu.asarray(array) if imported else array
    with library.side_stream() if on_side_stream else contextlib.nullcontext():
        library.add_slowly(array, array, 1)
        add(ours, ours, 10)
        assert not gpu.event().done()  # It waits on the GPU, and not on the host.
        add(ours, ours, 100, LONG)
        assert_array_equal(library.numpy(array), full(111))


@pytest.mark.parametrize("library", [Torch, CuPy], indirect=True)
def test_a_region_is_shared_both_ways_with_its_strides(gpu, library, protocol):
    bw, values, region = gpu.load("bw"), noise(2, 31, 41, 3), np.s_[1, 3:20:2, 5:30]
    theirs, expected = library.array(values), values.copy()
    expected[region] = gray(values[region])
    assert gpu.asarray(theirs[region]).strides == values[region].strides
    gpu.execute(bw, theirs[region], out=theirs[region])
    assert_array_equal(library.numpy(theirs), expected)
    ours = gpu.array(values)
    taken = library.take(ours[region], protocol)
    gpu.execute(bw, ours[region], out=ours[region])
    assert_array_equal(library.numpy(taken), expected[region])
    with pytest.raises(ArgumentError, match="side by side"):
        gpu.asarray(theirs[..., 0])


@pytest.mark.parametrize("library", [Torch, CuPy], indirect=True)
@pytest.mark.parametrize("recorded", [False, True])
def test_the_owner_of_a_region_waits_for_the_copy_back(gpu, library, add, recorded):
    array = warmed_up(library, add, library.array(np.zeros((40, 33), np.float32)))
    region, expected = gpu.asarray(array[:, 3:28]), np.ones((40, 33), np.float32)
    add(region, region, 0)
    with gpu.record() as graph:
        add(region, region, 10, LONG)
    with library.side_stream():
        library.add_slowly(array, array, 1)
        graph.replay() if recorded else add(region, region, 10, LONG)
        expected[:, 3:28] += 10
        assert_array_equal(library.numpy(array), expected)


def test_launches_take_turns_with_a_consumer(gpu, library, add, protocol):
    warmed_up(library, add, library.array(full(0)))
    ours = gpu.array(full(0))
    with library.side_stream():
        add(ours, ours, 1, LONG)
        theirs = library.take(ours, protocol)
        assert_array_equal(library.numpy(theirs), full(1))
        library.add_slowly(theirs, theirs, 10)
        assert_array_equal(ours.numpy_async().result(), full(11))
        add(ours, ours, 100, LONG)
        assert_array_equal(library.numpy(theirs), full(111))


def test_memory_is_not_reused_until_a_consumer_is_done(gpu, library, add, protocol):
    copy = warmed_up(library, add, library.array(full(0)))
    with library.side_stream():
        theirs = library.take(gpu.array(full(5)), protocol)
        others = [gpu.zeros(COUNT, np.float32)]
        library.add_slowly(theirs, copy, 1)
        del theirs
        others.append(gpu.zeros(COUNT, np.float32))
        assert_array_equal(library.numpy(copy), full(6))


def test_a_consumer_keeps_the_memory_past_close(gpu, cuda_config, library, protocol):
    theirs = library.take(gpu.array(full(5))[10:], protocol)
    gpu.close()
    with yarpgpu.open(cuda_config) as other:
        assert not other.zeros(COUNT, np.float32).numpy().any()
    assert_array_equal(library.numpy(theirs), full(5)[10:])


def test_an_owner_cannot_reuse_memory_that_a_launch_still_reads(gpu, add):
    library, out = Torch(), gpu.zeros(COUNT, np.float32)
    warmed_up(library, add, library.array(full(0)))
    array = library.array(full(5))
    with library.side_stream():
        add(array, out, 1, LONG)
    del array
    gpu.empty(COUNT)
    library.array(full(0))
    assert_array_equal(out, full(6))


def test_bound_kernels_and_graphs_take_turns_too(gpu, library, add, compile_on):
    array = warmed_up(library, add, library.array(full(0)))
    step = compile_on(gpu, SOURCE)["add"].bind(COUNT, array, array, 10, LONG // 4, grid=1, block=256)
    with gpu.record() as graph:
        step()
    with library.side_stream():
        for expected, call in ((11, step), (22, graph.replay)):
            library.add_slowly(array, array, 1)
            call()
            assert_array_equal(library.numpy(array), full(expected))


def test_a_stream_that_is_not_current_can_be_named(gpu, add):
    library = Torch()
    array, stream = warmed_up(library, add, library.array(full(0))), library.torch.cuda.Stream()
    with library.torch.cuda.stream(stream):
        library.add_slowly(array, array, 1)
    assert_array_equal(gpu.asarray(array, stream=stream), full(1))


def test_work_on_an_unrelated_stream_is_not_waited_for(gpu, add):
    library = Torch()
    array, stream = warmed_up(library, add, library.array(full(0))), library.torch.cuda.Stream()
    with library.torch.cuda.stream(stream):
        library.keep_busy(20)
    add(array, array, 1)
    assert_array_equal(library.numpy(library.take(gpu.asarray(array), "dlpack")), full(1))
    assert not stream.query()


def test_execute_takes_foreign_images(gpu, library):
    image = noise(40, 50, 3)
    frame = library.array(image)
    assert_array_equal(gpu.execute(gpu.load("bw"), frame), gray(image))
    assert gpu.execute(gpu.load("bgr"), frame, frame) is frame
    assert_array_equal(library.numpy(frame), image[..., ::-1])


def test_what_cannot_be_shared_is_refused(gpu, library, add):
    right = library.array(full(0))
    for wrong, message in [
        (library.array(np.zeros(2 * COUNT, np.float32))[::2], "not contiguous"),
        (library.array(np.zeros(COUNT)), "float64.*float32"),
    ]:
        with pytest.raises(ArgumentError, match=rf"\(float\* y\).*{message}"):
            add(right, wrong, 1)
    with yarpgpu.open("(device cpu)") as cpu, pytest.raises(ArgumentError, match=r"GPU.*host memory"):
        cpu.asarray(right)


def test_host_memory_and_read_only_memory_are_refused(gpu, add):
    class Described:
        def __init__(self, address, read_only):
            self.__cuda_array_interface__ = {
                "version": 3,
                "shape": (COUNT,),
                "typestr": "<f4",
                "data": (address, read_only),
            }

    array, out, host = gpu.array(full(1)), gpu.zeros(COUNT, np.float32), full(0)
    read_only = Described(array.__cuda_array_interface__["data"][0], True)
    add(read_only, out, 1)
    assert_array_equal(out, full(2))
    for wrong, message in [
        (read_only, "read-only"),
        (Described(host.ctypes.data, False), "no memory of CUDA's"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            add(out, wrong, 1)
    with pytest.raises(ArgumentError, match=r"host memory.*gpu\.array"):
        gpu.asarray(host)


def test_a_future_waits_for_its_copy_and_no_later_call(gpu, add):
    array = gpu.array(full(0))
    add(array, array, 0)
    array.numpy_async().result()
    add(array, array, 1, LONG)
    future = array.numpy_async()
    add(array, array, 1, 5 * LONG)
    later = gpu.event()
    assert not future.done()
    assert_array_equal(future.result(), full(1))
    assert not later.done()
