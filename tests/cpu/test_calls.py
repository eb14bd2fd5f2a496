"""Calls of every kind, with each lane on a path of its own."""

import numpy as np
from cpu.arrays import blank, noise
from numpy.testing import assert_array_equal

THREADS = 40
LAUNCH = {"grid": 1, "block": THREADS}


def check(kernel, function, below=1000):
    """The kernel replaces each thread's value by `function(value, thread)`."""
    values = noise(THREADS, below=below)
    expected = [function(value, thread) for thread, value in enumerate(values.tolist())]
    kernel(values, **LAUNCH)
    assert values.tolist() == expected


def test_recursion(kernels):
    check(kernels["recursion"], lambda n, _: round(((1 + 5**0.5) / 2) ** n / 5**0.5), below=14)


def test_mutual_recursion(kernels):
    def even(n, flip):
        return (0.5 if flip else 2) * odd(n - 1, not flip) + n if n else 1

    def odd(n, flip):
        return even(n - 1, n % 3 == 0) - flip * n if n else -1

    out = blank(12, np.float64)
    kernels["mutual_recursion"](out, grid=1, block=12)
    assert out.tolist() == [even(n, False) for n in range(12)]


def test_each_level_of_a_recursion_has_its_own_arrays(kernels):
    rows = noise((THREADS, 13), np.int16)
    expected = np.sort(rows)
    kernels["recursion_with_arrays"](rows, **LAUNCH)
    assert_array_equal(rows, expected)


def test_function_pointers_from_an_initialiser(kernels):
    def apply(which, a, b):
        return (a + b, a - b, a * b)[which] if which < 3 else 1 + apply(b % 4, a, b - 1) if b else a

    check(kernels["function_pointers"], lambda value, thread: apply(thread % 4, value, thread))


def test_virtual_functions_of_objects_from_an_earlier_launch(kernels):
    out, t = blank(THREADS, np.float32), np.arange(THREADS)
    kernels["make_shapes"](**LAUNCH)
    kernels["use_shapes"](out, **LAUNCH)
    assert_array_equal(out, np.where(t % 3, t * t + 4, 3 * t * t))


def test_exit_in_a_callee(kernels):
    check(kernels["exit_in_a_callee"], lambda value, _: value if value % 2 else -1)


def test_goto_into_a_loop(kernels):
    def steps(n, _):
        count, odd = 0, n % 2
        while not (odd and n % 5 == 3):
            if odd:
                count, n = count + 100 * (n % 5 == 0), n + (-1 if n % 5 < 2 else 1)
            count, n = count + 1, n // 2
            if n <= 1:
                break
            odd = n % 2
        return count

    check(kernels["tangled"], steps)


def test_a_variadic_function(kernels):
    check(kernels["variadic"], lambda value, thread: 20 + (0, 2 * value, 6 * value + 21)[thread % 3])


def test_alloca(kernels):
    check(kernels["stack_allocation"], lambda value, _: sum(range(100, 101 + value % 9)))
