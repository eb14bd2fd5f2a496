"""Sweeps, narrow lanes and grouped gathers give NumPy's answers at awkward sizes, and find each fault."""

import numpy as np
import pytest

import yarpgpu

SIZES = [(1, 1), (31, 2), (64, 3), (333, 9), (1025, 2), (8300, 2)]
BLOCKS = [(256, 1), (32, 8), pytest.param((16, 16), marks=pytest.mark.thorough)]


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def launch(kernel, source, out, w, h, *more, block=(256, 1)):
    kernel(source, out, w, h, *more, grid=(-(-w // block[0]), -(-h // block[1])), block=block)
    return out


def fault_of(*arguments, **options):
    with pytest.raises(yarpgpu.KernelFault) as caught:
        launch(*arguments, **options)
    return caught.value


@pytest.mark.parametrize("block", BLOCKS)
def test_pixels_and_stencils(checked, block):
    _, kernels = checked
    for w, h in SIZES:
        rgb, gray = noise(h, w, 3), noise(h, w)
        assert np.array_equal(launch(kernels["mirror"], rgb, rgb * 0, w, h, block=block), rgb[:, ::-1, ::-1])
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(gray, 1, "edge"), (3, 3))
        blurred = (windows * np.outer([1, 2, 1], [1, 2, 1])).sum((2, 3)) + 8 >> 4
        assert np.array_equal(launch(kernels["blur"], gray, gray * 0, w, h, block=block), blurred)


@pytest.mark.parametrize("skip", [0, 1, 2, 4])
def test_halved_indices_that_start_anywhere(checked, skip):
    for w, h in SIZES:
        data, i, y = noise(w * (h + 2) + 8), np.arange(w) + skip, np.arange(h)[:, None]
        expected = data[i & ~1] + 3 * data[i | 1] + 5 * data[y * w + (i >> 1)] + 7 * data[2 * w - (i >> 2)]
        assert np.array_equal(launch(checked[1]["halves"], data, noise(h, w), w, h, skip), expected)


@pytest.mark.parametrize("count", [2, 3, 4, 6, pytest.param(12, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("block", [(64, 1), (16, 1)])
def test_channels_are_taken_apart_and_put_together(checked, count, block):
    for w in 15, 200:
        data = noise(w, count)
        out = launch(checked[1][f"channels{count}"], data, data * 0, w, 1, block=block)
        assert np.array_equal(out, data + 3 * np.roll(data[::-1], -1, 1))


def test_a_row_from_a_table(checked):
    kernel, data, rows = checked[1]["by_row"], noise(3, 700), np.int32([2, -9999, 0])
    assert np.array_equal(launch(kernel, data, data * 0, 700, 3, rows), [data[2], data[1] * 0, data[0]])
    assert fault_of(kernel, data, data * 0, 700, 3, rows[:2].copy()).argument == "rows"
    assert fault_of(kernel, data, data * 0, 700, 3, np.int32([0, 3, 0])).argument == "in"


def test_two_phases_through_shared_memory(checked):
    for w, h in SIZES:
        data, out = noise(h, w), noise(h, w)
        checked[1]["two_phases"](data, out, w, h, grid=(-(-w // 250), h), block=256)
        padded = np.pad(data.astype(int), ((0, 1), (3, 3)), "edge")
        sums = padded[:-1] + padded[1:]
        assert np.array_equal(out, (sums[:, :-6] + 2 * sums[:, 3:-3] + sums[:, 6:] + padded[:-1, :-6]) // 9)


def test_arithmetic_on_every_pair_of_bytes(checked):
    data = np.indices((256, 256), np.uint8).reshape(2, -1)
    (a, b), s = data.astype(int), data[1].view(np.int8).astype(int)
    d = a - b
    expected = [np.maximum(a, s), np.minimum(d, s), d >> 3, d % 2**32 >> 3, a * b, d * s, d * d, abs(d)]
    expected += [np.where(a < s, b, ~a), s % 2**32 > a, a << 8 | b, a * 200 + b >> 15, s ^ a & d]
    expected.append(np.minimum(d % 2**32, 300))
    out = np.zeros((14, 65536), np.int32)
    assert np.array_equal(launch(checked[1]["arithmetic"], data, out, 65536, 1), expected)


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("w", [512, 513, 529, 543, 700])
def test_the_one_thread_that_overruns_is_named(checked, block, w):
    kernel, data = checked[1]["shifted"], noise(9, w)
    for shift, x, y, offset in (-1, 0, 0, -1), (1, w - 1, 8, 9 * w):
        for argument, shifts in ("in", (shift, 0)), ("out", (0, shift)):
            fault = fault_of(kernel, data, data * 0, w, 9, *shifts, block=block)
            assert (fault.argument, fault.offset) == (argument, offset)
            assert fault.thread == (x % block[0], y % block[1], 0)
            assert fault.block == (x // block[0], y // block[1], 0)


def test_a_short_row_leaves_its_neighbours_alone(checked):
    for w in range(60, 100):
        data, out = noise(200), np.zeros(200, np.uint8)
        launch(checked[1]["shifted"], data, out, w, 1, 0, 7)
        assert np.array_equal(out, np.pad(data[:w], (7, 193 - w)))


@pytest.mark.parametrize("lane", [0, 270, 287, 599])
def test_gathered_neighbours_up_to_both_ends_and_no_further(checked, lane):
    kernel, data, out = checked[1]["pairs"], noise(50, 3), noise(600, 3)
    at = np.arange(600, dtype=np.int32) * 7 % 49 + np.arange(600, dtype=np.int32) % 7 - 10
    launch(kernel, data, out, 600, 1, at, 30)
    assert np.array_equal(out, data[at + 10].astype(int) + data[at + 11] >> 1)
    for wrong in -11, 39, 2**31 - 1, -(2**31), 2**32 // 3:
        at[lane] = wrong
        fault = fault_of(kernel, data, out, 600, 1, at, 30)
        assert (fault.block[0], fault.thread[0]) == divmod(lane, 256)
        assert fault.offset - 30 - 3 * wrong in range(6)


def test_a_table_needs_only_the_entries_that_are_used(checked):
    kernel, table = checked[1]["look_up"], np.arange(256, dtype=np.float32) ** 2
    data, out = noise(500), np.zeros(500, np.float32)
    assert np.array_equal(launch(kernel, data, out, 500, 1, table), table[data] - table[data ^ 128])
    data %= 50
    assert np.array_equal(
        launch(kernel, data, out, 500, 1, table[:178].copy()), table[data] - table[data + 128]
    )
    data[300] = 50
    assert fault_of(kernel, data, out, 500, 1, table[:178].copy()).thread == (44, 0, 0)


@pytest.mark.parametrize("lane", [0, 45, 63, 1000])
def test_a_histogram_in_shared_memory(checked, lane):
    kernel, data, out = checked[1]["histogram"], noise(1001) % 200, np.zeros(200, np.uint32)
    kernel(data, out, 1001, 1, grid=1, block=256)
    assert np.array_equal(out, np.bincount(data, np.arange(1001) & 3, 200))
    data[lane] = 200
    with pytest.raises(yarpgpu.KernelFault) as caught:
        kernel(data, out, 1001, 1, grid=1, block=256)
    assert caught.value.thread == (lane % 256, 0, 0)


def test_only_lanes_that_are_switched_off_may_pass_the_end_of_shared_memory(checked):
    kernel, out = checked[1]["past_shared"], np.zeros(128, np.uint8)
    kernel(out, 95, grid=1, block=128)
    assert np.array_equal(out, np.pad(np.arange(5, 100), (0, 33)))
    with pytest.raises(yarpgpu.KernelFault) as caught:
        kernel(out, 96, grid=1, block=128)
    assert caught.value.thread == (95, 0, 0)


def test_a_sum_that_adds_the_blocks_start_last(checked):
    data = noise(40000)
    out = launch(checked[1]["late_block"], data, np.zeros(40000, np.int32), 40000, 1, block=(32, 1))
    assert np.array_equal(out, np.arange(40000) + (data & 63))
