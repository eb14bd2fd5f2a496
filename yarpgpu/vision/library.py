"""The kit's precompiled kernels: one compressed file of PTX, keyed by the source and its headers."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import zstandard

from yarpgpu.program.files import SHIPPED

ARCHIVE = SHIPPED / "vision.ptx.zst"
_HEADERS = Path(__file__).parents[1] / "include" / "yarpgpu"


def key_of(text: str) -> str:
    """After an edit to a header, no precompiled kernel is found until `make progs` has run."""
    return hashlib.sha256(_headers() + text.encode()).hexdigest()[:16]


@cache
def precompiled() -> Mapping[str, bytes]:
    parts = zstandard.decompress(ARCHIVE.read_bytes()).split(b"\0")
    return dict(zip(map(bytes.decode, parts[::2]), parts[1::2], strict=True))


def save(kernels: Mapping[str, str]) -> None:
    """`kernels` has the PTX of each source."""
    parts = [part for text, ptx in sorted(kernels.items()) for part in (key_of(text), ptx)]
    ARCHIVE.write_bytes(zstandard.compress("\0".join(parts).encode(), 19))


@cache
def _headers() -> bytes:
    texts = (path.read_text(encoding="utf-8") for path in sorted(_HEADERS.rglob("*.cuh")))
    return hashlib.sha256("".join(texts).encode()).digest()
