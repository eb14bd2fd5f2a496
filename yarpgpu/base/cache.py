"""The disk cache of compiled code, shared by the core and the drivers. docs/limits.md gives its limits.

If the cache cannot be read or written, the caller compiles again. Entries get executed, so only those that no
other user could have written are read. An entry larger than a sixteenth of the cache is not kept. A lookup
opens one file; tidying is left to writers, which have just paid for a compilation.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import os
import re
import stat
import sys
import time
from pathlib import Path

import platformdirs

from yarpgpu.base.limits import MIB

_log = logging.getLogger(__name__)
_DIGEST_SIZE = hashlib.sha256().digest_size

_DEFAULT_MIB = 512
_MAX_ENTRIES = 8192
# Entries are split into shares by the first digit of their names, and a writer tidies only one share.
_SHARES = 16
_TOUCH_AFTER_SECONDS = 3600
# A partial file of this age is removed. If its writer lives after all, that one entry is not cached.
_ABANDONED_AFTER_SECONDS = 60
# $YARPGPU_CACHE may name a folder that holds other files too.
_OUR_FILE = re.compile(r"[0-9a-f]{64}(?:\.[0-9a-f]{16}\.partial)?")


def folder() -> Path:
    """$YARPGPU_CACHE, or else the user's cache folder. Raises OSError for a user without a home."""
    try:
        return Path(os.environ.get("YARPGPU_CACHE") or platformdirs.user_cache_dir("yarpgpu")).expanduser()
    except RuntimeError as error:
        raise OSError(f"{error} Set YARPGPU_CACHE.") from None


def key(*parts: str | bytes) -> str:
    """Name an entry by everything that its content depends on."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


@functools.cache
def code_key(*folders: Path) -> str:
    """A hash of the Python code in these folders. A version number would miss installs from git."""
    return key(*(path.read_bytes() for top in folders for path in sorted(top.rglob("*.py"))))


def read(name: str) -> bytes | None:
    """Return an entry, or None where it is missing, damaged or not the user's alone."""
    try:
        with open(path := _private(folder()) / name, "rb", opener=_open) as file:
            status = os.fstat(file.fileno())
            if not (
                stat.S_ISREG(status.st_mode) and _is_private(path, status) and status.st_size <= _share()
            ):
                return None
            digest, data = file.read(_DIGEST_SIZE), file.read()
            if time.time() - status.st_mtime > _TOUCH_AFTER_SECONDS:
                with contextlib.suppress(OSError):
                    os.utime(path)
    except OSError:
        return None
    return data if digest == _digest(name, data) else None


def write(name: str, data: bytes) -> None:
    """Store an entry atomically: a reader sees all of it or none."""
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        home = _private(folder())
        try:
            if _DIGEST_SIZE + len(data) <= _share():
                _store(home / name, _digest(name, data) + data)
        finally:
            _tidy(home, name[0])
    except OSError as error:
        _log.info("not cached: %s", error)


def _store(path: Path, content: bytes) -> None:
    """No fsync is needed: an entry that a power cut has damaged fails its digest."""
    partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb", opener=_open) as file:
            file.write(content)
        partial.replace(path)
    except BaseException:
        _remove(partial)
        raise


def _tidy(home: Path, digit: str) -> None:
    """Remove abandoned partial files, and the least recently used entries of one share."""
    entries = []
    for name in os.listdir(home):  # noqa: PTH208 (a Path for each of thousands of names takes too long)
        is_partial = name.endswith(".partial")
        if (is_partial or name[0] == digit) and _OUR_FILE.fullmatch(name):
            with contextlib.suppress(OSError):  # Another writer is tidying too.
                status = (home / name).lstat()
                if not is_partial:
                    entries.append((status.st_mtime_ns, status.st_size, name))
                elif time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
                    _remove(home / name)
    room = _share()
    for count, (_, size, name) in enumerate(sorted(entries, reverse=True)):
        room -= size
        if room < 0 or count >= _MAX_ENTRIES // _SHARES:
            _remove(home / name)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _open(path: str, flags: int) -> int:
    """Follows no link, and waits for no pipe."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0), 0o600)


def _digest(name: str, data: bytes) -> bytes:
    """The digest covers the name, so that one entry cannot pass for another."""
    return bytes.fromhex(key(name, data))


def _is_private(path: Path, status: os.stat_result) -> bool:
    if sys.platform == "win32":  # `stat` tells no owner there, and Windows keeps others out of a profile.
        return path.resolve().is_relative_to(Path.home().resolve())
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _private(home: Path) -> Path:
    """Refuse a folder that others can write to. Never chmod it: the user may have named a shared one."""
    if not _is_private(home, home.stat()):
        remedy = f"Move it under {Path.home()}" if sys.platform == "win32" else "Make it yours with mode 700"
        _warn_once(
            f"compiled code is not cached, since another user may write to {home}. "
            f"{remedy}, or set YARPGPU_CACHE to another folder."
        )
        raise PermissionError(f"{home} is not private")
    return home


def _share() -> int:
    """The bytes that one share may hold."""
    text = os.environ.get("YARPGPU_CACHE_MIB", "").strip() or str(_DEFAULT_MIB)
    if not re.fullmatch(r"[0-9]{1,12}", text):
        _warn_once(f"YARPGPU_CACHE_MIB is {text!r}, so {_DEFAULT_MIB} is used. Give a whole number of MiB.")
        text = str(_DEFAULT_MIB)
    return int(text) * MIB // _SHARES


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
