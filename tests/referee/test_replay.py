"""The cpu driver gives the answers that a GPU gave."""

import re

import pytest
from referee import kernels
from referee.cases import all_cases, batches
from referee.judge import disagreements
from referee.operands import operands

# In the tables, but not assembled for the GPU that was asked. Each key is a regular expression for the whole
# text of a case, such as "add.rz.f32 d32, a32, b32". docs/ptx_support.py puts the values on its page.
_UNRECORDED = {
    r"(min|max)(\.ftz)?(\.NaN)?(\.abs)?\.f32 d32, a32, b32, \w+": "three-operand `min` and `max` (sm_100)",
    r"cvt\.r[nz](\.relu)?\.satfinite\.tf32\.f32 .*": "`cvt.(rn|rz).satfinite` to `tf32` (sm_100)",
    r"cvt\.sat\.[su]\d+\.[su]\d+ .*": "an integer `cvt.sat` that cannot saturate, which ptxas forbids",
    # ptxas wants 8-bit registers for these alone.
    r"cvt\.\w+\.(bf16\.[su]8|[su]8\.bf16) .*": "`cvt` between `bf16` and 8-bit integers",
    r"v.*\.b1024.*": "the video selector `.b1024`, which ptxas reads as a type",
}


def _batches(cases):
    return pytest.mark.parametrize("cases", list(batches(cases, 96)), ids=lambda cases: cases[0].spelling)


def _replay(launch, recorded, cases, *, uniform):
    cases = [case for case in cases if case.text in recorded.results]
    tables = [operands(case, recorded.about["depth"]) for case in cases]
    results = kernels.run(launch, cases, tables, uniform=uniform)
    return [
        line
        for case, table, ours in zip(cases, tables, results, strict=True)
        for line in disagreements(case, table, ours, recorded.results[case.text])
    ]


def test_every_spelling_was_put_to_the_gpu(recorded):
    missing = [case.text for case in all_cases() if case.text not in recorded.results]
    unexplained = [text for text in missing if not re.fullmatch("|".join(_UNRECORDED), text)]
    assert unexplained == [], "the tables changed: run referee.record on a GPU, or list them in `_UNRECORDED`"


def _split():
    """CI runs each opcode with each of its modifiers and types once."""
    seen, first, others = set(), [], []
    for case in all_cases():
        opcode, *words = case.spelling.split(".")
        pairs = {(opcode, word) for word in ("", *words)}
        (first if pairs - seen else others).append(case)
        seen |= pairs
    return first, others


_FIRST, _OTHERS = _split()


@_batches(_FIRST)
def test_operands_that_vary_by_lane(launch, recorded, cases):
    wrong = _replay(launch, recorded, cases, uniform=False)
    assert not wrong, "\n".join(wrong)


@pytest.mark.thorough
@_batches(_OTHERS)
def test_the_other_combinations_of_modifiers(launch, recorded, cases):
    test_operands_that_vary_by_lane(launch, recorded, cases)


def _sample():
    """Scalars take paths of their own in integer products and quotients; elsewhere a few cases will do."""
    for index, case in enumerate(all_cases()):
        if re.match(r"(mul|madc?)\.hi|(div|rem)\.[su]\d+ .*b\d+$", case.text) or index % 7 == 0:
            yield case


@_batches(_sample())
@pytest.mark.ci_runs("^(add|lop3|cvt|div|mul|mad|rem)")
def test_uniform_operands(launch, recorded, cases):
    wrong = _replay(launch, recorded, cases, uniform=True)
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("uniform", [True, False], ids=["uniform", "by-lane"])
def test_where_processors_differ(launch, recorded, uniform):
    """Conversions that saturate, NaNs and subnormals. .ci/check-aarch64 runs this."""
    chosen = r"cvt\.(sat\.f32|rzi\.[su](16|32|64))\.f32 .*|(min|max)\.f32 .*|(add|mul)\.(f32|f16) .*"
    cases = [case for case in all_cases() if re.fullmatch(chosen, case.text)]
    wrong = _replay(launch, recorded, cases, uniform=uniform)
    assert len(cases) > 20 and not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("text", "change"),
    [
        ("add.rz.f32 d32, a32, b32", 1),
        ("mul.f16x2 d32, a32, b32", 1 << 16),
        ("ex2.approx.f32 d32, a32", 16),
        ("min.f64 d64, a64, b64", 1 << 63),
    ],
)
def test_the_judge_notices_a_small_error(recorded, text, change):
    (case,) = (case for case in all_cases() if case.text == text)
    table, right = operands(case, recorded.about["depth"]), recorded.results[text]
    wrong = right.copy()
    wrong[0, 0] ^= type(wrong[0, 0])(change)
    assert not disagreements(case, table, right, right)
    assert len(disagreements(case, table, wrong, right)) == 1
