"""The math library against mpmath and NumPy, within the bounds of the CUDA programming guide.

As there, an error is counted in ulps from the correctly rounded result. MATH_SAMPLES=20000 looks closer.
"""

import math
import os

import numpy as np
import pytest

pytestmark = pytest.mark.needs("clang")

mp = pytest.importorskip("mpmath").mp

SAMPLES = int(os.environ.get("MATH_SAMPLES", "150"))
INF, NAN = np.inf, np.nan
TYPES = {"float": np.float32, "double": np.float64}


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x) if x < 1e8 else 1 / (x * mp.sqrt(mp.pi))


def erfcinv(q):
    if q > 1e-9:
        return mp.erfinv(1 - q)
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / q), mp.sqrt(-mp.log(q)))


# The function in long double, the bounds for float and for double, and the usual range.
BY_NUMPY = {
    "exp": (np.exp, 2, 1, 750), "exp2": (np.exp2, 2, 1, 1100), "exp10": (lambda x: 10**x, 2, 1, 330),
    "expm1": (np.expm1, 1, 1, 40), "log": (np.log, 1, 1, 3), "log2": (np.log2, 1, 1, 3),
    "log10": (np.log10, 2, 1, 3), "log1p": (np.log1p, 1, 1, 2), "sin": (np.sin, 2, 2, 40000),
    "cos": (np.cos, 2, 2, 40000), "tan": (np.tan, 4, 2, 40000), "asin": (np.arcsin, 2, 2, 1),
    "acos": (np.arccos, 2, 2, 1), "atan": (np.arctan, 2, 2, 3), "sinh": (np.sinh, 3, 2, 720),
    "cosh": (np.cosh, 2, 1, 720), "tanh": (np.tanh, 2, 1, 20), "asinh": (np.arcsinh, 3, 3, 4),
    "acosh": (np.arccosh, 4, 3, 4), "atanh": (np.arctanh, 3, 2, 1), "cbrt": (np.cbrt, 1, 1, 30),
    "rcbrt": (lambda x: 1 / np.cbrt(x), 1, 1, 30), "rsqrt": (lambda x: 1 / np.sqrt(x), 2, 1, 4),
    "sqrt": (lambda x: np.sqrt(x.astype(float)), 0, 0, 4),
    "rint": (np.rint, 0, 0, 9), "floor": (np.floor, 0, 0, 9),
    "round": (lambda x: np.trunc(x) + np.copysign(abs(np.modf(x)[0]) >= 0.5, x), 0, 0, 9),
    "logb": (lambda x: np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log(abs(x))), 0, 0, 9),
    "atan2(x, y)": (np.arctan2, 3, 2, 3), "pow(x, y)": (np.power, 4, 2, 200),
    "hypot(x, y)": (np.hypot, 3, 2, 3),
    "rhypot(x, y)": (lambda x, y: 1 / np.hypot(x, y), 2, 1, 3), "fmod(x, y)": (np.fmod, 0, 0, 100),
    "norm3d(x, y, x)": (lambda x, y: np.hypot(np.hypot(x, y), x), 3, 2, 3),
    "rnorm3d(x, y, x)": (lambda x, y: 1 / np.hypot(np.hypot(x, y), x), 2, 1, 3),
    "norm4d(x, y, x, y)": (lambda x, y: np.hypot(*[np.hypot(x, y)] * 2), 3, 2, 3),
    "rnorm4d(x, y, x, y)": (lambda x, y: 1 / np.hypot(*[np.hypot(x, y)] * 2), 2, 1, 3),
    "fdim(x, y)": (lambda x, y: np.where(x <= y, 0, x.astype(float) - y.astype(float)), 0, 0, 3),
    "ldexp(x, (int)fminf(fmaxf(y, -3e3f), 3e3f))": (
        lambda x, y: np.ldexp(x, np.fmin(np.fmax(y.astype("f4"), -3e3), 3e3).astype(int)), 0, 0, 1100),
}  # fmt: skip
# These also give the interval in which mpmath is asked, and the values at and beyond its ends.
BY_MPMATH = {
    "sinpi": (mp.sinpi, 1, 2, (-1e15, 1e15), {-0.0: -0.0, 1: 0.0, -3: -0.0, 1e30: 0.0, INF: NAN}),
    "cospi": (mp.cospi, 1, 2, (-1e15, 1e15), {0.5: 0.0, 1.5: 0.0, 1: -1, 1e30: 1, INF: NAN}),
    "erf": (mp.erf, 2, 2, (-7, 7), {-0.0: -0.0, INF: 1, -INF: -1, 1e30: 1}),
    "erfc": (mp.erfc, 4, 5, (-7, 28), {0: 1, INF: 0, -INF: 2, 1e30: 0}),
    "erfcx": (erfcx, 4, 4, (-27, 1e300), {0: 1, INF: 0, -INF: INF, -30: INF}),
    "normcdf": (mp.ncdf, 5, 5, (-39, 9), {0: 0.5, INF: 1, -INF: 0}),
    "erfinv": (mp.erfinv, 2, 5, (-1, 1), {-0.0: -0.0, 1: INF, -1: -INF, 2: NAN}),
    "erfcinv": (erfcinv, 4, 6, (0, 2), {0: INF, 1: 0, 2: -INF, 3: NAN, -1: NAN}),
    "normcdfinv": (lambda p: -mp.sqrt(2) * erfcinv(2 * p), 5, 8, (0, 1), {0: -INF, 0.5: 0, 1: INF, 2: NAN}),
    "lgamma": (lambda x: mp.loggamma(x).real, 6, 4, (-2.26, 1e305),
        {0: INF, -3: INF, 1: 0, 2: 0, -INF: INF, INF: INF}),
    "tgamma": (mp.gamma, 5, 10, (-185, 172),
        {-0.0: -INF, -3: NAN, 1: 1, 6: 120, INF: INF, -INF: NAN, 500: INF}),
}  # fmt: skip


@pytest.fixture(scope="module", params=TYPES)
def library(request, device):
    """Calls any of the functions above, for one type."""
    calls = [*BY_NUMPY, *BY_MPMATH, "remainder(x, y)", "nextafter(x, y)"]
    program = device.compile(
        "".join(
            f"__global__ void f{number}(const T* xs, const T* ys, T* out) {{"
            " int i = blockIdx.x * 32 + threadIdx.x;"
            f" T x = xs[i], y = ys[i]; out[i] = {call if '(' in call else call + '(x)'}; }}\n"
            for number, call in enumerate(calls)
        ),
        defines={"T": request.param},
    )

    def call(name, x, y=None):
        padded = [np.resize(each, -len(x) // 32 * -32) for each in (x, x if y is None else y)]
        out = np.empty_like(padded[0])
        program[f"f{calls.index(name)}"](*padded, out, grid=len(out) // 32, block=32)
        return out[: len(x)]

    call.dtype = TYPES[request.param]
    with np.errstate(all="ignore"):
        yield call


def arguments(dtype, reach, count, seed=0):
    """Any bits, usual values, small ones, and those near 1."""
    rng = np.random.default_rng(seed)
    spread = rng.choice([-1, 1], count) * np.exp(rng.uniform(-40, 0, count))
    usual = [rng.uniform(-side, side, count) for side in (reach, reach / 8, min(reach, 2))]
    anything = np.frombuffer(rng.bytes(count * dtype().itemsize), dtype)
    return np.concatenate([anything, *usual, spread, 1 + spread], dtype=dtype)


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5 - info.eps / 4,
        0.5,
        1,
        2,
        2.5,
        3,
        27,
        np.pi,
        info.max,
        INF,
    ]
    return np.array([*sizes, *(-size * 1.0 for size in sizes), NAN], dtype)


def check(got, exact, bound, *given):
    expected = exact.astype(got.dtype)
    whole = np.dtype(f"i{got.itemsize}")
    ulps = abs(abs(got).view(whole) - abs(expected).view(whole))
    is_special = np.isinf(exact) | (exact == 0)
    is_right = (np.signbit(got) == np.signbit(expected)) & (ulps <= np.where(is_special, 0, bound))
    wrong = np.flatnonzero(
        ~np.where(np.isnan(expected) | np.isnan(got), np.isnan(got) & np.isnan(expected), is_right)
    )
    assert not [([x[i] for x in given], got[i], expected[i], ulps[i]) for i in wrong[:5]], (
        f"{len(wrong)} are wrong"
    )


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is too short here")
@pytest.mark.parametrize("name", BY_NUMPY)
@pytest.mark.ci_runs(r"float-(exp|log|sin|atan2.*)$|double-(tan|pow.*)$")
def test_against_numpy(library, name):
    reference, *bounds, reach = BY_NUMPY[name]
    dtype, special = library.dtype, edges(library.dtype)
    x, y = (arguments(dtype, reach, 50 * SAMPLES, seed) for seed in (0, 1))
    y = np.random.default_rng(2).permutation(np.concatenate([y[::2], np.round(y[1::2])]))
    if name.startswith("pow"):  # Results near the ends of the range are the hardest.
        y[::3] = np.log(np.finfo(dtype).max) / np.log(abs(x[::3])) * 0.99
    x, y = np.append(x, special.repeat(len(special))), np.append(y, np.tile(special, len(special)))
    given = [np.where(np.isnan(each), NAN, each) for each in ((x, y) if "(" in name else (x,))]
    exact = reference(*(each.astype(np.longdouble) for each in given))
    check(library(name, *given), exact, bounds[dtype == np.float64], *given)


@pytest.mark.parametrize("name", BY_MPMATH)
@pytest.mark.ci_runs("float-erf$")
def test_against_mpmath(library, name):
    reference, *bounds, (low, high), special = BY_MPMATH[name]
    x = arguments(library.dtype, min(max(-low, high), 200), SAMPLES)
    x = x[(x > low) & (x < high) & (x != np.round(x)) | (x > 2) & (x < high) & ("pi" not in name)]
    with mp.workdps(40):
        exact = np.array([mp.nstr(reference(mp.mpf(float(each))), 25) for each in x], np.longdouble)
    check(library(name, x), exact, bounds[library.dtype == np.float64], x)
    x = np.array([*special, NAN], library.dtype)
    check(library(name, x), np.array([*special.values(), NAN]), 0, x)


@pytest.mark.thorough
def test_exact_results(library):
    x, y = (arguments(library.dtype, 100, SAMPLES, seed) for seed in (0, 1))
    check(library("nextafter(x, y)", x, y), np.nextafter(x, y), 0, x, y)
    x, y = (
        np.append(each[np.isfinite(x + y) & (y != 0)], library.dtype(more))
        for each, more in ((x, [5, 7]), (y, [2, 2]))
    )
    check(library("remainder(x, y)", x, y), np.array(list(map(math.remainder, x, y))), 0, x, y)
    whole = np.arange(1, 200, dtype=library.dtype)
    assert (library("pow(x, y)", whole, np.full_like(whole, 3)) == whole * whole * whole).all()
    assert (library("cbrt", whole * whole * whole) == whole).all()
    assert (library("log2", np.exp2(whole[:100])) == whole[:100]).all()
    assert (library("log10", 10 ** whole[:10]) == whole[:10]).all()
