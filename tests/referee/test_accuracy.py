"""What a replay of the recorded answers cannot show, held to NumPy."""

import numpy as np
import pytest
from referee import kernels
from referee.cases import SOURCES, all_cases
from referee.judge import allowance, as_numbers
from referee.operands import operands

FUNCTIONS = {
    "rcp": lambda x: 1 / x,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
# The least normal number and the largest.
RANGES = {
    "f16": (2.0**-14, 65504),
    "bf16": (2.0**-126, 2.0**128 - 2.0**120),
    "f32": (2.0**-126, 2.0**128 - 2.0**104),
}


def _run(launch, text, *columns):
    (case,) = (case for case in all_cases() if case.text == text)
    table = np.zeros((len(SOURCES), len(columns[0])), np.uint64)
    table[: len(columns)] = columns
    return kernels.run(launch, [case], [table])[0][0]


approximations = pytest.mark.parametrize(
    "spelling",
    [
        *(f"{name}.approx.f32" for name in FUNCTIONS),
        *(f"{name}.approx.ftz.f32" for name in FUNCTIONS if name != "tanh"),
        *("ex2.approx.f16", "ex2.approx.ftz.bf16", "tanh.approx.f16", "tanh.approx.bf16"),
    ],
)


def _check_bounds(spelling, bits, results, slack=1):
    name, *_, type_ = spelling.split(".")
    x, got, (least, largest) = as_numbers(type_, bits), as_numbers(type_, results), RANGES[type_]
    with np.errstate(all="ignore"):
        if "ftz" in spelling:
            x = np.where(abs(x) < least, x * 0, x)
        exact = FUNCTIONS[name](x)
        right = abs(got - exact) <= slack * allowance(spelling, x, exact)
    right = np.where(abs(exact) > largest, got == np.copysign(np.inf, exact), right)
    right |= np.isnan(exact) & np.isnan(got)
    right |= (got == 0) & (abs(exact) < least) & ("ftz" in spelling)
    assert right.all(), f"at {x[~right][:4]}: {got[~right][:4]}, not {exact[~right][:4]}"


@approximations
def test_approximations_keep_the_manuals_bounds(launch, spelling):
    if spelling.endswith("f32"):
        dense = [
            np.linspace(-limit, limit, 200_001, dtype=np.float32).view(np.uint32) for limit in (2, 7, 320)
        ]
        bits, size = np.concatenate([np.arange(0, 2**32, 10_007), *dense]).astype(np.uint64), 32
    else:
        bits, size = np.arange(2**16, dtype=np.uint64), 16
    _check_bounds(spelling, bits, _run(launch, f"{spelling} d{size}, a{size}", bits))


@approximations
def test_the_recorded_gpu_keeps_the_same_bounds(recorded, spelling):
    case = next(case for case in all_cases() if case.spelling == spelling)
    bits, results = operands(case, recorded.about["depth"])[0], recorded.results[case.text][0]
    # At -0.74609375 the GPU is off by 1.00007 times the manual's 2**-8.
    _check_bounds(spelling, bits, results, slack=1.0001 if spelling == "tanh.approx.bf16" else 1)


@pytest.mark.parametrize("type_", ["s8", "u8"])
def test_bfloat16_to_and_from_bytes(launch, type_):
    """The recording has no 8-bit registers, which ptxas wants for these."""
    bits, limits = np.arange(2**16, dtype=np.uint64), np.iinfo({"s8": np.int8, "u8": np.uint8}[type_])
    ours = _run(launch, f"cvt.rzi.{type_}.bf16 d16, a16", bits)
    expected = np.nan_to_num(as_numbers("bf16", bits)).clip(limits.min, limits.max).astype(limits.dtype)
    np.testing.assert_array_equal(ours.astype(limits.dtype), expected)
    ours = _run(launch, f"cvt.rn.bf16.{type_} d16, a16", bits[:256])
    np.testing.assert_array_equal(as_numbers("bf16", ours), bits[:256].astype(limits.dtype))


@pytest.mark.parametrize(
    ("spelling", "function"),
    [
        ("min.f32", np.fmin),
        ("max.NaN.f32", np.maximum),
        ("max.abs.f32", lambda x, y: np.fmax(abs(x), abs(y))),
    ],
)
def test_three_operand_extremes(launch, spelling, function):
    """These need sm_100, which has not been recorded."""
    a, b, c = np.random.default_rng(1).choice(np.float32([-np.inf, -2, 0, 1e-40, 3, np.nan]), (3, 2000))
    ours = _run(launch, f"{spelling} d32, a32, b32, c32", *(x.view(np.uint32) for x in (a, b, c)))
    np.testing.assert_array_equal(as_numbers("f32", ours), function(function(a, b), c))
