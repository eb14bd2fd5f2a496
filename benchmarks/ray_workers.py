"""Files a second of `yarpgpu run bw --ray` with one and two workers, on a cluster of as many one-core nodes.

It runs itself again in a network namespace with only loopback, since Ray probes outside addresses.
"""

from __future__ import annotations

import os
import runpy
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from harness import Case, measure, print_table, verdict
from PIL import Image

import yarpgpu
from yarpgpu.cli.runs.cluster import run_jobs
from yarpgpu.cli.runs.jobs import Job
from yarpgpu.ray import pool
from yarpgpu.steps import ChainStep

FILES, ROUNDS, EMPTY_ITEMS = 256, 3, 32_000
NODE = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 << 20}


def main() -> None:
    namespace = runpy.run_path(str(Path(__file__).parents[1] / "tests/network/namespace.py"))
    if "--inside" not in sys.argv or not namespace["is_private"]():
        sys.exit(namespace["obstacle"]() or namespace["run"]([sys.executable, __file__, "--inside"]))
    with tempfile.TemporaryDirectory() as name:
        _compare(Path(name))


def _compare(folder: Path) -> None:
    from ray.cluster_utils import Cluster

    jobs = [Job((folder / f"{number}.jpg",), folder / "out" / f"{number}.jpg") for number in range(FILES)]
    coarse = np.random.default_rng(0).integers(0, 256, (135, 240, 3), np.uint8)
    photo = folder / "photo.jpg"
    Image.fromarray(coarse).resize((1920, 1080)).save(photo, quality=90)
    for job in jobs:
        shutil.copy(photo, job.inputs[0])
    alone, expected = _steps(photo, folder / "gray.jpg")

    rows = [("a plain loop, no Ray", f"{alone:.1f}", "", "")]
    rates = []
    cluster = Cluster(initialize_head=True, head_node_args={**NODE, "include_dashboard": False})
    try:
        for workers in (1, 2):
            if workers == 2:
                cluster.add_node(**NODE)
            runs = []
            for _ in range(ROUNDS):
                shutil.rmtree(folder / "out", ignore_errors=True)
                (folder / "out").mkdir()
                runs.append(_clock(run_jobs(cluster.address, [ChainStep("bw")], "cpu", jobs, convert=False)))
                if any(job.output.read_bytes() != expected for job in jobs):
                    raise SystemExit("a result is wrong")
            whole, rate = (statistics.median(column) for column in zip(*runs, strict=True))
            rates.append(rate)
            rows.append((f"{workers} on Ray", f"{rate:.1f}", f"{whole:.1f}", f"{whole - FILES / rate:.1f}"))
        with pool.joined(cluster.address):
            _, empty = _clock(pool.spread([jobs[0]] * EMPTY_ITEMS, "(device cpu)", lambda *_: lambda _: None))
    finally:
        cluster.shutdown()
    print_table(["Workers", "files/s, under way", f"s for {FILES} files", "s of that to start and end"], rows)
    print(
        f"One worker makes {rates[0] / alone:.2f}x the loop; target 0.8x: {verdict(rates[0] >= 0.8 * alone)}"
    )
    print(f"Two make {rates[1] / rates[0]:.2f}x one; target 1.6x: {verdict(rates[1] >= 1.6 * rates[0])}")
    print(
        f"To two workers that do nothing, the command hands out {empty:,.0f} files/s. {os.cpu_count()} CPUs."
    )


def _steps(photo: Path, result: Path) -> tuple[float, bytes]:
    """Print the time of each step on one core. Return their files a second, and the right file."""
    image = yarpgpu.read_image(photo)
    gray = np.dstack([(image.sum(axis=2) // 3).astype(np.uint8)] * 3)
    with yarpgpu.open("(device cpu) (threads 1)") as gpu:
        bw = gpu.load("bw")
        cases = [
            Case("decode", lambda _: yarpgpu.read_image(photo), lambda _, got: np.array_equal(got, image)),
            Case("bw", lambda _: gpu.execute(bw, image), lambda _, got: np.array_equal(got, gray)),
            Case("encode", lambda _: yarpgpu.write_image(result, gray), lambda *_: result.stat().st_size > 0),
        ]
        timings = measure(cases, rounds=3, repeats=5)
    print_table(
        [f"1080p JPEG of {photo.stat().st_size / 1e6:.1f} MB", "µs, median (10% to 90%)"],
        list(timings.items()),
    )
    return 1 / sum(timing.median for timing in timings.values()), result.read_bytes()


def _clock(outcomes: Iterable[object]) -> tuple[float, float]:
    """The seconds of the whole run, and the rate in its middle half, when all workers are busy."""
    start = time.perf_counter()
    times = [time.perf_counter() for _ in outcomes]
    quarter = len(times) // 4
    return time.perf_counter() - start, 2 * quarter / (times[3 * quarter] - times[quarter])


if __name__ == "__main__":
    main()
