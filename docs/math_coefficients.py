"""Writes yarpgpu/include/clang/math/coefficients.h. Each polynomial interpolates at Chebyshev's nodes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mpmath import mp

mp.dps = 80
HEADER = Path(__file__).parents[1] / "yarpgpu/include/clang/math/coefficients.h"


def odd(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """P, where function(x) = x + x^3 P(x^2)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def scaled_erfc(t: Any) -> Any:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.erfc(x) * mp.exp(x * x) - 1


def stirling(z: Any) -> Any:
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


# The function, its interval, and the number of terms for float and for double.
POLYNOMIALS = {
    "exp": (lambda r: (mp.expm1(r) - r) / r**2, (-0.3467, 0.3468), 6, 11),
    "atanh": (lambda z: (odd(mp.atanh)(z) - mp.mpf(1) / 3) / z, (0, 0.0295), 3, 8),
    "sin": (odd(mp.sin), (0, 0.63), 4, 7),
    "cos": (lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, (0, 0.63), 3, 6),
    "atan": (odd(mp.atan), (0, 1), 9, 21),
    "asin": (odd(mp.asin), (0, 0.25), 6, 13),
    "sinh": (odd(mp.sinh), (0, 1), 4, 7),
    "erf": (lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, (0, 1), 7, 13),
    "erfcx": (scaled_erfc, (-1, 1 - 1e-9), 12, 26),
    "lgamma1": (lambda t: mp.loggamma(1 + t) / t, (-0.5, 0.501), 0, 30),
    "lgamma2": (lambda t: mp.loggamma(2 + t) / t, (-0.5, 0.501), 0, 20),
    "stirling": (stirling, (0, 0.01), 0, 7),
}

lines = [
    "// Written by docs/math_coefficients.py, which says what each polynomial stands for. Do not edit.",
    "",
]
for name, (function, interval, *counts) in POLYNOMIALS.items():
    for type_, count, digits, suffix in zip(("float", "double"), counts, (9, 17), ("f", ""), strict=True):
        if count:
            terms = [f"{float(c):.{digits - 1}e}{suffix}" for c in mp.chebyfit(function, interval, count)][
                ::-1
            ]
            rows = ",\n        ".join(", ".join(terms[at : at + 4]) for at in range(0, count, 4))
            lines += [
                f"__Y_METHOD {type_} {name}_series({type_} x) {{\n    return horner(x,\n        {rows});\n}}"
            ]
with mp.workprec(1400):
    words = [f"0x{int(2 / mp.pi * 2 ** (64 * n)) % 2**64:016x}" for n in range(21)]
rows = ",\n    ".join(", ".join(words[at : at + 5]) for at in range(0, len(words), 5))
lines += [f'static __device__ const u64 two_over_pi[] asm("__const_two_over_pi") = {{\n    {rows}}};']
HEADER.write_text("\n".join(lines) + "\n")
