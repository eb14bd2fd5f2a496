"""Atomics, with enough blocks that the pool's threads collide, and threads that wait for one another."""

import numpy as np
import pytest
from cpu.arrays import blank, noise
from numpy.testing import assert_array_equal


def zeros(shape, dtype=np.int32):
    return np.zeros(shape, dtype)


def test_every_operation_on_global_memory(kernels):
    values = noise((50_000, 2), below=1 << 21) - (1 << 20)
    i32, u32, wide = zeros((2, 4)), zeros((2, 7), np.uint32), zeros((2, 4), np.uint64)
    f32, f64 = zeros(2, np.float32), zeros(2, np.float64)
    u32[:, [0, 2]] = 2**32 - 1
    kernels["on_global"](values, i32, u32, wide, f32, f64, grid=1000, block=100)
    for n, own in enumerate(values.T):
        unsigned, shifted, total = own.astype(np.uint32), own.astype(np.int64) << 24, own.sum(dtype=np.int32)
        assert i32[n].tolist() == [total, -total, own.min(), own.max()]
        logic = [0xF0F0, 0xF0F0, np.bitwise_xor.reduce(unsigned)]
        assert u32[n].tolist() == [unsigned.min(), unsigned.max(), *logic, 50_000 % 17, -50_000 % 17]
        expected = [shifted.sum(), shifted.min(), shifted[shifted < 0].max(), np.bitwise_xor.reduce(shifted)]
        assert wide[n].view(np.int64).tolist() == expected
        assert (f32[n], f64[n]) == ((own & 3).sum(), own.sum())


def test_on_shared_memory(kernels):
    values, out, halves = noise((9, 70)), blank((9, 8)), blank(9, np.float32)
    kernels["on_shared"](values, out, halves, grid=9, block=70)
    assert_array_equal(out, [[*np.bincount(row % 7, minlength=7), row.max()] for row in values])
    assert_array_equal(halves, values.sum(axis=1) / 2)


def test_each_old_value_goes_to_one_thread(kernels):
    count = 200 * 50
    tickets, slot, swapped, by_swap = blank(count), zeros(1, "u8"), blank(count, "u8"), zeros(1, "u4")
    kernels["old_values"](zeros(1), tickets, slot, swapped, by_swap, grid=200, block=50)
    assert_array_equal(np.sort(tickets), np.arange(count))
    assert_array_equal(np.sort(np.append(swapped, slot)), np.arange(count + 1) << 20)
    assert by_swap[0] == 3 * count


def test_sixteen_bit_atomics_leave_their_neighbours_alone(kernels):
    bits = zeros(6, np.uint16)
    kernels["narrow"](bits, grid=40, block=50)
    assert bits[:4].view(np.float16).tolist() == [1000, 1000, 1000, -2000]
    assert bits[4:].tolist() == [np.float32(200).view(np.uint32) >> 16, 2000]


@pytest.mark.parametrize("lock", ["swap_lock", "ticket_lock", "versioned_lock", "lock_found_in_memory"])
def test_lanes_of_one_warp_contend_for_a_lock(kernels, lock):
    state = zeros(4)
    kernels[lock](state, grid=3, block=40)
    assert state[1] == 120


def test_a_flag_passes_from_the_last_thread_to_the_first(kernels):
    out = blank((2, 96))
    kernels["relay"](out, grid=2, block=96)
    assert_array_equal(out, [1 + np.arange(96)[::-1].cumsum()[::-1]] * 2)


@pytest.mark.parametrize("name", ["wait_for_all", "wait_for_each"])
def test_threads_poll_many_flags(kernels, name):
    out = blank(96)
    kernels[name](out, grid=1, block=96)
    assert_array_equal(out, np.arange(96))


def test_the_last_block_sees_what_the_others_wrote(kernels):
    values, total = noise((300, 20)), zeros(1)
    kernels["last_block_sums"](values, blank(300), zeros(1, np.uint32), total, grid=300, block=20)
    assert total[0] == values.sum()


def test_blocks_wait_for_those_that_started_earlier(kernels):
    sums = blank(40)
    kernels["chained_blocks"](zeros(1), zeros(40), sums, grid=40, block=1)
    assert_array_equal(sums, np.arange(40).cumsum())
