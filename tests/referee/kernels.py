"""Puts many cases in one PTX kernel, `run(operands, results, count)`, and runs it.

Every thread executes every statement, and keeps the result of the one that its block's y index names. So a
kernel has only a few loads and stores, which are what takes time to compile.
"""

import itertools

import numpy as np
from referee.cases import SOURCES, width

BLOCK = 64

_HEAD = """\
.version 8.5
.target sm_90
.address_size 64
.visible .entry run(.param .u64 operands, .param .u64 results, .param .u32 count)
{{
.reg .pred d1, e1, chosen, {pred};
.reg .b16 d16, kept16, second, e16, {b16};
.reg .b32 d32, kept32, n, row, column, index, word, {b32};
.reg .b64 d64, kept64, base, at, wide, {b64};
ld.param.u32 n, [count];
mov.u32 row, %ctaid.y;
mov.u32 column, %ctaid.x;
mov.b16 kept16, 0; mov.b32 kept32, 0; mov.b64 kept64, 0; mov.b16 second, 0;
"""
_BY_LANE = f"mov.u32 word, %tid.x; mad.lo.u32 column, column, {BLOCK}, word;"
_ADDRESS = (
    "ld.param.u64 base, [{array}]; cvta.to.global.u64 base, base; mad.lo.u32 index, row, {rows}, {row}; "
    "mad.lo.u32 index, index, n, column; mad.wide.u32 at, index, 8, base;"
)
_LOAD = "ld.global.b64 {0}64, [at]; cvt.u32.u64 {0}32, {0}64; cvt.u16.u32 {0}16, {0}32; "
_LOAD += "and.b32 word, {0}32, 1; setp.ne.b32 {0}1, word, 0;"
_TAIL = f"""\
cvt.u64.u16 wide, kept16; or.b64 kept64, kept64, wide; cvt.u64.u32 wide, kept32; or.b64 kept64, kept64, wide;
{_ADDRESS.format(array="results", rows=2, row=0)} st.global.b64 [at], kept64;
{_ADDRESS.format(array="results", rows=2, row=1)} cvt.u64.u16 wide, second; st.global.b64 [at], wide;
ret;
}}
"""


def has_flag(case):
    """Whether there is a second result: a predicate, or the carry flag."""
    return case.lowering.writes_carry or "|" in case.text


def _line(index, case):
    bits = width(case.lowering.results[0])
    parts = [f"add.cc.u32 word, {SOURCES[-1]}32, 0xffffffff"] * case.lowering.reads_carry + [case.text]
    parts += ["addc.u32 word, 0, 0", "setp.ne.u32 e1, word, 0"] * case.lowering.writes_carry
    parts += [f"setp.eq.u32 chosen, row, {index}"]
    if bits == 1:
        bits, parts = 16, [*parts, "selp.b16 d16, 1, 0, d1"]
    parts += [f"selp.b{bits} kept{bits}, d{bits}, kept{bits}, chosen"]
    parts += ["selp.b16 e16, 1, 0, e1", "selp.b16 second, e16, second, chosen"] * has_flag(case)
    return "; ".join(parts) + ";"


def kernel(cases, *, uniform=False):
    """PTX with each case on a line of its own. If `uniform`, the threads of a block share operands."""
    widths = {"pred": 1, "b16": 16, "b32": 32, "b64": 64}
    lines = [_HEAD.format(**{t: ", ".join(f"{s}{bits}" for s in SOURCES) for t, bits in widths.items()})]
    lines += [] if uniform else [_BY_LANE]
    for row, name in enumerate(SOURCES):
        lines += [_ADDRESS.format(array="operands", rows=len(SOURCES), row=row), _LOAD.format(name)]
    return "\n".join([*lines, *itertools.starmap(_line, enumerate(cases)), _TAIL])


def run(launch, cases, tables, *, uniform=False):
    """Each case's results for its table of operands: a row of values and a row of flags.

    `launch(ptx, operands, results, count, grid, block)` compiles and runs the kernel.
    """
    count = -(-max(table.shape[1] for table in tables) // BLOCK) * BLOCK
    given = np.zeros((len(cases), len(SOURCES), count), np.uint64)
    for padded, table in zip(given, tables, strict=True):
        padded[:, : table.shape[1]] = table
    results = np.zeros((len(cases), 2, count), np.uint64)
    grid, block = ((count, len(cases)), 2) if uniform else ((count // BLOCK, len(cases)), BLOCK)
    launch(kernel(cases, uniform=uniform), given, results, count, grid, block)
    return [rows[:, : table.shape[1]] for rows, table in zip(results, tables, strict=True)]
