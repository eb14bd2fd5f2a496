"""Block barriers, wherever they may stand."""

import numpy as np
from cpu.arrays import blank, noise
from numpy.testing import assert_array_equal

BLOCKS, THREADS = 4, 75
LAUNCH = {"grid": BLOCKS, "block": THREADS}


def run(kernel, *before, after=()):
    """The values that went in, and those that came out."""
    given = noise((BLOCKS, THREADS))
    values = given.copy()
    kernel(*before, values, *after, **LAUNCH)
    return given, values


def test_in_a_loop(kernels):
    given, values = run(kernels["scan"])
    assert_array_equal(values, given.cumsum(axis=1))


def test_in_a_called_function_with_a_trip_count_from_memory(kernels):
    rounds = np.array([3, 0, 1, 6], np.int32)
    given, values = run(kernels["rounds_from_memory"], rounds)
    assert_array_equal(
        values, [np.roll(row, -n) + sum(range(n)) for row, n in zip(given, rounds, strict=True)]
    )


def test_threads_that_returned_count_as_arrived(kernels):
    for count in (1, 20, 32, 70):
        given, values = run(kernels["after_early_returns"], after=(count,))
        given[:, :count] = np.roll(given[:, :count], -1, axis=1)
        assert_array_equal(values, given)


def test_threads_that_leave_a_loop_of_barriers(kernels):
    given, values = run(kernels["leaving_one_by_one"])
    for last in range(THREADS - 1, 0, -1):
        given[:, :last] += given[:, last, None] & 7
    assert_array_equal(values, given)


def test_in_both_arms_of_a_branch_that_blocks_take(kernels):
    which = np.array([1, 0, 0, 1], np.int32)
    given, values = run(kernels["arms_by_block"], which)
    assert_array_equal(values, np.where(which[:, None], given[:, ::-1], -np.roll(given, -1, axis=1)))


def test_in_both_arms_of_a_branch_that_threads_take(kernels):
    given, values = run(kernels["arms_by_thread"])
    for i in range(3):
        first_arm = (given + i) % 3 != 0
        tile = np.where(first_arm, given, 2 * given)
        given = np.where(first_arm, given + np.roll(tile, -1, axis=1), given ^ tile[:, :1])
    assert_array_equal(values, given)


def test_reducing_barriers(kernels):
    values, out = noise((BLOCKS, THREADS), below=5), blank((BLOCKS, THREADS, 4))
    values[1], values[2], values[3] = 0, values[2] + 1, np.arange(THREADS) == THREADS - 1
    kernels["reducing"](values, out, **LAUNCH)
    expected = np.stack([(values != 0).sum(1), values.all(1), values.any(1), values.max(1)], axis=1)
    assert_array_equal(out, np.broadcast_to(expected[:, None], out.shape))


def test_in_a_recursive_function(kernels):
    def rotate(values, depth):
        return np.roll(rotate(values + 1, depth - 1), -1, axis=1) * 3 - values if depth else values

    given, values = run(kernels["in_recursion"], after=(4,))
    assert_array_equal(values, rotate(given, 4))
