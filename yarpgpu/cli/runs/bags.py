"""ROS bags as the command names them. Telling a bag from other paths imports nothing."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yarpgpu.errors import ArgumentError
from yarpgpu.media import files

if TYPE_CHECKING:
    from yarpgpu.ros import BagSource

SUFFIXES = (".bag", ".mcap", ".db3")
STORAGES = {"mcap": "mcap", "db3": "sqlite3"}
"""Of a ROS 2 folder, by `--format`."""


def is_bag(path: Path) -> bool:
    """A bag's folder may have lost its metadata.yaml. A folder of pictures may have one, or a bag's file."""
    if path.is_dir():
        with contextlib.suppress(OSError):
            held = list(path.iterdir())
            return any(each.suffix in SUFFIXES[1:] for each in held) and (
                path / "metadata.yaml" in held or not any(map(_is_footage, held))
            )
    return path.name.endswith((*SUFFIXES, ".bag.active"))


def _is_footage(path: Path) -> bool:
    return files.is_video(path) or path.suffix.lower() in {
        ".npy",
        *files.RAW_SUFFIXES,
        *files.image_suffixes(),
    }


def is_output(name: str, kind: str | None) -> bool:
    return name.endswith(SUFFIXES) or kind in STORAGES


def probe(path: Path, topic: str | None, option: str = "topic", info: str | None = None) -> BagSource:
    """A source that tells the topic's own type. `option` is how the user chooses a topic."""
    from yarpgpu.ros import BagSource

    try:
        return BagSource(path, topic, info=info)
    except ArgumentError as error:
        raise ArgumentError(str(error).replace("one with topic:", f"one with {option}:")) from None


def camera_of(
    path: Path, topic: str | None, option: str = "topic", info: str | None = None
) -> Callable[[], Any] | None:
    """For a bag, a function that gives its calibration."""

    @functools.cache
    def calibration() -> Any:
        found = probe(path, topic, option, info)
        if found.calibration is None:
            raise ArgumentError(
                f"{path} has no calibrated CameraInfo beside {found.topic}; name a file, as in "
                "undistort(camera.yaml)"
            )
        return found.calibration

    return calibration if is_bag(path) else None
