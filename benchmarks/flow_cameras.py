"""Eight cameras, tuned while they run: python benchmarks/flow_cameras.py [SECONDS [CONFIG [WIDTH HEIGHT]]]"""

from __future__ import annotations

import itertools
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import print_table, verdict
from leaks import device_mib

import yarpgpu
from yarpgpu import IGPUDevice, flow

CAMERAS, RATE, LEVELS = 8, 30, (20, 40, 60)
SECONDS_BETWEEN_CHANGES, SECONDS_TO_SETTLE = 0.01, 5
MOST_GROWTH_MIB = 64
"""The pools of page-locked memory grow by a frame whenever more frames than ever are under way."""


class Camera:
    """Sends a picture at its own pace, stamped with the moment it was due, and checks what comes back."""

    def __init__(self, number: int, picture: Any, masks: list[Any], seconds: float) -> None:
        self._phase, self._picture, self._masks = number / CAMERAS / RATE, picture, masks
        self.ages = np.full(round(seconds * RATE), np.nan)
        self.wrong = 0

    def frames(self) -> Iterator[flow.Item]:
        start = time.perf_counter() + 0.5 + self._phase
        for number in range(len(self.ages)):
            time.sleep(max(0, (due := start + number / RATE) - time.perf_counter()))
            yield flow.Item(self._picture, due)

    def receive(self, frame: flow.Frame) -> None:
        """The first rows and the last must be those of one level."""
        result = frame.numpy()
        self.ages[frame.sequence] = time.perf_counter() - frame.timestamp
        self.wrong += not any(np.array_equal(result[[0, 1, -2, -1]], mask) for mask in self._masks)


def usage() -> tuple[int, int, int]:
    """With no garbage collection first, which would hold up the cameras."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") >> 20, device_mib(shared_gpu=False), sys.getallocatedblocks()


def programs(gpu: IGPUDevice) -> list[Any]:
    return [gpu.load(name) for name in ("gaussian", "sobel", "threshold")]


def masks(gpu: IGPUDevice, picture: Any) -> list[Any]:
    gaussian, sobel, threshold = programs(gpu)
    edges = gpu.execute(sobel, gpu.execute(gaussian, picture))
    return [gpu.execute(threshold, edges, args=(level,))[[0, 1, -2, -1]] for level in LEVELS]


def run(gpu: IGPUDevice, seconds: float, shape: tuple[int, int, int]) -> None:
    picture = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    with yarpgpu.open("cpu") as cpu:
        expected = masks(cpu, picture)
    cameras = [Camera(number, picture, expected, seconds) for number in range(CAMERAS)]
    pipe, (gaussian, sobel, threshold), tuned = flow.Pipeline(gpu, slots=6), programs(gpu), []
    for _ in gpu.stream([gaussian, sobel, threshold], [gpu.array(picture)] * 4):  # Compiles.
        pass
    for camera in cameras:
        source = pipe.source(camera.frames(), out=flow.Buffer(shape, np.uint8))
        blurred = pipe.stage(gaussian, source, policy="drop_oldest", capacity=4)
        tuned.append(pipe.stage(threshold, pipe.stage(sobel, blurred)))
        pipe.sink(camera.receive, tuned[-1])

    for stage in tuned:
        pipe.set(stage, level=LEVELS[0])
    changes, usages = 0, []
    with pipe:
        moments = [(now := time.monotonic()) + min(SECONDS_TO_SETTLE, seconds / 3), now + seconds - 1]
        for stage, level in zip(itertools.cycle(tuned), itertools.cycle(LEVELS)):
            if pipe.wait(SECONDS_BETWEEN_CHANGES):
                break
            pipe.set(stage, level=level)
            changes += 1
            if len(usages) < 2 and time.monotonic() > moments[len(usages)]:
                usages.append(usage())

    ages = np.concatenate([camera.ages for camera in cameras]) * 1e3
    lost, wrong = int(np.isnan(ages).sum()), sum(camera.wrong for camera in cameras)
    print(
        f"{CAMERAS} cameras of {shape} at {RATE} Hz for {seconds:g} s, with {changes:,} changes of a level.\n"
    )
    times = [f"{age:.1f}" for age in np.nanpercentile(ages, [50, 99, 100])]
    print_table(
        ["Frames", "Lost", "Wrong", "Age, ms: median", "99%", "Most", "Target: none lost"],
        [[f"{len(ages):,}", lost, wrong, *times, verdict(not lost and not wrong)]],
    )
    growth = [late - early for early, late in zip(*usages, strict=True)]
    print_table(
        ["Growth: resident MiB", "Device MiB", "Python blocks", "Target: flat"],
        [[*(f"{amount:+,}" for amount in growth), verdict(max(growth[:2]) <= MOST_GROWTH_MIB)]],
    )


def main(seconds: str = "300", config: str = "auto", width: str = "1920", height: str = "1080") -> None:
    with yarpgpu.open(config) as gpu:
        print(gpu.capabilities.description)
        run(gpu, max(3, float(seconds)), (int(height), int(width), 3))


if __name__ == "__main__":
    main(*sys.argv[1:])
