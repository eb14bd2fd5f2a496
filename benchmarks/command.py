"""A whole `yarpgpu run` on the CPU with a warm cache, beside Python's start-up and the image codecs."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import Case, measure, print_table, verdict
from PIL import Image

import yarpgpu

RUN, IMPORTS, CODECS = "yarpgpu run bw", 'python -c "import numpy, PIL.Image"', "decoding and encoding"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Both sides get compiled bytecode, as after `pip install`, even in a checkout that may write none.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(PYTHONPYCACHEPREFIX=str(folder / "bytecode"), YARPGPU_CACHE=str(folder / "cache"))
        _compare(folder)


def _compare(folder: Path) -> None:
    photo, result = folder / "photo.jpg", folder / "gray.png"
    coarse = np.random.default_rng(0).integers(0, 256, (27, 48, 3), np.uint8)
    Image.fromarray(coarse).resize((1920, 1080)).save(photo, quality=90)
    gray = np.dstack([(yarpgpu.read_image(photo).sum(axis=2) // 3).astype(np.uint8)] * 3)

    def python(*arguments: str | Path) -> int:
        return subprocess.run([sys.executable, *arguments], check=False).returncode

    def codecs(_: None) -> tuple[int, ...]:
        with Image.open(photo) as image:
            shape = np.asarray(image).shape
        Image.fromarray(gray).save(folder / "plain.png")
        return shape

    cases = [
        Case(
            RUN,
            lambda _: python("-m", "yarpgpu", "run", "bw", photo, "-o", result, "--device", "cpu"),
            lambda _, status: status == 0 and np.array_equal(yarpgpu.read_image(result), gray),
            lambda: result.unlink(missing_ok=True),
        ),
        Case(IMPORTS, lambda _: python("-c", "import numpy, PIL.Image"), lambda _, status: status == 0),
        Case(CODECS, codecs, lambda _, shape: shape == gray.shape),
    ]
    timings = measure(cases, rounds=5, repeats=3, warm_up=1)
    print_table(["1080p, JPEG to PNG", "µs, median (10% to 90%)"], list(timings.items()))
    ratio = (timings[RUN].median - timings[CODECS].median) / timings[IMPORTS].median
    print(f"Less the codecs, the command takes {ratio:.2f}x the imports; at most 3x: {verdict(ratio <= 3)}")


if __name__ == "__main__":
    main()
