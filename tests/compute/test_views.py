"""Regions, reshapes and batches of device arrays, held to what NumPy does with the same index."""

import itertools

import numpy as np
import pytest
from compute.pictures import fragment, gray, noise
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import yarpgpu
from yarpgpu import ArgumentError
from yarpgpu.compute.memory.array import backing

ROI = np.s_[3:20, 5:31]
EXAMPLES = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.fixture(
    scope="module",
    params=[
        "cpu",
        "isolated) (subdevice cpu",
        pytest.param("opencl", marks=pytest.mark.needs("opencl")),
        pytest.param("opengl", marks=pytest.mark.needs("opengl")),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
    ids=lambda name: name.partition(")")[0],
)
def device(request):
    try:
        opened = yarpgpu.open(f"(device {request.param})")
    except yarpgpu.Error as error:
        if "cpu" in request.param:
            raise
        pytest.skip(str(error))
    with opened:
        yield opened


@pytest.fixture
def cpu():
    with yarpgpu.open("(device cpu)") as opened:
        yield opened


@st.composite
def regions(draw):
    """A frame or a batch, and an index that keeps the pixels of a row side by side."""
    outer = draw(st.lists(st.integers(1, 6), min_size=1, max_size=3))
    width, channels = draw(st.integers(8, 12)), draw(st.sampled_from([(), (1,), (3,), (4,)]))
    end = st.none() | st.integers(-4, 7)
    index = []
    for length in outer:
        index += [None] * draw(st.integers(0, 1))
        index.append(draw(st.builds(slice, end, end, st.integers(1, 3)) | st.integers(-length, length - 1)))
    index.append(slice(draw(st.integers(0, 2)), draw(st.none() | st.integers(7, 11))))
    if draw(st.booleans()):
        index = [..., index[-1], *[slice(None)] * len(channels)]
    dtype = draw(st.sampled_from([np.uint8, np.uint16, np.float32]))
    return noise(*outer, width, *channels, dtype=dtype), tuple(index)


def steps(array):
    """The strides that matter."""
    return [stride for stride, length in zip(array.strides, array.shape, strict=True) if length > 1]


@EXAMPLES
@given(regions())
def test_a_view_reads_and_writes_what_numpys_does(device, region):
    host, index = region[0].copy(), region[1]
    whole = device.array(host)
    view, expected = whole[index], host[index]
    assert (view.shape, view.nbytes) == (expected.shape, expected.nbytes)
    assert not expected.size or steps(view) == steps(expected)
    for read in view.numpy(), view.copy().numpy(), view.numpy_async(overlap=True).result():
        assert_array_equal(read, expected, strict=True)
    assert_array_equal(view.ravel().numpy(), expected.ravel())
    assert_array_equal(view.view(np.uint8).numpy(), expected.copy().view(np.uint8))
    other = noise(*host.shape, dtype=host.dtype)
    fresh = noise(*expected.shape, dtype=host.dtype)
    for change, values in [
        (lambda: view.write(fresh), fresh),
        (view.clear, 0),
        (lambda: view.write_async(fresh).result(), fresh),
        (lambda: whole.__setitem__(index, device.array(other)[index]), other[index]),
        (lambda: whole.__setitem__(index, 7), 7),
    ]:
        change()
        host[index] = values
        assert_array_equal(whole.numpy(), host)


def test_a_reshape_is_a_view_where_numpys_is(cpu):
    host = noise(4, 6, 12)
    whole = cpu.array(host)
    for index in np.s_[:], np.s_[:, :, :6], np.s_[:, 1:5], np.s_[::2, ::2, 2:8]:
        view, same = whole[index], host[index]
        for lengths in itertools.product((1, 2, 3, 4, 6), repeat=2):
            if same.size % (6 * np.prod(lengths)):
                continue
            for shape in (-1, *lengths, 6), (*lengths, -1), (-1,):
                expected = same.reshape(shape)
                is_view = np.shares_memory(expected, host)
                if is_view and (expected.flags.c_contiguous or expected.shape[-1] > 4):
                    assert steps(view.reshape(*shape)) == steps(expected)
                    assert_array_equal(view.reshape(shape).numpy(), expected)
                elif not is_view:
                    with pytest.raises(ArgumentError, match=r"reshape its copy\(\)"):
                        view.reshape(shape)
    whole.reshape(-1)[:5].clear()
    assert not whole.numpy()[0, 0, :5].any()


def test_a_batch_is_filled_by_assignment_and_iterated(device):
    frames, batch = noise(3, 30, 40, 3), device.empty((3, 17, 26, 3), np.uint8)
    for number, frame in enumerate(device.array(frames)[:, 3:20, 5:31]):
        batch[number] = frame
    assert_array_equal(batch.numpy(), frames[:, 3:20, 5:31])


def test_overlapping_regions_copy_as_numpys_do_and_replay(device):
    host = noise(9, 20)
    whole = device.array(host)
    with device.record() as graph:
        whole[1:, 3:] = whole[:-1, :-3]
        whole[::4, 5:9].clear()
    assert_array_equal(whole.numpy(), host)
    for _ in range(2):
        graph.replay()
        host[1:, 3:] = host[:-1, :-3].copy()
        host[::4, 5:9] = 0
        assert_array_equal(whole.numpy(), host)


def test_execute_takes_and_fills_regions(device):
    bw, image, canvas = device.load("bw"), noise(30, 40, 3), noise(25, 50, 3)
    source, target = device.array(image), device.array(canvas)
    packed, result = source[ROI].copy(), device.empty((17, 26, 3), np.uint8)
    for _ in range(3):  # The quick paths now know this shape, and these buffers.
        device.execute(bw, packed, out=result)
    for _ in range(2):
        assert_array_equal(device.execute(bw, source[ROI]).numpy(), gray(image[ROI]))
        assert_array_equal(device.execute(bw, source[ROI], out=result).numpy(), gray(image[ROI]))
    for first in source[ROI], packed, image[ROI]:
        target.write(canvas)
        device.execute(bw, first, out=target[ROI])
        expected = canvas.copy()
        expected[ROI] = gray(image[ROI])
        assert_array_equal(target.numpy(), expected)
    with device.record() as graph:
        device.execute(bw, source[ROI], out=source[4:21, 6:32])
    for _ in range(2):
        graph.replay()
        image[4:21, 6:32] = gray(image[ROI])
        assert_array_equal(source.numpy(), image)
    assert_array_equal(next(device.stream([bw, lambda frame: frame[ROI]], [image])), gray(image)[ROI])


def test_an_output_region_keeps_what_the_kernel_leaves_and_a_table_may_be_a_region(gpu, build):
    program = build(fragment("if (in[i] & 1) out[i] = table[in[i]];", extra="const unsigned char* table, "))
    image, canvas, table = noise(17, 26), noise(30, 40), noise(16, 20)
    target = gpu.array(canvas)
    gpu.execute(program, gpu.array(image), out=target[ROI], args=[gpu.array(table)[:, 2:18]])
    np.copyto(canvas[ROI], table[:, 2:18].ravel()[image], where=image % 2 == 1)
    assert_array_equal(target.numpy(), canvas)


def test_a_kernel_sees_a_region_packed_however_it_is_called(gpu, kernels):
    host = noise(6, 20, dtype=np.float32)
    whole, saxpy = gpu.array(host), kernels["saxpy"]
    left, right = whole[:, :9], whole[:, 10:19]
    bound = saxpy.bind(54, 2.0, left, right, threads=54)
    with gpu.record() as graph:
        bound()
    for call in [lambda: saxpy(54, 2.0, left, right, threads=54), bound, graph.replay] * 3:
        call()
        host[:, 10:19] += 2 * host[:, :9]
        assert_array_equal(whole.numpy(), host)


def test_one_region_is_one_buffer_and_written_regions_may_not_overlap(gpu, kernels):
    host = noise(6, 20, dtype=np.int32)
    whole = gpu.array(host)
    kernels["add"](54, whole[:, 10:19], whole[:, :9], whole[:, :9], threads=54)
    host[:, :9] += host[:, 10:19]
    for other in whole[:, 8:17], whole:
        with pytest.raises(ArgumentError, match=r"\(int\* b\).*overlaps another argument"):
            kernels["add"](54, gpu.zeros(54, np.int32), whole[:, :9], other, threads=54)
    assert_array_equal(whole.numpy(), host)


def test_the_backing_of_a_region_is_used_in_place(gpu, build):
    kernel = build(
        "__global__ void mark(unsigned char* p, int pitch) { p[blockIdx.x * pitch + threadIdx.x] = 0; }"
    )["mark"]
    host = noise(30, 41)
    whole = gpu.array(host)
    flat = backing(whole[ROI])
    assert flat.shape == (16 * 41 + 26,)
    with yarpgpu.Meter() as meter:
        kernel(flat, whole[ROI].strides[0], grid=17, block=26)
    host[ROI] = 0
    assert_array_equal(whole.numpy(), host)
    assert meter.allocations == 0


def test_what_has_no_view_is_refused(cpu):
    image = cpu.zeros((8, 10, 3), np.uint8)
    for call, message in [
        *[
            (lambda index=index: image[index], r"side by side.*numpy\(\)")
            for index in (np.s_[..., 0], np.s_[..., :2], np.s_[:, ::2], np.s_[0, 0, ::2])
        ],
        *[
            (lambda index=index: image[index], r"positive step.*numpy\(\)")
            for index in (np.s_[::-1], [0, 1], np.ones(8, bool), True, 1.0, np.s_[::0])
        ],
        (lambda: image.reshape(7, -1), "240 elements"),
        (lambda: image.reshape(-1, -1), "not a shape"),
        (lambda: image.view(np.uint16), "does not divide"),
        (lambda: image.ravel()[1:5].view(np.uint32), "multiple of 4"),
        (
            lambda: image.__setitem__(np.s_[:2, :3], np.zeros((2, 4, 3), np.uint8)),
            r"\(2, 4, 3\).*\(2, 3, 3\)",
        ),
        (lambda: image.__setitem__(0, 256), "256 does not fit"),
        (lambda: cpu.struct([("p", np.uintp)], p=image[:, :5]), r"gaps.*copy\(\)"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            call()
    for index in (0, 10), (0, 0, 0, 0), (..., ...), -9:
        with pytest.raises(IndexError):
            image[index]


def test_a_revoked_region_is_refused(cpu):
    lent = cpu.array(noise(30, 40))[ROI].revocable()
    inner = lent[1:, 1:]
    assert inner.strides == (40, 1)
    lent.revoke()
    for call in inner.numpy, inner.clear, inner.copy:
        with pytest.raises(ArgumentError, match="revoked"):
            call()


def test_regions_are_exchanged_with_no_copy(cpu):
    host = noise(30, 40, 3)
    expected, shared = host.copy(), cpu.asarray(host[ROI])
    assert shared.strides == host.strides
    cpu.execute(cpu.load("bw"), shared, out=shared)
    expected[ROI] = gray(expected[ROI])
    assert_array_equal(host, expected)
    exported = np.from_dlpack(cpu.array(host)[::2, 5:9])
    assert exported.strides == host[::2].strides
    assert_array_equal(exported, host[::2, 5:9])
    assert np.from_dlpack(shared).ctypes.data == host[ROI].ctypes.data


def test_layouts_that_a_device_cannot_take_are_refused(cpu):
    host = noise(8, 10, 4)
    for wrong, reason in [
        (host[::-1], "backwards"),
        (host[..., :3], "side by side"),
        (host[..., 0], "side by side"),
        (noise(6, 7, 8).transpose(1, 0, 2), "transposed"),
        (as_strided(host, (4, 10), (5, 1)), "overlap"),
    ]:
        with pytest.raises(ArgumentError, match=f"not contiguous.*{reason}.*ascontiguousarray"):
            cpu.asarray(wrong)
