"""`program["name"](...)`: conversions, refusals, and the NumPy arrays that travel in and back."""

import gc

import numpy as np
import pytest
from compute.pictures import noise
from numpy.testing import assert_array_equal

import yarpgpu
from yarpgpu import ArgumentError, ProgramError

BODY = np.dtype([("kind", "i1"), ("mass", "f8"), ("speed", "f4")], align=True)


def floats(*shape):
    return noise(*shape, dtype=np.float32)


def test_numpy_arrays_go_in_and_come_back(kernels):
    x, whole = floats(1000)[::-1], floats(2000)
    expected = whole.copy()
    expected[::2] += 2 * x
    kernels["saxpy"](1000, 2, x, whole[::2], threads=1000)
    assert_array_equal(whole, expected)


def test_calls_on_device_arrays_run_in_order(gpu, kernels):
    x, y = gpu.array(np.ones(5000, np.float32)), gpu.zeros(5000, np.float32)
    for step in range(1, 11):
        kernels["saxpy"](5000, step, x, y, threads=5000)
    kernels["saxpy"](10, 1.0, y[:10], y[4990:], grid=1, block=32)
    assert_array_equal(y.numpy(), [55] * 4990 + [110] * 10)


@pytest.fixture(params=["numpy", "device"])
def zeros(request, gpu):
    """Calls on device arrays alone take a quicker way, which must check alike."""
    return np.zeros if request.param == "numpy" else gpu.zeros


def test_vectors_and_structs_are_aligned_as_in_c(kernels, zeros):
    out = zeros(5, np.int32)
    kernels["aligned"](out, (1, 2, 3, 4), 5, (0, 6), np.array((0, 7, 0), BODY)[()], threads=1)
    assert_array_equal(out, [1, 4, 5, 6, 7])


def test_scalars_convert_to_the_parameters_types(kernels, zeros):
    out = zeros(7)
    kernels["scalars"](out, -128, 2**63, np.int64(-7), np.float32(0.5), True, (1, 2, 3, -4), threads=1)
    assert_array_equal(out, [-128, 2.0**63, -7, 0.5, 1, 1, -4])


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (1, 128, r"argument 2 \(signed char a\): 128 does not fit"),
        (2, -1, "-1 does not fit"),
        (2, 2**64, "does not fit"),
        (3, 1.0, r"\(short c\): got float 1\.0"),
        (3, np.float32(1), "whole number"),
        (3, np.arange(2), "whole number"),
        (4, "1.5", "real number"),
        (4, 1j, "real number"),
        (4, np.complex64(1), "real number"),
        (4, np.ones(1), "real number"),
        (4, 10**400, "does not fit"),
        (5, 2, "0 to 1"),
        (6, (1, 2, 3), "4 numbers"),
        (6, (1, 2, 3, 0.5), "whole numbers"),
        (0, 4096, "pass a NumPy array"),
        (0, [0.0] * 7, "pass a NumPy array"),
        (0, np.zeros(7, np.float32), r"\(double\* out\): got an array of float32.*float64"),
        (0, np.lib.stride_tricks.as_strided(np.zeros(1), (7,), (0,)), r"\(double\* out\).*share memory"),
    ],
)
def test_values_that_do_not_fit_are_refused(kernels, zeros, index, value, message):
    arguments = [zeros(7), 0, 0, 0, 0.0, False, (0, 0, 0, 0)]
    arguments[index] = value
    with pytest.raises(ArgumentError, match=message):
        kernels["scalars"](*arguments, threads=1)
    if "share memory" not in message:
        with pytest.raises(ArgumentError, match=message):
            kernels["scalars"].bind(*arguments, threads=1)


def test_counts_ranges_and_device_dtypes_are_checked(gpu, kernels):
    saxpy, x = kernels["saxpy"], gpu.array(floats(4))
    with pytest.raises(ArgumentError, match=r"saxpy\(int n, float a, const float\* x, float\* y\) got 3"):
        saxpy(4, x, x, threads=4)
    with pytest.raises(ArgumentError, match="1e"):
        saxpy(4, 1e39, x, x, threads=4)
    with pytest.raises(ArgumentError, match=r"\(const float\* x\): got an array of float64.*float32"):
        saxpy(4, 1, gpu.zeros(4), x, threads=4)
    with pytest.raises(ArgumentError, match=r"\(int n\): 2147483648 does not fit"):
        saxpy(2**31, 1, x, x, threads=4)


def test_arrays_of_another_or_a_closed_device_are_refused(gpu, device_config, kernels):
    x = gpu.array(floats(4))
    with yarpgpu.open(device_config) as other:
        y = other.array(floats(4))
        with pytest.raises(ArgumentError, match=r"\(float\* y\): the array belongs to another"):
            kernels["saxpy"](4, 1, x, y, threads=4)
    with pytest.raises(ArgumentError, match=r"\(float\* y\): the array belongs to a closed"):
        kernels["saxpy"](4, 1, x, y, threads=4)


def test_a_size_that_equals_the_last_one_is_still_checked(kernels):
    kernels["nothing"](threads=4, shared=0)
    for keywords in ({"threads": 4.0}, {"threads": 4, "shared": 0.0}):
        with pytest.raises(ArgumentError):
            kernels["nothing"](**keywords)


def test_a_list_of_sizes_may_change_between_calls(gpu, kernels):
    out, threads = gpu.zeros(6, np.uint32), [32]
    kernels["shape"](out, threads=threads)
    threads[0] = 64
    kernels["shape"](out, threads=threads)
    assert out.numpy()[0] == 64


def test_structs_go_by_size(kernels):
    bodies = np.zeros(5, BODY)
    bodies["speed"] = range(5)
    kernels["push"](5, np.array((2, 1.5, 4), BODY)[()], bodies, threads=5)
    assert_array_equal(bodies["speed"], np.arange(5) + 12)
    packed = np.zeros(5, [("kind", "i1"), ("mass", "f8"), ("speed", "f4")])
    with pytest.raises(ArgumentError, match=r"\(Body by\).*13 bytes.*24 bytes"):
        kernels["push"](5, packed[0], bodies, threads=5)
    with pytest.raises(ArgumentError, match=r"\(Body\* bodies\).*records of 24 bytes, not 13"):
        kernels["push"](5, bodies[0], packed, threads=5)


def test_vector_pointers_take_a_last_axis_or_flat_arrays(gpu, kernels):
    values = floats(6, 4)
    for given in (values, values.ravel(), gpu.array(values)):
        out = floats(6)
        kernels["total"](6, given, out, threads=6)
        assert_array_equal(out, values.sum(axis=1))
    for wrong in (floats(8, 3), floats(23), values.astype(np.float64)):
        with pytest.raises(ArgumentError, match="last axis of 4"):
            kernels["total"](5, wrong, out, threads=5)
    with pytest.raises(ArgumentError, match="multiple of 16"):
        kernels["total"](5, gpu.array(floats(21))[1:], out, threads=5)


def test_float16_is_not_bfloat16(build):
    source = "#include <cuda_bf16.h>\n__global__ void first(const __nv_bfloat16* x, float* y) { *y = *x; }"
    first, out = build(source)["first"], floats(1)
    first(np.uint16([0x3FC0]), out, threads=1)
    assert out == 1.5
    with pytest.raises(ArgumentError, match=r"float16.*bfloat16"):
        first(np.float16([1.5]), out, threads=1)


def test_an_array_passed_twice_is_one_buffer(kernels):
    values, answer = noise(4, 6, dtype=np.int32), np.zeros(1, np.int32)
    for a, b, expected in [
        (values, values.ravel(), 1),
        (values.T, values.T, 1),
        (values, +values, 0),
        (None, None, 2),
    ]:
        kernels["same"](a, b, answer, threads=1)
        assert answer == expected
    doubled = 2 * values
    kernels["add"](24, values, values, values, threads=24)
    assert_array_equal(values, doubled)


def test_views_that_overlap_are_refused_and_interleaved_ones_are_not(kernels):
    values, other = np.arange(20, dtype=np.int32), np.ones(10, np.int32)
    with pytest.raises(ArgumentError, match=r"argument 4.*overlaps.*argument 2"):
        kernels["add"](10, values[:10], other, values[5:15], threads=10)
    kernels["add"](10, other, values[::2], values[1::2], threads=10)
    assert_array_equal(values, range(20))


def test_a_read_only_array_may_go_to_a_pointer_that_is_not_const(kernels):
    ones, fives, out = np.ones(8, np.int32), np.broadcast_to(np.int32(5), 8), np.zeros(8, np.int32)
    kernels["add"](8, ones, fives, out, threads=8)
    assert_array_equal(out, [6] * 8)
    out.flags.writeable = False
    with pytest.raises(ArgumentError, match=r"int\* sum.*wrote to a read-only array"):
        kernels["add"](8, ones, +ones, out, threads=8)
    assert_array_equal(out, [6] * 8)


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"threads": 1000}, [1024, 1, 1, 256, 1, 1]),
        ({"threads": 1}, [1, 1, 1, 1, 1, 1]),
        ({"threads": [100, np.int64(9)]}, [128, 16, 1, 32, 8, 1]),
        ({"threads": (10, 5, 3), "block": (4, 2, 2)}, [12, 6, 4, 4, 2, 2]),
        ({"grid": (3, 2), "block": 5}, [15, 2, 1, 5, 1, 1]),
        ({"threads": 0}, [0] * 6),
    ],
)
def test_launch_shapes(kernels, keywords, expected):
    out = np.zeros(6, np.uint32)
    kernels["shape"](out, **keywords)
    assert_array_equal(out, expected)


def test_shapes_that_cannot_be_launched_are_refused(gpu, kernels):
    kernels["nothing"](threads=4)
    for keywords, message in [
        ({}, "either threads="),
        ({"grid": 4}, "grid= and block="),
        ({"threads": 4, "grid": 1, "block": 4}, "either threads="),
        ({"threads": 4.0}, "whole numbers"),
        ({"threads": -1}, "threads=-1"),
        ({"threads": (1, 1, 1, 1)}, "one to three"),
        ({"threads": 4, "block": 0}, "block=0"),
        ({"grid": 1, "block": (64, 32)}, "2048 threads"),
        ({"grid": 1, "block": (1, 1, 128)}, "too long"),
        ({"grid": (1, 65536), "block": 1}, "past the limit"),
        ({"threads": 4, "shared": -1}, "shared=-1"),
        ({"threads": 4, "shared": gpu.capabilities.max_shared_bytes + 1}, "shared="),
    ]:
        with pytest.raises(ArgumentError, match=message):
            kernels["nothing"](**keywords)
    gpu.synchronize()


def test_all_the_dynamic_shared_memory_can_be_used(gpu, kernels):
    for count in (100, gpu.capabilities.max_shared_bytes // 4):
        values = np.arange(count, dtype=np.int32)
        kernels["reverse"](count, values, grid=1, block=128, shared=4 * count)
        assert_array_equal(values, np.arange(count)[::-1])


def test_kernels_are_found_by_their_names_as_written(kernels):
    values = np.arange(3, dtype=np.int32)
    kernels["maths::negate"](values, threads=3)
    assert_array_equal(values, [0, -1, -2])
    assert kernels["negate"] is kernels["maths::negate"]
    assert "saxpy" in kernels and "daxpy" not in kernels and "saxpy" in list(kernels)
    with pytest.raises(ProgramError, match=r"no kernel 'daxpy'.*saxpy\(int n"):
        kernels["daxpy"]
    with pytest.raises(ProgramError, match=r"several kernels.*'_Z5twicePf' for void twice\(float\*"):
        kernels["twice"]


def test_a_kernel_outlives_its_program(gpu, build):
    store = build("__global__ void store(int* out) { *out = 7; }")["store"]
    gpu.load("bw")
    gc.collect()
    gpu.load("copy")  # Loading is when dropped programs are unloaded.
    out = np.zeros(1, np.int32)
    store(out, threads=1)
    assert out == 7


def test_a_scalar_of_unknown_type_must_be_a_numpy_scalar(gpu):
    store = gpu.compile("""
        .version 7.0
        .target sm_52
        .address_size 64
        .visible .entry store(.param .align 4 .b8 value[4], .param .u64 out) {
            .reg .b32 %r;
            .reg .b64 %a;
            ld.param.b32 %r, [value];
            ld.param.u64 %a, [out];
            st.global.b32 [%a], %r;
            ret;
        }""")["store"]
    out = np.zeros(1, np.float32)
    store(np.float32(1.5), out, threads=1)
    assert out == 1.5
    for wrong in (1, 1.5, np.float64(1.5), out):
        with pytest.raises(ArgumentError, match="4 bytes"):
            store(wrong, out, threads=1)
