"""Checked launches of OpenCL C, against NumPy."""

import numpy as np
import pytest

from yarpgpu import ArgumentError, ProgramError

BODY = np.dtype([("tag", "i1"), ("mass", "f8")], align=True)


def ramp(count, dtype=np.float32):
    return np.arange(count, dtype=dtype)


def good_values():
    return {
        "scale": 2,
        "three": (1, 2, 3),
        "four": (0, 0, 0, 0.5),
        "body": np.array((3, 0.25), BODY)[()],
        "mode": 1,
        "big": 5 << 40,
        "table": np.int16([0, 9]),
        "bodies": np.array([(0, 0), (0, 10)], BODY),
        "points": ramp(8).reshape(2, 4),
        "optional": None,
        "out": np.zeros(7),
    }


def test_signatures_come_from_the_compiler(kernels):
    assert kernels["add"].signature == "void add(const real* a, const real* b, real* sum)"
    assert kernels["sums"].signature == "void sums(const int* in, __local int* part, int* out)"
    assert {"mix", "reverse", "FragmentProgram"} < set(kernels) and len(list(kernels)) == 9


def test_a_kernel_that_keeps_its_arguments_follows_each_change(opencl, kernels):
    values = ramp(1024)
    a, b, total = opencl.array(values), opencl.array(2 * values), opencl.empty(64, np.float32)
    for first, start in [(a, 0), (a, 0), (b, 0), (b, 512), (b, 0), (b, 3), (b, 0), (a, 0)]:
        total.clear()
        kernels["add"](first[start : start + 64], a[:64], total, grid=1, block=64)
        assert np.array_equal(total.numpy(), first.numpy()[start : start + 64] + values[:64])


def test_values_of_every_kind(kernels):
    given = good_values()
    kernels["values"](*given.values(), threads=1)
    assert list(given["out"]) == [6.5, 13.25, -9, 5, 5, -1, 5]


def test_fmad_false_rounds_the_product(kernels):
    scale = np.float32(1 + 2**-12)
    given = good_values() | {"scale": scale, "three": (-1, 0, 0)}
    kernels["values"](*given.values(), threads=1)
    assert given["out"][6] == scale * scale - np.float32(1) != float(scale) ** 2 - 1


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("scale", "2", r"\(real scale\).*real number"),
        ("three", (1, 2, 3, 4), "pass 3 numbers"),
        ("four", (1, 2, 3), "pass 4 numbers"),
        ("body", np.zeros((), "i1,f8")[()], "16 bytes"),
        ("big", -1, "does not fit"),
        ("table", np.int32([0, 9]), r"__constant short\* table.*int16"),
        ("table", np.zeros(1 << 24, np.int16), "__global const"),
        ("bodies", np.zeros(2), "records of 16 bytes"),
        ("points", np.zeros((4, 3), np.float32), "last axis of 4"),
    ],
    ids=range(9),
)
def test_a_value_that_does_not_suit_is_refused(kernels, name, value, message):
    given = good_values() | {name: value}
    with pytest.raises(ArgumentError, match=message):
        kernels["values"](*given.values(), threads=1)
    assert not given["out"].any()


def test_what_opencl_cannot_pass_is_refused(opencl, kernels):
    with pytest.raises(ProgramError, match=r"textured takes .*image2d_t image"):
        kernels["textured"]
    holder = opencl.compile("typedef struct { ulong data; } S; kernel void k(S s) {}")["k"]
    with pytest.raises(ArgumentError, match="pointers in structs"):
        holder(opencl.struct([("data", np.uintp)], data=opencl.zeros(1)), threads=1)


def test_a_kernel_without_a_bounds_check_gets_exactly_its_threads(opencl, kernels):
    ones, sums = opencl.array(np.ones(1024, np.float32)), opencl.zeros(1024, np.float32)
    kernels["add"](ones, ones, sums, threads=1000)
    np.testing.assert_array_equal(sums.numpy(), 2 * (ramp(1024) < 1000))


@pytest.mark.parametrize("start", [0, 1, 5, 1024, 1027])
def test_slices_at_any_offset(opencl, kernels, start):
    source, sums = opencl.array(ramp(2100)), opencl.zeros(2100, np.float32)
    kernels["add"](source[start:], source[3:], sums[start : start + 1000], threads=1000)
    expected = np.zeros(2100)
    expected[start : start + 1000] = 2 * ramp(1000) + start + 3
    np.testing.assert_array_equal(sums.numpy(), expected)


def test_slices_that_overlap_are_the_same_memory(opencl, kernels):
    numbers = opencl.zeros(6, np.int32)
    kernels["mix"](2, numbers[1:], numbers[3:], threads=1)
    assert list(numbers.numpy()) == [0, 0, 0, 7, 8, 0]


def test_slices_for_a_kernel_with_local_variables(opencl, kernels):
    source, out = opencl.array(ramp(4099, np.int32)), opencl.zeros(4099, np.int32)
    kernels["reverse"](source[3:], out[1:-2], threads=4096)
    expected = ramp(4099)[3:].reshape(-1, 8)[:, ::-1].ravel()
    np.testing.assert_array_equal(out.numpy(), [0, *expected, 0, 0])
    kernels["reverse"](out[1:-2], out[1:-2], threads=4096)
    np.testing.assert_array_equal(out.numpy()[1:-2], ramp(4099)[3:])
    with pytest.raises(ArgumentError, match=r"in and out overlap.*multiple of \d+ bytes"):
        kernels["reverse"](source[3:], source[1:], threads=8)
    with pytest.raises(ArgumentError, match=r"requires \(8, 1, 1\)"):
        kernels["reverse"](source, out, threads=16, block=16)


def test_a_slice_that_the_kernel_casts_to_vectors(opencl):
    program = opencl.compile(
        "kernel void twice(global float* a) { ((global float4*)a)[get_global_id(0)] *= 2; }"
    )
    numbers = opencl.array(ramp(10))
    program["twice"](numbers[1:9], threads=2)
    np.testing.assert_array_equal(numbers.numpy(), [0, *2 * ramp(9)[1:], 9])


@pytest.mark.parametrize("start", [0, 4, 8, 12])
def test_wide_vectors_in_memory_of_any_alignment(opencl, kernels, start):
    host = ramp(64)
    device = opencl.array(host)
    for array in (host, device):
        kernels["twice"](array[start : start + 16], threads=1)
    expected = ramp(64) * (1 + ((ramp(64) - start) // 16 == 0))
    np.testing.assert_array_equal([host, device.numpy()], [expected] * 2)


def test_a_local_pointer_takes_a_size_or_shared(kernels):
    numbers, sums = ramp(256, np.int32), kernels["sums"]
    first, second, third = np.zeros((3, 4), np.int32)
    sums(numbers, 256, first, grid=4, block=64)
    sums(numbers, second, grid=4, block=64, shared=256)
    sums.bind(numbers, third, grid=4, block=64, shared=256)()
    np.testing.assert_array_equal([first, second, third], [numbers.reshape(4, 64).sum(axis=1)] * 3)


def test_the_largest_block_and_all_the_local_memory(opencl, kernels):
    total = np.zeros(1, np.int32)
    kernels["sums"](ramp(1024, np.int32), opencl.capabilities.max_shared_bytes, total, grid=1, block=1024)
    assert total == 1023 * 512


def test_local_sizes_are_checked(opencl, kernels):
    out, most = np.zeros(1, np.int32), opencl.capabilities.max_shared_bytes
    for name, arguments, shared, message in [
        ("sums", (out, out), 0, "size in bytes of part"),
        ("sums", (out, 4, out), 4, "either as an argument or as shared="),
        ("sums", (out, 6, out), 0, "multiple of 4"),
        ("sums", (out, out, out), 0, "size in bytes"),
        ("two_locals", (out,), 8, "a and b; give it each as an argument"),
        ("two_locals", (most, 4, out), 0, f"{most + 4} bytes of shared memory"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            kernels[name](*arguments, threads=1, shared=shared)
    kernels["two_locals"](4, 8, out, threads=1)
    assert out == 3


@pytest.mark.filterwarnings("error")  # The third axis is under a false #if.
def test_execute_follows_functions_and_macros_to_a_second_axis(opencl, kernels):
    image = np.random.default_rng(0).integers(0, 200, (7, 33, 4), np.uint8)
    result = opencl.execute(kernels, image, args=(3,))
    np.testing.assert_array_equal(result, image[..., ::-1] + 3)
    with pytest.raises(ArgumentError, match="uchar4"):
        opencl.execute(kernels, image[..., :3], args=(3,))
