"""Times three programs over a 1080p stream, beside the bus and CuPy: python benchmarks/gpu_stream.py"""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from harness import Case, measure, open_gpu, optional, print_table, verdict

import yarpgpu
from yarpgpu import IGPUDevice, flow, progs

WIDTH, HEIGHT = 1920, 1080
SHAPE = (HEIGHT, WIDTH, 3)
NAMES = ("gaussian", "sobel", "threshold")
LOCKED_FRAMES, ORDINARY_FRAMES = 1500, 300  # So many that page-locking the results' memory hardly counts.
DISTINCT = 25  # 155 MB, so that the processor's caches hold few of them.
FLOOR, CUPY = "bus: an upload and a download at once", "CuPy: asarray, three RawKernels, get"

Run = Callable[[Iterable[Any]], Any]
"""Runs all the frames, and returns the last result."""


def generator(frames: Iterable[Any]) -> Iterable[Any]:
    """It may be a camera that reuses its buffer, so each upload ends before it is asked again."""
    yield from frames


def with_stream(gpu: IGPUDevice, form: Callable[[Any], Iterable[Any]]) -> Run:
    programs = [gpu.load(name) for name in NAMES]
    return lambda frames: deque(gpu.stream(programs, form(frames)), maxlen=1)[0]


def with_pipeline(gpu: IGPUDevice, form: Callable[[Any], Iterable[Any]]) -> Run:
    """Its time includes building the pipeline, and allocating and freeing its memory."""
    programs = [gpu.load(name) for name in NAMES]

    def run(frames: Iterable[Any]) -> Any:
        pipe, last = flow.Pipeline(gpu, slots=6), deque[Any](maxlen=1)
        node = pipe.source(form(frames))
        for program in programs:
            node = pipe.stage(program, node)
        pipe.sink(lambda frame: last.append(frame.numpy()), node)
        pipe.run()
        return last[0]

    return run


def with_cupy(cupy: Any) -> Run:
    sources = [Path(progs.__file__).with_name(f"{name}.cu").read_text() for name in NAMES]
    options = "-std=c++17", f"-I{Path(yarpgpu.__file__).with_name('include')}"
    gaussian, sobel, threshold = (cupy.RawKernel(source, "FragmentProgram", options) for source in sources)
    size = np.int32(WIDTH), np.int32(HEIGHT)
    shape = (-(-WIDTH // 32), -(-HEIGHT // 8)), (32, 8)

    def run(frames: Iterable[Any]) -> Any:
        for frame in frames:
            image = cupy.asarray(frame)
            blurred, edges, mask = (cupy.empty_like(image) for _ in NAMES)
            gaussian(*shape, (*size, image, blurred))
            sobel(*shape, (*size, blurred, edges))
            threshold((-(-WIDTH * HEIGHT // 256),), (256,), (np.int32(128), *size, edges, mask))
            result = mask.get()
        return result

    return run


def bus_floor(cupy: Any) -> Run:
    """Both directions at once with no kernel and no waiting between frames. Returns what it downloaded."""
    from cupyx import zeros_pinned

    up, down = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    there, back = cupy.empty(SHAPE, np.uint8), cupy.full(SHAPE, 7, np.uint8)
    result = zeros_pinned(SHAPE, np.uint8)
    cupy.cuda.Device().synchronize()

    def run(frames: Iterable[Any]) -> Any:
        for frame in frames:
            there.data.copy_from_host_async(frame.ctypes.data, frame.nbytes, up)
            back.data.copy_to_host_async(result.ctypes.data, result.nbytes, down)
        up.synchronize()
        down.synchronize()
        return result

    return run


def compare(runs: dict[str, Run], frames: list[Any], count: int, peer: str, target: float) -> None:
    """The cpu driver gives the expected result. The frames start elsewhere each time."""
    starts = itertools.count()
    with yarpgpu.open("cpu") as cpu:
        programs = [cpu.load(name) for name in NAMES]

        def prepare() -> list[Any]:
            start = next(starts)
            return [frames[(start + index) % len(frames)] for index in range(count)]

        def is_right(given: list[Any], result: Any) -> bool:
            return np.array_equal(result, next(cpu.stream(programs, given[-1:])))

        cases = [
            Case(name, run, (lambda _, result: (result == 7).all()) if name == FLOOR else is_right, prepare)
            for name, run in runs.items()
        ]
        timings = measure(cases, rounds=2, repeats=2, warm_up=1)
    rows = []
    for name, timing in timings.items():
        ratio = timings[peer].median / timing.median if peer in timings and name != peer else None
        judged = verdict(ratio >= target) if ratio else ""
        rows.append([name, timing.per(count), f"{ratio:.2f}x" if ratio else "", judged])
    print_table(["Case", "µs a frame: median (10% to 90%)", "Speed over the first", "Target"], rows)


def main() -> None:
    with contextlib.ExitStack() as stack:
        if not (gpu := open_gpu(stack)):
            return
        cupy, random = optional("cupy"), np.random.default_rng(0)
        ours = {
            "stream of a list": with_stream(gpu, list),
            "stream of a generator": with_stream(gpu, generator),
            "pipeline of a list": with_pipeline(gpu, list),
            "pipeline of a generator": with_pipeline(gpu, generator),
        }
        ordinary = [random.integers(0, 2, SHAPE, np.uint8) * 255 for _ in range(DISTINCT)]
        locked = [gpu.host_array(SHAPE, np.uint8) for _ in ordinary]
        for frame, values in zip(locked, ordinary, strict=True):
            frame[...] = values

        print(f"\n{', '.join(NAMES)} on page-locked frames. Target: 0.95x the speed of the bus.\n")
        compare({FLOOR: bus_floor(cupy), **ours} if cupy else ours, locked, LOCKED_FRAMES, FLOOR, 0.95)
        print("The same on ordinary arrays. Target: 3x the speed of CuPy.\n")
        compare({CUPY: with_cupy(cupy), **ours} if cupy else ours, ordinary, ORDINARY_FRAMES, CUPY, 3)


if __name__ == "__main__":
    main()
