"""What `(check all)` finds and costs. Arguments choose parts: corpus, speed, start, sanitizer; default all.

The last part needs a GPU and compute-sanitizer, and has never been run.
"""

from __future__ import annotations

import re
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from cpu_workloads import ours, workloads
from harness import measure, open_gpu, print_table, verdict

import yarpgpu

sys.path.append(str(Path(__file__).parents[1] / "tests/checker"))
from hazards import CASES, CORRECT, FAULTY, Case

TOOLS = "racecheck", "initcheck", "synccheck"


def reported(config: str) -> set[Case]:
    found = set()
    with yarpgpu.open(f"(device cpu) {config}") as gpu:
        for case in CASES:
            try:
                case.run(gpu)
            except yarpgpu.KernelFault:
                found.add(case)
    return found


def _row(name: str, found: set[Case]) -> list[object]:
    missed = [case.name for case in FAULTY if case not in found]
    accused = [case.name for case in CORRECT if case in found]
    return [
        name,
        len(FAULTY) - len(missed),
        " ".join(missed) if len(missed) < 4 else len(missed),
        accused or 0,
    ]


_HEADER = ["", f"Found of {len(FAULTY)}", "Missed", f"Accused of {len(CORRECT)}"]


def corpus() -> None:
    configs = "(check all) (compiler clang)", "(check all) (compiler nvrtc)", "(check bounds)"
    print_table(_HEADER, [_row(config, reported(config)) for config in configs])


def speed() -> None:
    rows, ratios = [], []
    with (
        yarpgpu.open("(device cpu) (check off)") as plain,
        yarpgpu.open("(device cpu) (check all)") as checked,
    ):
        print(f"{plain.capabilities.description}. Medians, 10th to 90th percentile.\n")
        for work in workloads():
            cases = [ours(plain, work), replace(ours(checked, work), name="checked")]
            off, on = measure(cases, rounds=2, repeats=3, warm_up=1).values()
            ratios.append(ratio := on.median / off.median)
            rows.append([work.name, off, on, f"{ratio:.1f}x", verdict(ratio <= 30)])
    mean = statistics.geometric_mean(ratios)
    rows.append(["geometric mean", "", "", f"{mean:.1f}x", verdict(mean <= 30)])
    print_table(["Kernel", "(check off), us", "(check all), us", "Slower by", "At most 30x"], rows)


def start() -> None:
    """What the default's sample adds to a first launch. Run it twice: with an empty cache, and a warm one."""
    rows = []
    for work in workloads():
        if work.name in ("reduce", "matmul", "histogram", "transpose"):
            rows.append([work.name])
            for level in ("off", "bounds"):
                with yarpgpu.open(f"(device cpu) (check {level})") as gpu:
                    case, before = ours(gpu, work), time.perf_counter()
                    case.run(None)
                    rows[-1].append(f"{(time.perf_counter() - before) * 1e3:.0f}")
    print_table(["First launch", "(check off), ms", "Then the default, ms"], rows)


def _sanitizer_reports(case: Case) -> bool:
    """One process for each case and tool, since a fault or a hang ends a process's use of the GPU."""
    for tool in TOOLS:
        command = ["compute-sanitizer", "--tool", tool, sys.executable, __file__, "--on-gpu", case.id]
        try:
            log = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False).stdout
        except subprocess.TimeoutExpired:
            return True
        summary = re.search(r"SUMMARY: (\d+)", log)
        if not summary:
            raise SystemExit(f"{tool} gave no summary for {case.id}:\n{log}")
        if int(summary[1]):
            return True
    return False


def sanitizer() -> None:
    with ExitStack() as stack:
        if not (open_gpu(stack) and shutil.which("compute-sanitizer")):
            print("The comparison needs a GPU and compute-sanitizer.")
            return
    with ThreadPoolExecutor(4) as pool:
        theirs = {
            case for case, found in zip(CASES, pool.map(_sanitizer_reports, CASES), strict=True) if found
        }
    own = reported("(check all)")
    print_table(_HEADER, [_row("compute-sanitizer", theirs), _row("(check all)", own)])
    print("Only the sanitizer reports:", sorted(case.id for case in theirs - own) or "none")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--on-gpu"]:
        with yarpgpu.open("(device cuda) (check off)") as device:
            next(case for case in CASES if case.id == sys.argv[2]).run(device)
    else:
        for part in (corpus, speed, start, sanitizer):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
