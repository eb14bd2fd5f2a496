"""Precompiles the camera kit into vision.ptx.zst: `python progs/build.py`, which `make progs` runs.

Plain kernels cover every operation on the usual pixels. Tuned ones cover what cameras mostly send, so that
those need no compiler to be quick. Any other kernel is compiled when it is first used.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from yarpgpu import ArgumentError, vision
from yarpgpu.base.pixels import PIXEL_TYPES
from yarpgpu.compute.launch.plan import Layout
from yarpgpu.program import compilers
from yarpgpu.program.sources.architecture import Architecture
from yarpgpu.program.sources.source import gather
from yarpgpu.vision import library, tuning
from yarpgpu.vision.operation import KitOperation

_OLDEST_GPU = Architecture(50)
_WIDTH, _HEIGHT = 192, 96
_PLAIN = tuning.CPU._replace(tiles=lambda *_: [tuning.Tile(1, 1, (1, 1), is_tuned=False)], launch=-1e12)
"""A launch is a gain here, so nothing is fused."""


def _common() -> Iterator[KitOperation]:
    camera = vision.Calibration([[1, 0, 0], [0, 1, 0], [0, 0, 1]])
    yield from (vision.undistort(camera), vision.cloud(camera), vision.warp(np.eye(2, 3), _WIDTH, _HEIGHT))
    for factor, how in [(1.5, "linear"), (2, "linear"), (3, "linear"), (1.5, "nearest"), (1.5, "area")]:
        yield vision.resize(int(_WIDTH / factor), int(_HEIGHT / factor), how)
    yield from (vision.letterbox(128, 128), vision.crop(16, 16, 64, 64), vision.flip(()), vision.flip(0))
    yield from (vision.flip(1), *map(vision.rotate, (90, 180, 270)), vision.threshold(1), vision.equalize())
    yield from (vision.gaussian(7), vision.resize(_WIDTH // 3, _HEIGHT // 3, "area"))
    yield from (
        vision.histogram(),
        vision.tensor(),
        vision.pyramid(2),
        vision.sobel(1, 0),
        vision.sobel(0, 1),
    )
    for make in (vision.gaussian, vision.box, vision.erode, vision.dilate, vision.median):
        yield from (make(3), make(5))


def _rare() -> Iterator[KitOperation]:
    yield from (vision.warp(np.eye(3), 8, 8), vision.tensor(dtype="float16"), vision.draw_boxes())
    for dtype in ("uint8", "uint16", "int16", "float32"):
        yield from (vision.sobel(1, 0, dtype), vision.sobel(0, 1, dtype))


def _uses() -> Iterator[tuple[KitOperation, Layout, bool]]:
    """Each with whether it gets tuned kernels."""
    for kind in ("u1", "u2", "f4", "i2"):
        for channels in (1, 3, 4)[: 1 if kind == "i2" else 3]:
            layout = Layout((_HEIGHT, _WIDTH, channels), np.dtype(kind))
            yield from ((each, layout, False) for each in _rare())
            for each in _common():
                yield each, layout, (kind == "u1" and channels < 4) or each.name == "cloud"
    yield vision.nms(), Layout((1, 6), np.dtype("f4")), False
    encodings = {pixel.encoding: pixel for pixel in reversed(PIXEL_TYPES.values())}
    for (source, pixel), target in itertools.product(encodings.items(), encodings):
        is_usual = target in ("rgb", "bgr") or (source in ("rgb", "bgr") and "bayer" not in target)
        for kind, matrix, full in itertools.product(("u1", "u2", "f4"), ("bt601", "bt709"), (False, True)):
            layout = Layout(pixel.shape(_WIDTH, _HEIGHT), np.dtype(kind))
            is_tuned = is_usual and (kind, matrix, full) == ("u1", "bt601", False)
            yield vision.convert(source, target, matrix=matrix, full_range=full), layout, is_tuned


def sources() -> list[str]:
    texts = {}
    for operation, layout, is_tuned in _uses():
        layouts = [layout, Layout((1, 6), np.dtype("f4"))][: operation.input_count]
        for machine in (_PLAIN, tuning.GPU, tuning.CPU)[: 3 if is_tuned else 1]:
            with contextlib.suppress(ArgumentError):
                texts |= {kernel.text: None for kernel in operation.plan(layouts, machine)[2]}
    return [*texts]


def _ptx(text: str) -> str:
    compiler = next(compilers.available("clang"))
    source = gather(text, Path("kit.cu"), {}, False, ())
    ptx = compiler.compile(source, compilers.CompilerJob(_OLDEST_GPU, "none")).ptx
    return re.sub(r"(?m)^\s*(?://|\.loc\s|\.file\s).*\n|^\s+", "", ptx)


if __name__ == "__main__":
    every = sources()
    with ProcessPoolExecutor() as pool:
        library.save(dict(zip(every, pool.map(_ptx, every), strict=True)))
    print(f"Wrote {len(every)} kernels to {library.ARCHIVE}")
