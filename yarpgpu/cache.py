"""The disk cache of compiled code, shared by the core and the drivers.

The cache only saves time: where it cannot be read or written, the caller compiles again.
"""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
from pathlib import Path

import platformdirs

_log = logging.getLogger(__name__)
_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    """$YARPGPU_CACHE, or else the user's cache folder."""
    return Path(os.environ.get("YARPGPU_CACHE") or platformdirs.user_cache_dir("yarpgpu"))


def key(*parts: str | bytes) -> str:
    """Name an entry by everything that its content depends on."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode("utf-8", "surrogateescape") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()


def read(name: str) -> bytes | None:
    """Return an entry, or None where it is missing or damaged."""
    try:
        stored = (folder() / name).read_bytes()
    except OSError:
        return None
    digest, data = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
    return data if hashlib.sha256(data).digest() == digest else None


def write(name: str, data: bytes) -> None:
    """Store an entry atomically: a reader sees all of it or none."""
    partial = folder() / f"{name}.{os.urandom(8).hex()}.partial"
    try:
        partial.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial.write_bytes(hashlib.sha256(data).digest() + data)
        partial.replace(partial.with_name(name))
    except OSError as error:
        _log.info("not cached: %s", error)
        with contextlib.suppress(OSError):
            partial.unlink()
