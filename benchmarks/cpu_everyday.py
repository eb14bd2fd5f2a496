"""Everyday kernels on the cpu driver, beside PoCL and loops in C. Arguments name the kernels; default all.

All use every core that the process may: `taskset -c 0 env POCL_MAX_PTHREAD_COUNT=1` leaves them one.
"""

from __future__ import annotations

import ctypes
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from cpu_kernels import own_copy, peers
from cpu_peers import Pocl
from cpu_workloads import H, W, Workload, counts_of, equals, nearly_all, ours
from harness import Case, measure, print_table, verdict

import yarpgpu

SOURCE = Path(__file__).with_name("everyday_workloads.cu")


def _shrunk(image: np.ndarray, width: int, height: int) -> np.ndarray:
    for axis, size in enumerate((height, width)):
        at = np.arange(size) * image.shape[axis] / size
        part = (at % 1).reshape(-1, *[1] * (2 - axis))
        low, high = (image.take(at.astype(int) + step, axis, mode="clip") for step in (0, 1))
        image = low * (1 - part) + high * part
    return (image + 0.5).astype(int)


def workloads() -> list[Workload]:
    random, like = np.random.default_rng(0), np.zeros_like
    rgb, gray = random.integers(0, 256, (H, W, 3), np.uint8), random.integers(0, 256, (H, W), np.uint8)
    table = random.integers(0, 256, 256, np.uint8)
    padded = np.pad(gray.astype(np.int16), 2, "edge")
    taps = np.array([[padded[j : j + H, i : i + W] for i in range(5)] for j in range(5)])
    across, down = (taps[1:4, 3] - taps[1:4, 1], taps[3, 1:4] - taps[1, 1:4])
    edges = sum(np.abs(d[0] + 2 * d[1] + d[2]) for d in (across, down)).clip(0, 255)
    small = np.zeros((H * 3 // 4, W * 3 // 4, 3), np.uint8)

    def tiled(
        name: str, side: int, given: list[Any], is_right: Any, height: int = H, width: int = W
    ) -> Workload:
        arguments = [np.int32(each) if isinstance(each, int) else each for each in given]
        return Workload(
            name, arguments, 1, (-(-width // side), -(-height // side)), (side, side), is_right, 1
        )

    return [
        tiled("sobel", 16, [gray, like(gray), W, H], equals(np.pad(edges[1:-1, 1:-1], 1))),
        tiled("mark", 8, [gray, like(gray), W, H], equals(255 * (gray > 128))),
        tiled("erode", 16, [gray, like(gray), W, H, 2], equals(taps.min((0, 1)))),
        tiled("invert", 16, [rgb, like(rgb), W, H, 3], equals(255 - rgb)),
        tiled(
            "shrink",
            16,
            [rgb, small, W, H, *small.shape[1::-1]],
            nearly_all(_shrunk(rgb, *small.shape[1::-1]), 1),
            *small.shape[:2],
        ),
        Workload(
            "curve",
            [gray, like(gray), table, np.int32(W * H)],
            1,
            (W * H // 256,),
            (256,),
            equals(table[gray]),
            1,
        ),
        tiled("count", 16, [gray, np.zeros(256, np.uint32), W, H], counts_of(gray)),
        tiled("tiled_box", 16, [gray, like(gray), W, H], equals(taps.sum((0, 1)) // 25)),
    ]


def in_c(library: ctypes.CDLL, work: Workload) -> Case:
    given = own_copy(work)
    passed = [ctypes.c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else int(a) for a in given]
    return Case("C", lambda _: library[work.name](*passed), lambda *_: work.is_right(given[work.output]))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        built, flags = Path(folder, "loops.so"), "-O3 -march=native -fopenmp -shared -fPIC"
        subprocess.run(["cc", *flags.split(), "-o", built, SOURCE.with_name("everyday_loops.c")], check=True)
        library = ctypes.CDLL(built)
    pocl, rows, ratios = Pocl(SOURCE), [], []
    with yarpgpu.open("(device cpu)") as gpu:
        print(f"cpu driver: {gpu.capabilities.description}; {pocl.version}. 10th percentiles.\n")
        for work in (work for work in workloads() if work.name in sys.argv[1:] or not sys.argv[1:]):
            cases = [ours(gpu, work, [SOURCE]), *peers(pocl, work), in_c(library, work)]
            own, theirs, limit = (time.low for time in measure(cases, repeats=5, warm_up=1).values())
            ratios.append(theirs / own)
            cells = (f"{seconds * 1e6:,.0f}" for seconds in (own, theirs, limit))
            rows.append([work.name, *cells, f"{theirs / own:.1f}x", "1x", verdict(theirs >= own)])
    mean = statistics.geometric_mean(ratios)
    rows.append(["geometric mean", "", "", "", f"{mean:.1f}x", "6x", verdict(mean >= 6)])
    print_table(["Kernel", "yarpgpu, us", "PoCL, us", "C, us", "Faster than PoCL", "Target", ""], rows)


if __name__ == "__main__":
    main()
