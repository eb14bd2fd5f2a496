"""What this process and those under it hold. Only Linux tells; elsewhere the test that asks is skipped."""

from __future__ import annotations

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

_PROC = Path("/proc")


def counts() -> dict[str, int]:
    return {
        "processes": len(_family()),
        "threads": len(list((_PROC / "self/task").iterdir())),
        "descriptors": len(list((_PROC / "self/fd").iterdir())),
    }


def resident_bytes() -> int:
    pages = sum(int(text.split()[1]) for _, text in _read("statm", _family()))
    return pages * mmap.PAGESIZE


def _family() -> list[int]:
    if not (_PROC / "self/statm").exists():
        pytest.skip("leaks are measured through /proc")
    everyone = [int(path.name) for path in _PROC.iterdir() if path.name.isdigit()]
    # The parent's id is the second field after the name, which may itself hold spaces and brackets.
    parents = {pid: int(text.rpartition(")")[2].split()[1]) for pid, text in _read("stat", everyone)}
    family = [os.getpid()]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return family


def _read(name: str, pids: list[int]) -> Iterator[tuple[int, str]]:
    for pid in pids:
        with contextlib.suppress(OSError):  # It has ended meanwhile.
            if text := (_PROC / str(pid) / name).read_text("utf-8", "replace"):
                yield pid, text
