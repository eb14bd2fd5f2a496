"""Writes a new bag of any kind, and keeps the room on the disk that closing it needs."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sqlite3
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from yarpgpu.errors import ImageError
from yarpgpu.media import files
from yarpgpu.ros import library
from yarpgpu.ros.messages import INFO, SECOND

_BUFFERED = 1 << 20
"""The library holds up to this many bytes of messages, and writes them with the next."""
_RESERVE = _BUFFERED + (256 << 10)
_INDEX_BYTES = 160
"""For each message, at most."""
_VERSION = 8
"""Of metadata.yaml. Version 9 has a form of QoS that releases before Jazzy cannot read."""


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise ImageError(f"{path} exists already, and a bag is never overwritten; choose another name")


class BagWriter:
    """`storage` is "ros1", "mcap" or "sqlite3". Raises ImageError. `close` is due even after an error."""

    def __init__(self, path: Path, storage: str, is_folder: bool) -> None:
        self.path, self._storage, self._is_folder = path, storage, is_folder
        self._types = library.types(storage == "ros1")
        self._writer: Any = None
        self._connections: dict[str, Any] = {}
        self._counts: dict[str, int] = {}
        self._is_sound = True
        """False once a write has failed part of the way."""
        self._temporaries = contextlib.ExitStack()
        self._lock = threading.RLock()

    def open(self) -> None:
        refuse_existing(self.path)
        with self._explaining():
            self._reserve = tempfile.TemporaryFile(dir=self.path.parent)  # noqa: SIM115
            self._temporaries.push(self._reserve)
            self._make_room(0)
            if self._storage == "ros1":
                writer = library.load("rosbag1").Writer(self.path)
                writer.open()
            else:
                writer = self._open_ros2()
            self._writer = writer

    def _open_ros2(self) -> Any:
        """The library writes only folders, so a bare file is moved out of a hidden one while it is empty."""
        rosbag2, folder = library.load("rosbag2"), self.path
        if not self._is_folder:
            hidden = tempfile.TemporaryDirectory(prefix=".yarpgpu-", dir=self.path.parent)
            folder = Path(self._temporaries.enter_context(hidden), self.path.stem.strip(".") or "bag")
        writer = rosbag2.Writer(
            folder, version=_VERSION, storage_plugin=rosbag2.StoragePlugin[self._storage.upper()]
        )
        writer.path = library.uri_safe(folder)
        writer.open()
        if self._storage == "sqlite3":  # As in ROS's own recorder.
            writer.storage.conn.executescript("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF")
        if not self._is_folder:
            try:
                self.path.touch(exist_ok=False)
                Path(writer.storage.path).replace(self.path)
            except OSError:
                writer.abort()
                raise
        return writer

    def write(
        self, stamp: int, frame_id: str, recorded: int, *messages: tuple[str, str, dict[str, Any]]
    ) -> None:
        """Write messages with one header, or none of them. Each is a topic, a type and fields."""
        if not (0 <= stamp < SECOND << 31 and 0 <= recorded < SECOND << 32):
            raise ImageError(
                f"cannot write {self.path}: ROS has no time {stamp / SECOND:g} s; use 0 to 2**31"
            )
        parts = [
            (topic, type, self._serialized(topic, type, fields, stamp, frame_id))
            for topic, type, fields in messages
        ]
        with self._lock, self._explaining():
            self._make_room(sum(len(data) for *_, data in parts))
            self._is_sound = False
            for topic, type, data in parts:
                if topic not in self._connections:
                    self._connections[topic] = self._writer.add_connection(topic, type, typestore=self._types)
                self._writer.write(self._connections[topic], recorded, data)
                self._counts[topic] = self._counts.get(topic, 0) + 1
            if self._storage == "sqlite3":  # The library commits only as it closes.
                self._writer.storage.conn.commit()
            self._is_sound = True

    def close(self, *, keep_empty: bool = True) -> None:
        with self._lock, self._explaining(), self._temporaries:
            writer, self._writer = self._writer, None
            if writer is None:
                return
            try:
                self._reserve.close()
                if self._is_sound:
                    writer.close()
            finally:
                writer.abort()
            if not (self._counts or keep_empty):
                for path in list(self.path.iterdir()) if self._is_folder else [self.path]:
                    path.unlink()
                if self._is_folder:
                    self.path.rmdir()

    def abandon(self) -> None:
        """Close it from another thread, as the process exits with a kernel that hangs. SQLite's connection
        refuses that, but has committed every frame.
        """
        if self._lock.acquire(timeout=1):  # It is never released, so that no write follows.
            with contextlib.suppress(ImageError):
                self.close(keep_empty=False)

    def _make_room(self, size: int) -> None:
        """Take the room for a write and for closing, and give back that for the write."""
        reserve = _RESERVE + _INDEX_BYTES * sum(self._counts.values())
        room = reserve + _BUFFERED + size + size // 64
        if sys.platform == "linux":
            os.posix_fallocate(self._reserve.fileno(), 0, room)
        elif shutil.disk_usage(self.path.parent).free < room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.ftruncate(self._reserve.fileno(), reserve)

    def _serialized(self, topic: str, type: str, fields: dict[str, Any], stamp: int, frame_id: str) -> Any:
        make, is_ros1 = self._types.types, self._storage == "ros1"
        header = {"stamp": make["builtin_interfaces/msg/Time"](*divmod(stamp, SECOND)), "frame_id": frame_id}
        if is_ros1:
            header["seq"] = self._counts.get(topic, 0)
            fields = {name.upper() if len(name) == 1 else name: value for name, value in fields.items()}
        if type == INFO:
            fields = {**fields, "roi": make["sensor_msgs/msg/RegionOfInterest"](**fields["roi"])}
        message = make[type](**{**fields, "header": make["std_msgs/msg/Header"](**header)})
        return (self._types.serialize_ros1 if is_ros1 else self._types.serialize_cdr)(message, type)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ImageError(
                f"cannot write {self.path}: {error.strerror}; {files.write_remedy(error)}"
            ) from error
        except (
            sqlite3.Error,
            library.load("rosbag1").WriterError,
            library.load("rosbag2").WriterError,
        ) as error:
            raise ImageError(f"cannot write {self.path}: {error}; check the path and the disk") from error
