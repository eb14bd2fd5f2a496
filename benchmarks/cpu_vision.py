"""The camera kit on the cpu driver beside OpenCV: `cpu_vision.py [--one] [1080p|4K] [pattern]`.

Bounds checks are on, and both write into results that exist. `--one` leaves out the run on all threads.
"""

from __future__ import annotations

import os
import statistics
import sys

import cv2
from harness import Case, measure, print_table, verdict
from vision_work import CHAIN, Work, chosen, chosen_sizes, is_right

import yarpgpu


def compare(gpu: yarpgpu.IGPUDevice, work: Work) -> tuple[float, float]:
    ours, theirs = gpu.execute(work.operation, work.frame), work.opencv(work.frame, None)
    theirs = theirs.base if work.name == "cloud" else theirs
    expected = work.opencv(work.frame, None)
    cases = [
        Case(
            work.name,
            lambda _: gpu.execute(work.operation, work.frame, out=ours),
            lambda _, result: is_right(work, result, expected),
        ),
        Case("OpenCV", lambda _: work.opencv(work.frame, theirs), lambda *_: True),
    ]
    times = measure(cases, rounds=2, repeats=8, warm_up=1)
    return times[work.name].low, times["OpenCV"].low


def main() -> None:
    counts = [1] if "--one" in sys.argv else [1, len(os.sched_getaffinity(0))]
    sys.argv = [each for each in sys.argv if each != "--one"]
    for label, size in chosen_sizes().items():
        works = chosen(*size)
        for threads in counts:
            cv2.setNumThreads(threads)
            with yarpgpu.open(f"(device cpu) (threads {threads})") as gpu:
                print(
                    f"{label}; {gpu.capabilities.description}; OpenCV {cv2.__version__}; 10th percentiles\n"
                )
                times = {work.name: compare(gpu, work) for work in works}
            ratios, rows = {name: theirs / ours for name, (ours, theirs) in times.items()}, []
            for name, (ours, theirs) in times.items():
                target = 2 if name == CHAIN else 0.5
                cells = f"{ours * 1e6:,.0f}", f"{theirs * 1e6:,.0f}", f"{ratios[name]:.2f}x", f"{target}x"
                rows.append([name, *cells, verdict(ratios[name] >= target)])
            mean = statistics.geometric_mean(
                [ratio for name, ratio in ratios.items() if name != CHAIN] or [1]
            )
            rows.append(
                ["geometric mean, without the chain", "", "", f"{mean:.2f}x", "1x", verdict(mean >= 1)]
            )
            print_table(["Operation", "yarpgpu, us", "OpenCV, us", "Faster by", "Target", ""], rows)


if __name__ == "__main__":
    main()
