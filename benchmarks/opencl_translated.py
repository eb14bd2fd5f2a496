"""Times CUDA on each OpenCL device: the shipped programs beside their .cl twins, and kernels beside cuda.

Arrays stay on the device, and bounds checks are on. Arguments name the programs and kernels; default all.
"""

from __future__ import annotations

import statistics
import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl
from cpu_workloads import H, W, ours, workloads
from harness import Case, measure, open_gpu, print_table, verdict

import yarpgpu
from yarpgpu.program.files import SHIPPED, shipped_names

TARGET = 0.8
"""Of the cuda driver's speed, as a geometric mean."""
NOISE = 1.03
"""A translation is no slower than its twin if it is within this factor."""


def is_wanted(name: str) -> bool:
    return name in sys.argv[1:] or not sys.argv[1:]


def beside_twin(gpu: yarpgpu.IGPUDevice, name: str) -> list[object]:
    args = (640, 640) if name in ("resize", "letterbox") else None
    with yarpgpu.open("(device cpu)") as cpu:
        program = cpu.load(name)
        frames = np.random.default_rng(0).integers(0, 256, (program.input_count, H, W, 3), np.uint8)
        answer = cpu.execute(program, *frames, args=args)
    given = [gpu.array(frame) for frame in frames]

    def case(suffix: str) -> Case:
        program, out = gpu.load(SHIPPED / f"{name}{suffix}"), gpu.zeros(answer.shape, answer.dtype)

        def run(_: Any) -> None:
            gpu.execute(program, *given, out=out, args=args)
            gpu.synchronize()

        return Case(suffix, run, lambda *_: np.array_equal(out.numpy(), answer))

    translated, twin = measure([case(".cubin"), case(".cl")], rounds=3, repeats=6).values()
    ratio = translated.median / twin.median
    return [name, translated, twin, f"{ratio:.2f}", verdict(ratio <= NOISE)]


def beside_cuda(gpu: yarpgpu.IGPUDevice, cuda: yarpgpu.IGPUDevice | None) -> None:
    rows: list[list[object]] = []
    shares = []
    for work in (each for each in workloads() if is_wanted(each.name)):
        cases = [replace(ours(device, work), name=device.name) for device in (gpu, cuda) if device]
        times = measure(cases, rounds=3, repeats=10 if cuda else 2)
        shares += [times["cuda"].median / times["opencl"].median] if cuda else []
        rows.append(
            [work.name, times["opencl"], times.get("cuda", ""), f"{shares[-1]:.0%}" if cuda else "", ""]
        )
    if shares:
        mean = statistics.geometric_mean(shares)
        rows.append(["geometric mean", "", "", f"{mean:.0%}", verdict(mean >= TARGET)])
    print_table(["Kernel", "Translated, µs", "cuda, µs", "Speed", f"At least {TARGET:.0%}"], rows)


def main() -> None:
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        print(f"OpenCL is left out: {error}")
        return
    for index, device in enumerate(devices):
        with yarpgpu.open(f"(device opencl) (index {index})") as gpu, ExitStack() as stack:
            print(gpu.capabilities.description)
            names = [
                name for name in shipped_names() if is_wanted(name) and (SHIPPED / f"{name}.cl").exists()
            ]
            rows = [beside_twin(gpu, name) for name in names]
            print_table(["1080p", "Translated, µs", "Twin, µs", "Ratio", "No slower"], rows)
            beside_cuda(gpu, open_gpu(stack) if "NVIDIA" in device.platform.vendor else None)


if __name__ == "__main__":
    main()
