"""A GPU, the twin on the CPU and the cpu driver itself say the same of an access that goes wrong."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from yarpgpu import KernelFault

FAULTS = Path(__file__).parents[1] / "cpu" / "kernels" / "faults.cu"
LAUNCH = {"grid": (3, 2), "block": (10, 3, 2), "shared": 44}
THREADS, CULPRIT, BLOCK, THREAD = 360, 347, (2, 1, 0), (7, 1, 1)
VIEW = np.dtype([("n", np.int32), ("data", np.uintp)], align=True)


def fault_of(device, kernel, *arguments, **launch):
    with pytest.raises(KernelFault) as caught:
        kernel(*arguments, **launch or LAUNCH)
        device.synchronize()
    return caught.value


@pytest.mark.parametrize(
    ("name", "verb", "owner", "length"),
    [
        ("global_load", "reads", "data", 30),
        ("global_store", "writes", "data", 30),
        ("global_atomic", "updates", "data", 30),
        ("variable", "writes", "table", 10),
        ("in_namespace", "writes", "entry2", 3),
        ("constant", "reads", "weights", 12),
        ("shared", "writes", "tile", 20),
        ("second_of_a_name", "updates", "tile", 5),
        ("dynamic", "reads", "room", 11),
        ("local", "writes", "local memory", 9),
        ("generic", "reads", "odd", 7),
    ],
)
@pytest.mark.ci_runs("^(cpu|twinned)")
def test_out_of_bounds_in_every_space(any_device, name, verb, owner, length):
    kernel, data, out = any_device.load(FAULTS)[name], np.zeros(30, np.int32), np.zeros(THREADS, np.int32)
    kernel(CULPRIT, length - 1, data, out, **LAUNCH)
    for index in (length, -1, 10_000):
        fault = fault_of(any_device, kernel, CULPRIT, index, data, out)
        assert (fault.kernel, fault.block, fault.thread) == (name, BLOCK, THREAD)
        assert (fault.argument, fault.offset) == (owner, 4 * index)
        assert fault.file == "faults.cu"
        assert FAULTS.read_text().splitlines()[fault.line - 1].endswith(f"// {name}")
        assert str(fault) == (
            f"faults.cu:{fault.line}: in {name}, thread {THREAD} of block {BLOCK} {verb} 4 bytes at "
            f"offset {4 * index} of {owner}, which is out of bounds: it has {4 * length} bytes."
        )


@pytest.mark.parametrize("name", ["global_load", "global_store", "variable", "constant"])
def test_an_index_that_is_far_off(any_device, name):
    kernel, data, out = any_device.load(FAULTS)[name], np.zeros(30, np.int32), np.zeros(THREADS, np.int32)
    for index in (2**29, -(2**31) + 99, 2**38 + 99, -(2**60) + 99):
        fault = fault_of(any_device, kernel, CULPRIT, index, data, out)
        assert (fault.block, fault.thread) == (BLOCK, THREAD)


def test_misaligned_in_every_space(any_device):
    kernel, data, out = (
        any_device.load(FAULTS)["misaligned"],
        np.zeros(64, np.int8),
        np.zeros(THREADS, np.int32),
    )
    for space, owner in enumerate(["data", "tile", "local memory", "weights", "data", "data"]):
        fault = fault_of(any_device, kernel, CULPRIT, space, data, out)
        assert (fault.block, fault.thread, fault.argument, fault.offset) == (BLOCK, THREAD, owner, 4)
        assert "misaligned: the address must be a multiple of 8" in str(fault)


def test_a_slice_that_starts_off_its_alignment(any_device, load):
    program, data, out = (
        load(any_device),
        any_device.array(np.arange(64, dtype=np.int8)),
        np.zeros(4, np.int32),
    )
    for _ in range(3):
        program["as_vectors"](data[16:32], out, grid=1, block=1)
    assert "misaligned" in str(fault_of(any_device, program["as_vectors"], data[4:20], out, grid=1, block=1))
    program["realigned"](data[1:], out, 3, grid=1, block=1)
    assert out[:1].tobytes() == bytes([4, 5, 6, 7])


def test_a_count_larger_than_its_array_harms_nothing(any_device, load):
    fill, whole = load(any_device)["fill"], any_device.zeros(4096, np.int32)
    others = [any_device.zeros(100, np.int32) for _ in range(4)]
    for array in (whole[100:200], others[1]):
        fault = fault_of(any_device, fill, array, 1 << 20, 1, threads=1 << 20, block=256)
        assert fault.argument == "out" and fault.offset == 4 * (256 * fault.block[0] + fault.thread[0]) >= 400
    assert not np.delete(whole.numpy(), np.s_[100:200]).any()
    assert not any(others[n].numpy().any() for n in (0, 2, 3))
    fill(whole, 4096, 2, threads=4096)
    assert (whole.numpy() == 2).all()


@pytest.mark.parametrize(("first", "offset"), [(0, -4), (2, 40), (-(2**31), -(2**33) - 4)])
def test_accesses_that_share_a_test_are_told_apart(any_device, load, first, offset):
    neighbours, data, out = load(any_device)["neighbours"], np.ones(10, np.float32), np.zeros(8, np.float32)
    neighbours(data, out, 1, grid=1, block=8)
    assert (out == 3).all()
    fault = fault_of(any_device, neighbours, data, out, first, grid=1, block=8 if first >= 0 else 1)
    assert (fault.argument, fault.offset) == ("in", offset)


def test_slices_of_one_array_have_their_own_bounds(any_device, load):
    shifted, whole = load(any_device)["shifted"], any_device.array(np.arange(64, dtype=np.int32))
    shifted(whole[:32], whole[32:], 0, grid=1, block=32)
    assert_array_equal(whole.numpy(), np.arange(64) % 32)
    fault = fault_of(any_device, shifted, whole[:32], whole[32:], 1, grid=1, block=32)
    assert (fault.argument, fault.offset, fault.thread) == ("in", 128, (31, 0, 0))


def test_a_pointer_that_walks_or_is_chosen(any_device, load):
    program, short, long = load(any_device), np.zeros(5, np.int32), np.zeros(9, np.int32)
    program["walk"](short, 5, grid=1, block=1)
    assert (short == 7).all()
    assert fault_of(any_device, program["walk"], short, 6, grid=1, block=1).offset == 20
    program["either"](short, long, 8, grid=1, block=1)
    fault = fault_of(any_device, program["either"], short, long, 5, grid=1, block=2)
    assert (fault.argument, fault.offset, fault.thread) == ("a", 20, (1, 0, 0))


def test_a_pointer_that_went_through_memory(any_device, load):
    kernel, arrays = load(any_device)["from_a_list"], [np.zeros(size, np.int32) for size in (3, 5, 7)]
    kernel(*arrays, np.int32([2]), 6, grid=1, block=1)
    assert arrays[2][6] == 9
    fault = fault_of(any_device, kernel, *arrays, np.int32([1]), 6, grid=1, block=1)
    assert (fault.argument, fault.offset) == ("b", 24)


def test_two_pointers_as_a_range(any_device, load):
    whole = any_device.zeros(100, np.int32)
    load(any_device)["between"](whole[10:], whole[90:], grid=1, block=32)
    assert_array_equal(whole.numpy(), np.pad(np.full(80, 3), 10))


def test_null_pointers(any_device, load):
    program, out = load(any_device), np.zeros(8, np.int32)
    program["optional"](None, out, grid=1, block=8)
    assert (out == -1).all()
    assert "null pointer" in str(fault_of(any_device, program["fill"], None, 8, 1, grid=1, block=8))
    if any_device.name == "opencl":
        return  # It refuses a kernel that reads a pointer from an array.
    through = any_device.load(FAULTS)["through"]
    assert "null pointer" in str(fault_of(any_device, through, np.zeros(1, np.uint64), grid=1, block=1))


def test_a_pointer_in_a_struct(any_device, load):
    kernel, data = load(any_device)["in_struct"], any_device.zeros(40, np.int32)
    for _ in range(3):
        kernel(any_device.struct(VIEW, n=40, data=data), grid=1, block=64)
        assert (data.numpy() == 5).all()
    fault = fault_of(any_device, kernel, any_device.struct(VIEW, n=41, data=data), grid=1, block=64)
    assert (fault.thread, fault.offset) == ((40, 0, 0), 160)


@pytest.mark.parametrize(
    ("name", "sizes", "launch", "owner"),
    [
        ("after_barrier", (100, 128), {"grid": 2, "block": 64}, "in"),
        ("locked", (1, 3), {"grid": 16, "block": 1}, "out"),
        ("search", (50, 1), {"grid": 1, "block": 1}, "in"),
    ],
)
def test_nothing_waits_for_a_thread_that_went_wrong(any_device, load, name, sizes, launch, owner):
    arrays = [any_device.zeros(size, np.int32) for size in sizes]
    assert fault_of(any_device, load(any_device)[name], *arrays, **launch).argument == owner
