"""Every operation against OpenCV, and against the bytes that a GPU gave.

`RECORD_KIT=FILE pytest -m gpu tests/vision/test_operations.py` appends a GPU's hashes to that file, and
gpu_hashes.txt is such a file, sorted. `WHOLE_KIT=1` tries every pixel type and tiling on the cpu driver too.
"""

import itertools
import os
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from vision.kit_cases import CASES, assert_close, frame_for, tiled_as
from yarpgpu.progs import build

import yarpgpu
from yarpgpu.compute.chain import layout_of
from yarpgpu.vision import library, tuning

# The first has aligned rows and whole tiles, and the second neither.
SIZES = (96, 48), (37, 29)
TILINGS = "cpu", "gpu", "plain"
HASHES = dict(
    line.rsplit(" ", 1) for line in Path(__file__).with_name("gpu_hashes.txt").read_text().splitlines()
)


@pytest.fixture(scope="module")
def cpu():
    with yarpgpu.open("(device cpu)") as device:
        yield device


@pytest.fixture(scope="module")
def cuda(cuda_config):
    with yarpgpu.open(cuda_config) as device:
        yield device


def run(device, name, kind, size):
    frame, size = frame_for(name, kind, *size)
    case = CASES[name]
    results, expected = device.execute(case.make(*size), frame), case.expect(frame)
    results, expected = (each if isinstance(each, tuple) else (each,) for each in (results, expected))
    # OpenCV 4 rounds the places that it samples to a 32nd of a pixel.
    if cv2.__version__ >= "5" or name not in ("affine", "perspective", "remap", "undistort"):
        for result, wanted in zip(results, expected, strict=True):
            assert_close(result, wanted, case.levels)
    return f"{zlib.crc32(b''.join(map(np.ndarray.tobytes, results))):08x}"


def _shares():
    """The cpu driver takes long to compile so many kernels, so each case gets one pixel type and tiling."""
    for number, (name, case) in enumerate(CASES.items()):
        if os.environ.get("WHOLE_KIT"):
            yield from (
                (name, kind, tiling, size) for kind in case.kinds for tiling in TILINGS for size in SIZES
            )
        else:
            kind, tiling = case.kinds[number * 7 // 3 % len(case.kinds)], TILINGS[number % 3]
            size = SIZES[tiling != "gpu" and number % 2]
            yield pytest.param(name, kind, tiling, size, marks=[pytest.mark.thorough] * (number % 7 > 0))


@pytest.mark.parametrize(("name", "kind", "tiling", "size"), list(_shares()), ids=str)
def test_the_cpu_follows_opencv_and_gives_a_gpus_bytes(cpu, monkeypatch, name, kind, tiling, size):
    tiled_as(monkeypatch, tiling)
    assert run(cpu, name, kind, size) == HASHES[f"{name} {kind} {size[0]}"]


@pytest.mark.parametrize("name", CASES)
def test_a_gpu_follows_opencv_and_gives_the_recorded_bytes(cuda, monkeypatch, name):
    def hashes():
        return {
            f"{name} {kind} {size[0]}": run(cuda, name, kind, size)
            for kind in CASES[name].kinds
            for size in SIZES
        }

    tuned = hashes()
    tiled_as(monkeypatch, "plain")
    assert hashes() == tuned
    if path := os.environ.get("RECORD_KIT"):
        with Path(path).open("a") as file:
            file.write("".join(f"{key} {value}\n" for key, value in tuned.items()))
    else:
        assert tuned == {key: HASHES[key] for key in tuned}


@pytest.mark.ci_runs("box-4|linear-up|remap")
@pytest.mark.parametrize(
    "name",
    [
        *(
            "gaussian-5",
            "box-4",
            "erode-15",
            "median-3",
            "median-7",
            "sobel-11",
            "pyramid",
            "equalize",
            "remap",
        ),
        *(
            "resize-linear-up",
            "resize-area-up",
            "letterbox-wide",
            "affine",
            "rotate-1",
            "nv12-rgb",
            "bayer_gbrg-rgb",
        ),
    ],
)
def test_frames_smaller_than_a_filter_or_a_tile(gpu, name):
    for size in (1, 1), (2, 1), (1, 3), (3, 2):
        run(gpu, name, CASES[name].kinds[0], size)


def test_the_precompiled_kernels_are_those_of_the_headers():
    assert {*map(library.key_of, build.sources())} == library.precompiled().keys(), "run `make progs`"


@pytest.mark.parametrize("machine", [tuning.GPU, tuning.CPU], ids=["gpu", "cpu"])
def test_every_case_has_a_way_that_needs_no_compiler(machine):
    def is_precompiled(text):
        return library.key_of(text) in library.precompiled()

    for name, case in CASES.items():
        for kind, size in itertools.product(case.kinds, SIZES):
            frame, size = frame_for(name, kind, *size)
            *_, kernels = case.make(*size).plan([layout_of(frame)], machine, usable=is_precompiled)
            assert all(is_precompiled(kernel.text) for kernel in kernels), (name, kind)
