"""The camera kit on a GPU beside NPP and a copy: `gpu_vision.py [1080p|4K] [pattern]`.

Each side is a CUDA graph that goes through eight sets of frames in turn, so the times are the GPU's, and the
frames come from its memory and not its cache. The last columns are calls from Python, one after the other.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import cv2
import numpy as np
from harness import Case, measure, print_table, verdict
from npp_peer import Npp
from vision_work import CHAIN, Work, chosen, chosen_sizes, is_right

import yarpgpu

SETS, TURNS = 8, 12
COPY = cupy.RawKernel(
    """extern "C" __global__ void copy(const uint4* in, uint4* out, int count) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < count) out[i] = in[i];
    }""",
    "copy",
)


def each(function: Callable[[Any], Any], arrays: Any) -> Any:
    return tuple(map(function, arrays)) if isinstance(arrays, tuple) else function(arrays)


def ours(gpu: yarpgpu.IGPUDevice, work: Work, expected: Any) -> list[Case]:
    frames = [gpu.array(work.frame) for _ in range(SETS)]
    sets = [(frame, gpu.execute(work.operation, frame)) for frame in frames] * TURNS

    def calls() -> None:
        for frame, out in sets:
            gpu.execute(work.operation, frame, out=out)

    def check(*_: Any) -> bool:
        is_good = is_right(work, each(np.asarray, sets[-1][1]), expected)
        each(lambda array: array.clear(), sets[-1][1])
        return is_good

    with gpu.record() as graph:
        calls()
    return [
        Case("ours", lambda _: (graph.replay(), gpu.synchronize()), check),
        Case("our calls", lambda _: (calls(), gpu.synchronize()), check),
    ]


def on_stream(name: str, stream: Any, steps: Sequence[Callable[[], Any]]) -> list[Case]:
    def calls() -> None:
        for step in [*steps] * TURNS:
            step()

    with stream:
        stream.begin_capture()
        calls()
        graph = stream.end_capture()
    return [
        Case(name, lambda _: (graph.launch(stream), stream.synchronize()), lambda *_: True),
        Case(f"{name} calls", lambda _: (calls(), stream.synchronize()), lambda *_: True),
    ]


def theirs(npp: Npp, stream: Any, work: Work, expected: Any) -> list[Case]:
    """NPP has its own pixel centres and colour matrices, so it is checked on a smooth frame, and loosely."""
    npp.kept.clear()
    sets = [
        (cupy.asarray(work.frame), each(cupy.zeros_like, each(cupy.asarray, expected))) for _ in range(SETS)
    ]
    steps = [npp.steps(work.name, *pair) for pair in sets]
    if not steps[0]:
        return []
    npp.kept += sets
    smooth = cv2.resize(work.frame[:8, :16] // 4 + 96, work.frame.shape[1::-1])
    sets[0][0].set(smooth)
    cupy.cuda.Device().synchronize()
    for step in steps[0]:
        step()
    stream.synchronize()
    got, wanted = each(cupy.asnumpy, sets[0][1]), work.opencv(smooth, None)
    got, wanted = (got[-1], wanted[-1]) if isinstance(got, tuple) else (got, wanted)
    got = got.view(np.int32) if work.name == "histogram" else got
    if (error := abs(got.astype("f4") - wanted).mean()) > (0.1 if got.dtype == np.float32 else 5):
        raise SystemExit(f"{work.name}: NPP's result is off by {error}")
    sets[0][0].set(work.frame)
    return on_stream("NPP", stream, [step for own in steps for step in own])


def copies(stream: Any, nbytes: int) -> list[Case]:
    """Two copies that move as many bytes, counting reads and writes. CUDA's own is slow at some sizes."""
    pairs = [[cupy.empty(nbytes // 32, "c16") for _ in "ab"] for _ in range(SETS)]
    by_cuda = [lambda a=a, b=b: b.data.copy_from_device_async(a.data, a.nbytes, stream) for a, b in pairs]
    count = np.int32(nbytes // 32)
    by_kernel = [
        lambda a=a, b=b: COPY((-(-len(a) // 256),), (256,), (a, b, count), stream=stream) for a, b in pairs
    ]
    by_kernel[0]()
    return [on_stream("memcpy", stream, by_cuda)[0], on_stream("copy", stream, by_kernel)[0]]


def main() -> None:
    stream = cupy.cuda.Stream(non_blocking=True)
    npp = Npp(stream)
    with yarpgpu.open("(device cuda)") as gpu:
        for label, size in chosen_sizes().items():
            rows, ratios = [], []
            for work in chosen(*size):
                expected = each(np.ascontiguousarray, work.opencv(work.frame, None))
                cases = ours(gpu, work, expected) + theirs(npp, stream, work, expected)
                cases += copies(stream, work.frame.nbytes + expected.nbytes) if work.is_per_pixel else []
                timings = measure(cases, rounds=2, repeats=3, warm_up=1)
                times = {name: timing.median / SETS / TURNS * 1e6 for name, timing in timings.items()}
                times["copy"] = min(times.get("copy", 0), times.get("memcpy", 0))
                ratio, share = (times.get(peer, 0) / times["ours"] for peer in ("NPP", "copy"))
                ratios += [ratio] if ratio and work.name != CHAIN else []
                is_met = (ratio or 3) >= (3 if work.name == CHAIN else 0.9) and (share or 1) >= 0.9
                cells = [
                    f"{times[n]:.1f}" if n in times else "" for n in ("ours", "NPP", "our calls", "NPP calls")
                ]
                against = f"{ratio:.2f}x" if ratio else "", f"{share:.0%}" if share else ""
                rows.append([work.name, *cells[:2], *against, verdict(is_met), *cells[2:]])
            mean = statistics.geometric_mean(ratios or [1])
            rows.append(
                [
                    "geometric mean, without the chain",
                    "",
                    "",
                    f"{mean:.2f}x",
                    "",
                    verdict(mean >= 1.2),
                    "",
                    "",
                ]
            )
            print(f"{label}; {gpu.capabilities.description}; microseconds, medians.")
            print("Targets: 0.9x NPP for each, 1.2x for the mean, 3x for the chain; 90% of a copy's rate.\n")
            print_table(
                ["Operation", "yarpgpu", "NPP", "Faster by", "Of a copy", "", "Our call", "NPP's call"], rows
            )


if __name__ == "__main__":
    main()
