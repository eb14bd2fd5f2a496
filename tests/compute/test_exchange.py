"""DLPack on the cpu device, with NumPy as the other library. tests/cuda has the GPU's libraries."""

import gc
import weakref

import numpy as np
import pytest
from compute.pictures import gray, noise
from numpy.testing import assert_array_equal

import yarpgpu
from yarpgpu import ArgumentError


@pytest.fixture
def gpu():
    with yarpgpu.open("(device cpu)") as device:
        yield device


class Tensor:
    """An array of some other library."""

    def __init__(self, array, device=(1, 0)):
        self.array = array
        self.device = device

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.device


def test_an_imported_array_is_the_same_memory(gpu, kernels):
    values = np.arange(9, dtype=np.float32)
    shared = gpu.asarray(values[1:])
    values[1] = 10
    kernels["saxpy"](8, 1.0, shared, shared, threads=8)
    shared[6:].clear()
    assert_array_equal(values, [0, 20, 4, 6, 8, 10, 12, 0, 0])
    assert gpu.asarray(shared) is shared and gpu.asarray(values[:0]).shape == (0,)


def test_an_imported_array_is_kept_as_long_as_it_is_used(gpu):
    values = np.ones(4)
    alive, shared = weakref.ref(values), gpu.asarray(values)[2:]
    del values
    gpu.synchronize()
    assert alive() is not None
    del shared
    gpu.synchronize()
    assert alive() is None


def test_foreign_arrays_are_arguments(gpu, kernels, bw):
    x, y = np.ones(8, np.float32), np.ones(8, np.float32)
    kernels["saxpy"](8, 2.0, Tensor(x), Tensor(y), threads=8)
    assert_array_equal(y, [3] * 8)
    assert_array_equal(gpu.array(Tensor(y)), y)
    image = noise(20, 30, 3)
    assert_array_equal(gpu.execute(bw, Tensor(image)), gray(image))
    out, swapped = Tensor(image), image[..., ::-1].copy()
    assert gpu.execute(gpu.load("bgr"), Tensor(image), out) is out
    assert_array_equal(image, swapped)


def test_overlap_is_seen_across_imports(gpu):
    values = np.arange(100)
    gpu.asarray(values[1:]).write(Tensor(values[:-1]))
    assert_array_equal(values, [0, *range(99)])


@pytest.mark.parametrize(("source", "out"), [(Tensor, Tensor), (Tensor, np.asarray), (np.asarray, Tensor)])
def test_an_output_may_be_its_input_under_another_name(gpu, source, out):
    blur, image = gpu.load("gaussian"), noise(20, 30, 3)
    expected = gpu.execute(blur, image)
    gpu.execute(blur, source(image), out(image))
    assert_array_equal(image, expected)


def test_a_consumer_keeps_the_memory(gpu):
    array = gpu.array(np.arange(12, dtype=np.int16).reshape(4, 3))
    view = np.from_dlpack(array[1:])
    array[1].clear()
    del array
    gc.collect()
    for _ in range(3):
        gpu.zeros((4, 3), np.int16)
    gpu.close()
    assert_array_equal(view, np.int16([[0, 0, 0], [6, 7, 8], [9, 10, 11]]), strict=True)


def test_memory_returns_to_the_pool_after_its_consumer(gpu):
    addresses = {np.from_dlpack(gpu.zeros(100)).ctypes.data for _ in range(5)}
    assert len(addresses) == 1


def test_a_consumer_may_ask_for_a_copy(gpu):
    pytest.importorskip("numpy", "2.1")
    array = gpu.array([1, 2])
    copy = np.from_dlpack(array, copy=True)
    array.clear()
    assert_array_equal(copy, [1, 2])


def test_what_cannot_be_shared_is_refused(gpu, kernels):
    values = np.ones((4, 4), np.float32)
    for wrong, message in [
        (Tensor(values.T), "not contiguous"),
        (Tensor(values, (2, 1)), "in the memory of GPU 1, but this cpu device works in host memory"),
        (Tensor(values.astype(np.float64)), "float64.*float32"),
        (Tensor(values.astype(">f4")), "does not share its memory"),
    ]:
        with pytest.raises(ArgumentError, match=rf"\(float\* y\).*{message}"):
            kernels["saxpy"](4, 1.0, values, wrong, threads=4)
    with pytest.raises(ArgumentError, match=r"gpu\.array"):
        gpu.asarray([1, 2])
    with pytest.raises(BufferError, match="records"):
        np.from_dlpack(gpu.zeros(2, [("a", "i4")]))
    assert not hasattr(gpu.zeros(2), "__cuda_array_interface__")


def test_a_read_only_array_is_only_read(gpu, kernels):
    pytest.importorskip("numpy", "2.1")
    values, out = np.ones(4, np.float32), gpu.zeros(4, np.float32)
    values.flags.writeable = False
    shared = gpu.asarray(values)
    kernels["saxpy"](4, 2.0, shared, out, threads=4)
    assert_array_equal(out, [2] * 4)
    for call in (
        shared.clear,
        lambda: shared.write(out),
        lambda: kernels["saxpy"](4, 1, out, shared, threads=4),
    ):
        with pytest.raises(ArgumentError, match="read-only"):
            call()
    assert not np.from_dlpack(shared).flags.writeable


def test_pytorch_tensors_go_both_ways(gpu, kernels):
    torch = pytest.importorskip("torch")
    y = gpu.zeros(8, np.float32)
    seen = torch.from_dlpack(y)
    kernels["saxpy"](8, 2.0, torch.ones(8), y, threads=8)
    assert seen.tolist() == [2] * 8
    halves = torch.from_dlpack(gpu.asarray(torch.full((2,), 1.5, dtype=torch.bfloat16)))
    assert halves.dtype == torch.bfloat16 and halves.tolist() == [1.5, 1.5]
    with pytest.raises(ArgumentError, match="detach"):
        gpu.asarray(torch.ones(2, requires_grad=True))
