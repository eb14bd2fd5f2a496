"""CUDA's maths functions are long runs of table instructions. They keep CUDA's own error bounds here."""

import numpy as np
import pytest

from yarpgpu.program import compilers

# The reference, the range of magnitudes, and the programming guide's bounds in ulps for float and double.
FUNCTIONS = {
    "exp": (np.exp, 80, 2, 1),
    "exp2": (np.exp2, 120, 2, 1),
    "expm1": (np.expm1, 80, 1, 1),
    "log": (np.log, 1e30, 1, 1),
    "log2": (np.log2, 1e30, 1, 1),
    "log1p": (np.log1p, 1e30, 1, 1),
    "sin": (np.sin, 1e30, 2, 2),
    "cos": (np.cos, 1e30, 2, 2),
    "tan": (np.tan, 1e30, 4, 2),
    "asin": (np.arcsin, 1, 2, 2),
    "atan": (np.arctan, 1e30, 2, 2),
    "tanh": (np.tanh, 20, 2, 1),
    "cbrt": (np.cbrt, 1e30, 1, 1),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1e30, 2, 1),
}


@pytest.mark.parametrize(("type_", "dtype"), [("float", np.float32), ("double", np.float64)])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.ci_runs("float32|^(cos|expm1)-")
def test_error_bound(cpu, name, type_, dtype):
    if not next(compilers.available(), None):
        pytest.skip("no CUDA compiler is installed")
    reference, limit, *bounds = FUNCTIONS[name]
    program = cpu.compile(
        f"__global__ void apply(const {type_}* x, {type_}* y) {{"
        f"  int i = blockIdx.x * blockDim.x + threadIdx.x; y[i] = {name}(x[i]); }}"
    )
    rng, count = np.random.default_rng(1), 8192
    x = (np.exp(rng.uniform(-12, np.log(limit), count)) * rng.choice([-1, 1], count)).astype(dtype)
    y = np.empty_like(x)
    program["apply"](x, y, grid=count // 64, block=64)
    with np.errstate(invalid="ignore"):
        expected = reference(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_equal(np.isnan(y), np.isnan(expected))
    ulps = abs(y - expected) / np.spacing(abs(expected))
    assert np.nanmax(ulps) <= bounds[dtype == np.float64]
