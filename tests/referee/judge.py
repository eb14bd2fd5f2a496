"""Decides whether results agree with the GPU's."""

import numpy as np
from referee.operands import FLOATS

# The manual's bounds on .approx and .full results, as (relative, absolute) errors. An ulp is at most 2**-23.
_BOUNDS = {
    "rcp.f32": (2**-23, 0),
    "sqrt.f32": (2**-23, 0),
    "rsqrt.f32": (2**-22.9, 0),
    "div.f32": (2**-22, 0),
    "ex2.f32": (2**-22, 0),
    "lg2.f32": (2**-22, 2**-22),
    "sin.f32": (0, 2**-20.5),
    "cos.f32": (0, 2**-20.5),
    "tanh.f32": (2**-11, 0),
    "ex2.f16": (2**-9.9, 0),
    "ex2.bf16": (2**-7, 0),
    "tanh.f16": (0, 2**-10.987),
    "tanh.bf16": (0, 2**-8),
    # The manual gives none for doubles. The .ftz forms have 20 bits after the point.
    "rsqrt.f64": (2**-52, 0),
    "rsqrt.ftz.f64": (2**-20, 0),
    "rcp.ftz.f64": (2**-20, 0),
}


def as_numbers(type_, bits):
    if type_ == "bf16":
        type_, bits = "f32", bits << np.uint64(16)
    size = FLOATS[type_][0] // 8
    with np.errstate(invalid="ignore"):
        return bits.astype(f"u{size}").view(f"f{size}").astype(np.float64)


def allowance(spelling, x, exact):
    """How far an approximate instruction's result for the operand `x` may lie from `exact`."""
    opcode, *modifiers = spelling.removesuffix("x2").split(".")
    type_ = modifiers[-1]
    relative, absolute = _BOUNDS[".".join([opcode, *["ftz"] * spelling.endswith("ftz.f64"), type_])]
    if opcode in ("sin", "cos"):  # Past 100 pi nothing is promised, but a sine lies in [-1, 1].
        absolute = np.select([abs(x) <= 2 * np.pi, abs(x) <= 100 * np.pi], [absolute, 2**-14.7], 2)
    denormal_step = as_numbers(type_, np.ones(1, np.uint64))
    return np.maximum(np.maximum(relative * abs(exact), absolute), denormal_step)


def _both_within_bounds(case, x, ours, theirs):
    """Each may be wrong by the whole bound, in opposite directions. test_accuracy holds ours to one bound."""
    if case.lowering.opcode == "div":
        # An error within the bound can cross either end of the range.
        least = 2.0**-126 * ("ftz" in case.lowering.modifiers)
        ours, theirs = (np.copysign(np.clip(abs(y), least, 2.0**128), y) for y in (ours, theirs))
    with np.errstate(invalid="ignore", over="ignore"):
        near = np.isfinite(theirs) & (abs(ours - theirs) <= 2 * allowance(case.spelling, x, theirs))
    # Zeros of opposite signs differ, but for a sine or cosine whose sign is itself within the bound.
    return near & ((ours != 0) | (theirs != 0) | ((case.lowering.opcode in ("sin", "cos")) & (x != 0)))


def _elements_agree(case, type_, x, ours, theirs):
    same = ours == theirs
    if type_ not in FLOATS:
        return same
    x, ours, theirs = (as_numbers(type_, bits) for bits in (x, ours, theirs))
    same |= np.isnan(ours) & np.isnan(theirs)
    if {"approx", "full"} & set(case.lowering.modifiers):
        same |= _both_within_bounds(case, x, ours, theirs)
    return same


def disagreements(case, given, ours, theirs):
    """A line for each of a few of the `given` operands on which the rows of results differ."""
    type_ = case.lowering.results[0]
    agree = ours[1] == theirs[1]
    for shift in (0, 16) if type_.endswith("x2") else (0,):
        mask = np.uint64(0xFFFF if type_.endswith("x2") else 2**64 - 1)
        elements = (rows[0] >> np.uint64(shift) & mask for rows in (given, ours, theirs))
        agree &= _elements_agree(case, type_.removesuffix("x2"), *elements)

    def show(values):
        return " ".join(f"{value:#x}" for value in values)

    wrong = np.flatnonzero(~agree)
    count = len(case.lowering.operands)
    return [
        f"{case.text} ({len(wrong)} of {len(agree)} wrong) on {show(given[:count, at])}"
        f"{f' carry {given[-1, at]}' * case.lowering.reads_carry}: "
        f"ours {show(ours[:, at])}, the GPU's {show(theirs[:, at])}"
        for at in wrong[:: max(1, len(wrong) // 3)][:3]
    ]
