"""Writes ptx-support.md from the cpu driver's tables: `python docs/ptx_support.py`."""

from __future__ import annotations

import ast
import textwrap
from pathlib import Path

from yarpgpu_cpu.instructions import FORMS
from yarpgpu_cpu.instructions.table import TableRow
from yarpgpu_cpu.translate.support import NEED_A_GPU

PAGE = Path(__file__).with_name("ptx-support.md")

IRREGULAR = {
    "Data movement": "`mov`, `ld`, `ldu`, `st`, `cvta` and `isspacep`, in the global, constant, parameter, "
    "shared, local and generic spaces, with vectors, cache hints and memory orders; `cp.async`, but not in "
    "bulk",
    "Atomics": "`atom` and `red` with `add`, `min`, `max`, `inc`, `dec`, `and`, `or`, `xor`, `exch` and "
    "`cas`, up to 64 bits; `membar`, `fence`",
    "Control flow": "`bra`, `brx.idx`, `ret`, `exit`, `trap`, `brkpt`; `call`, also recursive and through "
    "pointers",
    "Stack": "`alloca`, `stacksave`, `stackrestore`",
    "Barriers": "`bar` and `barrier` with `.sync`, `.red` or `.arrive`; `bar.warp.sync`",
    "Warp operations": "`shfl`, `vote`, `match`, `redux`, `activemask`, `elect`",
    "Tensor cores": "`wmma` and `mma` on `f16`, `bf16`, `tf32`, `f64`, `s8` and `u8`, but not sparse, nor "
    "`m8n8k4` on `f16`; `ldmatrix` and `stmatrix` for `m8n8`. Each product is added with one rounding, so a "
    "sum's last bits can differ from a GPU's",
    "Textures and surfaces": "`tex` with `.v4` results of 32 bits, and `suld.b` and `sust.b`, on objects of "
    "1 to 3 dimensions; not layers, cubes, gradients or offsets",
    "Cooperative groups": "The grid, blocks, tiles of any size and partitions, with `%envreg1`, `%envreg2` "
    "and `%reserved_smem_offset_1`",
    "Special registers": "`%tid`, `%ntid`, `%ctaid`, `%nctaid`, `%laneid`, `%lanemask_*`, `%warpid`, "
    "`%nwarpid`, `%smid`, `%nsmid`, `%gridid`, `%dynamic_smem_size`; `%clock*` and `%globaltimer*`, which "
    "count nanoseconds",
    "Library calls": "`printf`, `assert`, `malloc`, `free`; `__nv_aligned_device_malloc`, up to an "
    "alignment of 256",
    "Accepted without effect": "`prefetch`, `prefetchu`, `createpolicy`, `applypriority`, `discard`, "
    "`griddepcontrol`, `nanosleep`, `pmevent`",
}

REFUSED = {
    **{
        name.capitalize(): ", ".join(f"`{opcode}`" for opcode in opcodes)
        for name, opcodes in NEED_A_GPU.items()
    },
    "Device-side launches": "calls to the CUDA device runtime",
    "Some barriers for part of a block": "a thread count on `bar.red`, or on barrier 0",
    "128-bit scalars": "`ld`, `st` and `atom` with `.b128`",
    "Linking": "functions and variables that another file defines",
}

# Long lists of alternatives that recur, the longer before those that they contain.
_NAMES = {
    "FCMP": "eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan",
    "CMP": "eq|ne|lt|le|gt|ge",
    "BOOL": "and|or|xor",
    "RND": "rn|rz|rm|rp",
    "IRND": "rni|rzi|rmi|rpi",
    "INT": "u16|u32|u64|s16|s32|s64",
    "BITS": "b16|b32|b64",
}

_TEMPLATE = """\
# PTX that the cpu driver runs

<!-- Written by docs/ptx_support.py from its own lists and the driver's tables. Do not edit. -->

An instruction, modifier or type that this page does not list is a `ProgramError` when its kernel is called,
with its name and line. The file's other kernels run.

## Memory, control flow and cooperation

{irregular}

## Refused

{refused}

## How closely results match a GPU

| Instructions | Result |
|---|---|
| Integer, logic, comparison, conversion and IEEE arithmetic | The GPU's bits, in every rounding mode and \
with `.ftz` and `.sat`. Only the sign and payload of a NaN may differ. |
| `.approx` and `.full` | Within the PTX manual's error bounds, but not the GPU's bits. Library functions \
built on them, such as `expf` and `powf`, can differ in the last place. |
| A `mul` and then an `add` | Never fused. ptxas may fuse them, unless the program is built with \
`fmad=False`. |

Where an sm_90 GPU and the manual disagree, or the manual is silent, the driver follows the GPU:

- Integer division or remainder by zero sets every bit. The least integer divided by -1 is itself.
- `.ftz` rounds a result as if exponents had no lower limit and then flushes it, so some values that IEEE
  rounds up to the least normal number become zero. It has no effect on `cvt` to `f16`, or on a rounded `rcp`
  of an `f64`.
- `cvt.rna.tf32.f32` cuts a NaN's payload short, which can leave an infinity.
- After `sub.cc` the carry flag is set if there was no borrow, which `addc` can see.
- 64-bit `bfe` and `bfi` read the whole of their position and length, not only the low bytes.
- Scalar video instructions overflow, saturate and merge into `.h1` as the code from ptxas 13.0 does.

There is one known exception. For `bfe.s32` with a literal position over 31, ptxas 13.0 gives -1; the driver
gives the sign, as the GPU does for a position in a register.

{unrecorded}

## Arithmetic and logic

Headings are those of the PTX ISA manual. `(a|b)` is a choice, and `{{.x}}` is optional. Modifiers other than
types may come in any order. Video instructions take all their operand selectors.

| Name | Stands for |
|---|---|
{names}

{families}

## Comparing with a GPU

`tests/referee/` runs the spellings above on edge values and seeded random ones, and compares the results with
a GPU's, which are kept in `answers.xz`. After adding a spelling or changing the operands, record them again
on a GPU of compute capability 9.0, with `ptxas` on the path and the `cu13` extra installed, by
`python -m referee.record` in `tests/`.
`--depth 16` records sixteen times as many random operands, for a closer look than the committed file allows.
"""


def _notation(form: TableRow) -> str:
    opcodes, *modifiers = form.pattern.split()
    text = f"({opcodes})" if "|" in opcodes else opcodes
    for modifier in modifiers:
        choice = modifier.rstrip("?")
        for name, alternatives in _NAMES.items():
            choice = f"|{choice}|".replace(f"|{alternatives}|", f"|{name}|").strip("|")
        choice = f".({choice})" if "|" in choice else f".{choice}"
        text += f"{{{choice}}}" if modifier.endswith("?") else choice
    return text


def _listing(entries: dict[str, str]) -> str:
    return "\n".join(f"- **{heading}:** {text}." for heading, text in entries.items())


def _unrecorded() -> str:
    """The paragraph for `_UNRECORDED`, which is read and not imported, since its file needs pytest's path."""
    tree = ast.parse((PAGE.parents[1] / "tests/referee/test_replay.py").read_text(encoding="utf-8"))
    [table] = (each.value for each in tree.body if ast.unparse(each).startswith("_UNRECORDED ="))
    spellings = "; ".join(ast.literal_eval(table).values())
    return textwrap.fill(f"These follow the manual and have not been compared with a GPU: {spellings}.", 120)


def render() -> str:
    families: dict[str, set[str]] = {}
    for form in FORMS:
        families.setdefault(form.section, set()).add(_notation(form))
    return _TEMPLATE.format(
        irregular=_listing(IRREGULAR),
        refused=_listing(REFUSED),
        unrecorded=_unrecorded(),
        names="\n".join(f"| `{name}` | `{text.replace('|', '`, `')}` |" for name, text in _NAMES.items()),
        families="\n\n".join(
            "\n".join(
                [f"### {section}", "", "```text", *sorted(rows, key=lambda row: row.lstrip("(")), "```"]
            )
            for section, rows in families.items()
        ),
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
