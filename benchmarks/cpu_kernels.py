"""The cpu driver beside PoCL and numba, bounds checks on. Arguments name the kernels to run; default all."""

from __future__ import annotations

import statistics
import sys
from typing import Any

import numpy as np
from cpu_peers import Pocl
from cpu_workloads import SOURCES, Workload, ours, workloads
from harness import Case, measure, optional, print_table, verdict

import yarpgpu

NUMBA = getattr(optional("numba_peer"), "NUMBA", {})
FIRST_FIVE = {"bw", "blur", "mandelbrot", "reduce", "matmul"}


def own_copy(work: Workload) -> list[Any]:
    return [a.copy() if isinstance(a, np.ndarray) else a for a in work.arguments]


def peers(pocl: Pocl, work: Workload) -> list[Case]:
    given, for_numba = own_copy(work), own_copy(work)
    launch = pocl.launcher(work.name, given, work.grid, work.block)
    cases = [Case("PoCL", lambda _: launch(), lambda *_: work.is_right(given[work.output]))]
    if loops := NUMBA.get(work.name):
        cases.append(
            Case("numba", lambda _: loops(*for_numba), lambda *_: work.is_right(for_numba[work.output]))
        )
    return cases


def through_execute(gpu: yarpgpu.IGPUDevice, pocl: Pocl, work: Workload) -> None:
    """NumPy frames in and out, for both."""
    program, (*_, frame, out) = gpu.load(SOURCES[1]), own_copy(work)
    case = Case(
        "yarpgpu", lambda _: gpu.execute(program, frame, out), lambda _, result: work.is_right(result)
    )
    times = measure([case, *peers(pocl, work)])
    ratio = times["PoCL"].median / times["yarpgpu"].median
    row = [
        "grid-stride bw through execute",
        times["yarpgpu"],
        times["PoCL"],
        f"{ratio:.1f}x",
        "2x",
        verdict(ratio >= 2),
    ]
    print_table(["1080p", "yarpgpu, us", "PoCL, us", "Faster by", "Target", ""], [row])


def main() -> None:
    pocl, rows, ratios = Pocl(*SOURCES), [], {}
    chosen = [work for work in workloads() if work.name in sys.argv[1:] or not sys.argv[1:]]
    with yarpgpu.open("(device cpu)") as gpu:
        print(
            f"cpu driver: {gpu.capabilities.description}; {pocl.version}. Medians, 10th to 90th percentile.\n"
        )
        for work in chosen:
            times = measure([ours(gpu, work), *peers(pocl, work)], repeats=10)
            ratio = ratios[work.name] = times["PoCL"].median / times["yarpgpu"].median
            cells = times["yarpgpu"], times["PoCL"], times.get("numba", "")
            rows.append(
                [work.name, *cells, f"{ratio:.1f}x", f"{work.target}x", verdict(ratio >= work.target)]
            )
        if ratios.keys() >= FIRST_FIVE:
            mean = statistics.geometric_mean(ratios[name] for name in FIRST_FIVE)
            rows.append(
                ["geometric mean of the first five", "", "", "", f"{mean:.1f}x", "6x", verdict(mean >= 6)]
            )
        print_table(
            ["Kernel", "yarpgpu, us", "PoCL, us", "numba, us", "Faster than PoCL", "Target", ""], rows
        )
        for work in chosen:
            if work.name == "FragmentProgram":
                through_execute(gpu, pocl, work)


if __name__ == "__main__":
    main()
