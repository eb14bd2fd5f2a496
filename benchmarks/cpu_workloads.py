"""The arguments, launch shape and NumPy answer of each kernel in workloads.cu and more_workloads.cu."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import Case

import yarpgpu

SOURCES = [Path(__file__).with_name(name) for name in ("workloads.cu", "more_workloads.cu")]
W, H = 1920, 1080


class Workload(NamedTuple):
    name: str
    arguments: list[Any]
    output: int
    """Which argument holds the result."""
    grid: tuple[int, ...]
    block: tuple[int, ...]
    is_right: Callable[[np.ndarray], bool]
    target: float
    """How many times faster than PoCL."""


def ours(gpu: yarpgpu.IGPUDevice, work: Workload, sources: Sequence[Path] = SOURCES) -> Case:
    source = next(path for path in sources if f"void {work.name}(" in path.read_text())
    kernel = gpu.load(source)[work.name]
    given = [gpu.array(a) if isinstance(a, np.ndarray) else a for a in work.arguments]

    def run(_: None) -> None:
        kernel(*given, grid=work.grid, block=work.block)
        gpu.synchronize()

    return Case("yarpgpu", run, lambda *_: work.is_right(given[work.output].numpy()))


def equals(expected: np.ndarray) -> Callable[[np.ndarray], bool]:
    return lambda out: np.array_equal(out, expected)


def _close(expected: np.ndarray) -> Callable[[np.ndarray], bool]:
    return lambda out: np.allclose(out, expected, rtol=1e-4)


def nearly_all(expected: np.ndarray, tolerance: int) -> Callable[[np.ndarray], bool]:
    """Compilers fuse different operations, which moves a few pixels across an edge."""
    return lambda out: bool(np.mean(np.abs(out.astype(int) - expected) <= tolerance) > 0.995)


def counts_of(image: np.ndarray) -> Callable[[np.ndarray], bool]:
    """Every run adds to the bins."""
    once = np.bincount(image.ravel())
    return lambda out: bool(out.any()) and np.array_equal(out, once * (out.sum() // image.size))


def _escape_counts() -> np.ndarray:
    axis = np.arange(1024) * 3 / 1024
    c = (axis - 2)[None, :] + 1j * (axis - 1.5)[:, None]
    z, counts, inside = np.zeros_like(c), np.zeros(c.shape, int), np.ones(c.shape, bool)
    for _ in range(256):
        inside[inside] = np.abs(z[inside]) <= 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts += inside
    return counts


def _turned(image: np.ndarray, cos: float, sin: float) -> np.ndarray:
    y, x = np.mgrid[-H // 2 : H // 2, -W // 2 : W // 2]
    u, v = cos * x - sin * y + W // 2, sin * x + cos * y + H // 2
    i, j = u.astype(int).clip(0, W - 2), v.astype(int).clip(0, H - 2)
    a, b = u - i, v - j
    top, bottom = (image[row, i] * (1 - a) + image[row, i + 1] * a for row in (j, j + 1))
    return np.where(
        (u >= 0) & (v >= 0) & (u < W - 1) & (v < H - 1), top * (1 - b) + bottom * b + 0.5, 0
    ).astype(int)


def workloads() -> list[Workload]:
    random, size = np.random.default_rng(0), [np.int32(W), np.int32(H)]
    rgb, gray = random.integers(0, 256, (H, W, 3), np.uint8), random.integers(0, 256, (H, W), np.uint8)
    floats, square = random.random(1 << 24, np.float32), random.random((2048, 2048), np.float32)
    a, b = random.random((2, 512, 512), np.float32)
    is_gray = equals(np.repeat(rgb.sum(2, keepdims=True) // 3, 3, 2))
    padded = np.pad(gray.astype(int), 2, "edge")
    blurred = sum(padded[j : j + H, i : i + W] for j in range(5) for i in range(5)) // 25
    turn = [np.float32(np.cos(0.3)), np.float32(np.sin(0.3))]
    tiles, pixels, like = ((W // 32, H // 8), (32, 8)), ((W * H // 256,), (256,)), np.zeros_like
    counts, sums, bins = (
        np.zeros((1024, 1024), np.int32),
        np.zeros(1 << 16, np.float32),
        np.zeros(256, np.uint32),
    )

    return [
        Workload("bw", [rgb, like(rgb), *size], 1, *tiles, is_gray, 3),
        Workload("blur", [gray, like(gray), *size], 1, *tiles, equals(blurred), 6),
        Workload(
            "mandelbrot",
            [counts, *[np.int32(1024)] * 2],
            0,
            (32, 128),
            (32, 8),
            nearly_all(_escape_counts(), 0),
            6,
        ),
        Workload(
            "reduce",
            [floats, sums, np.int32(1 << 24)],
            1,
            (1 << 16,),
            (256,),
            _close(floats.reshape(-1, 256).sum(1)),
            5,
        ),
        Workload("matmul", [a, b, like(a), np.int32(512)], 2, (32, 32), (16, 16), _close(a @ b), 8),
        Workload("histogram", [gray, bins, np.int32(gray.size)], 1, (256,), (256,), counts_of(gray), 1),
        Workload("warp", [gray, like(gray), *size, *turn], 1, *tiles, nearly_all(_turned(gray, *turn), 1), 1),
        Workload(
            "transpose", [square, like(square), np.int32(2048)], 1, (64, 64), (32, 8), equals(square.T), 1
        ),
        *(
            Workload(name, [*size, rgb, like(rgb)], 3, *pixels, is_gray, 3)
            for name in ("FragmentProgram", "bw_size_t", "bw_uchar3", "bw_row_and_column")
        ),
    ]
