"""What the examples share: their command line, and ways to turn numbers into pictures."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import yarpgpu

Array: TypeAlias = NDArray[Any]

EMBER = ((6, 5, 24), (48, 18, 92), (150, 40, 110), (232, 90, 62), (252, 180, 60), (255, 250, 205))


def command_line(about: str | None, output: str | None, size: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", default="auto", help="a driver's name, such as cpu or cuda, or a config")
    parser.add_argument("-o", "--output", default=output, help="the picture to write")
    if size:
        parser.add_argument("--size", type=width_and_height, default=size, help="WIDTHxHEIGHT")
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count; pass a whole number of 1 or more")
    return int(text)


def width_and_height(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size; pass one such as 640x360")
    return int(match[1]), int(match[2])


@contextlib.contextmanager
def opened(device: str) -> Iterator[yarpgpu.IGPUDevice]:
    """The device, for a script: a failure ends it with a message and no traceback."""
    try:
        with yarpgpu.open(device) as gpu:
            print(f"On {gpu.capabilities.description}")
            yield gpu
    except (yarpgpu.Error, OSError) as error:
        raise SystemExit(f"Error: {error}") from None


def colour(values: Array, ramp: Sequence[tuple[int, int, int]] = EMBER) -> Array:
    """RGB for values from 0 to 1."""
    stops = np.linspace(0, 1, len(ramp))
    return np.stack(
        [np.interp(values, stops, channel).astype(np.uint8) for channel in np.transpose(ramp)], -1
    )


def write_animation(path: str, frames: Sequence[Image.Image], rate: int = 25) -> None:
    """A looping GIF, WebP or PNG, by the suffix, at `rate` frames a second."""
    webp = {"kmax": 1, "method": 4}  # Whole frames: differences leave blocks in slowly changing light.
    try:
        frames[0].save(
            path, None, save_all=True, append_images=frames[1:], duration=1000 // rate, loop=0, **webp
        )
    except (KeyError, ValueError):  # Pillow knows no such format, or none with several frames.
        raise yarpgpu.ImageError(f"cannot write an animation to {path}; use .gif, .webp or .png") from None
