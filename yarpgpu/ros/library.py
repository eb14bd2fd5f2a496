"""Finds `rosbags`, and makes its objects."""

from __future__ import annotations

import functools
import importlib
from pathlib import Path, PosixPath
from typing import Any
from urllib.parse import quote

from yarpgpu.errors import SetupError


def load(module: str) -> Any:
    try:
        return importlib.import_module(f"rosbags.{module}")
    except ImportError as error:
        raise SetupError(
            f"bags need rosbags ({error}); install it with `pip install '.[ros]'` in a clone of yarpgpu"
        ) from None


@functools.cache
def types(is_ros1: bool) -> Any:
    """The image messages are alike in all releases, so a bag's own definitions are never parsed."""
    typesys = load("typesys")
    return typesys.get_typestore(typesys.Stores.ROS1_NOETIC if is_ros1 else typesys.Stores.ROS2_HUMBLE)


class _UriPath(PosixPath):
    def __format__(self, spec: str) -> str:
        return quote(bytes(self))


def uri_safe(path: Path) -> Path:
    """rosbags formats a path into SQLite's URI, where one with ?, # or % would name another file."""
    return _UriPath(path.absolute())
