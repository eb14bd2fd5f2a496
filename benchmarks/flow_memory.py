"""Whether memory is flat over 100,000 frames: python benchmarks/flow_memory.py [CONFIG [FRAMES]]"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from harness import print_table, verdict
from leaks import FRAME, GRAY, HEADINGS, NOISE, Usage, usage

import yarpgpu
from yarpgpu import IGPUDevice, flow

Check = Callable[[Any], None]


def stream(gpu: IGPUDevice, frames: Iterator[Any], check: Check) -> None:
    for result in gpu.stream([gpu.load("bgr"), gpu.load("bw")], frames):
        check(result)


def pipeline(gpu: IGPUDevice, frames: Iterator[Any], check: Check) -> None:
    pipe = flow.Pipeline(gpu, slots=4)
    gray = pipe.stage(gpu.load("bw"), pipe.source(frames))
    pipe.sink(lambda frame: check(frame.numpy()), gray)
    pipe.sink(lambda frame: None, gray, policy="drop_oldest")
    pipe.run()


def measure(gpu: IGPUDevice, run: Callable[..., None], count: int) -> list[Usage]:
    """The usage while it runs, before and after `count` frames. A twentieth more goes first."""
    usages, seen, warm_up = [], 0, max(count // 20, 4000)

    def check(result: Any) -> None:
        nonlocal seen
        seen += 1
        if seen % 97 == 0 and not np.array_equal(result, GRAY):
            raise SystemExit(f"{run.__name__}: the result is wrong")
        if seen in (1, warm_up, warm_up + count):
            usages.append(usage(shared_gpu=False))

    run(gpu, (FRAME for _ in range(warm_up + count + 50)), check)
    return usages[1:]


def main(config: str = "auto", count: str = "100000") -> None:
    rows = []
    with yarpgpu.open(config) as gpu:
        print(f"{gpu.capabilities.description}. Growth over {int(count):,} frames of {FRAME.shape}.\n")
        for run in (stream, pipeline):
            before, after = measure(gpu, run, int(count))
            growth = [late - early for early, late in zip(before, after, strict=True)]
            is_flat = all(amount <= noise for amount, noise in zip(growth, NOISE, strict=True))
            rows.append([run.__name__, *(f"{amount:+,}" for amount in growth), verdict(is_flat)])
    print_table(["Case", *HEADINGS, "Target"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
