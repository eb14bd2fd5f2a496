"""A bag of any kind, whole or damaged, as channels and their messages."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from pathlib import Path
from typing import Any

import zstandard

from yarpgpu.errors import ImageError
from yarpgpu.media import files
from yarpgpu.ros import library
from yarpgpu.ros.scanning import Channel, NoBag, Record, scan

_REMEDIES = {
    ".bag": "`rosbag reindex` mends it",
    ".active": "`rosbag reindex` mends it",
    ".mcap": "`mcap recover` mends it",
    ".db3": "sqlite3's `.recover` mends it",
}


class Bag:
    """Holds no file open. Raises ImageError."""

    def __init__(self, path: Path) -> None:
        library.load("rosbag2")
        self.path = path
        self.counts: Counter[Channel] = Counter()
        self.nanoseconds = 0
        """From the first message of any topic to the last."""
        self.damage: ImageError | None = None
        """What opening it has shown. Reading may show more."""
        if not (path.is_file() or path.is_dir()):
            problem = "a bag is a file or a folder" if path.exists() else "it does not exist"
            raise ImageError(f"cannot read {path}: {problem}; check the path")
        self.files = [path]
        if path.is_dir():
            stored = (each for each in files.visible(path) if each.suffix in (".mcap", ".db3"))
            self.files = files.in_counting_order(stored)
        try:
            with self._reader() as reader:
                self.nanoseconds = max(0, reader.duration - 1)
                for connection in _connections(reader):
                    self.counts[self._channel(connection)] += connection.msgcount
                self._is_indexed = bool(getattr(reader, "compression_mode", None)) or all(
                    map(_is_read_in_full, _storages(reader))
                )
        except Exception as error:  # A damaged file raises nearly every kind.
            self._is_indexed = False
            if path.is_dir() and not self.files:
                raise ImageError(
                    f"cannot read {path}: it is no ROS 2 bag ({error}); check the path"
                ) from None
            if path.is_dir():
                has_list = (path / "metadata.yaml").exists()
                self.damage = self._explained(path, error if has_list else "it has no metadata.yaml")
        if not self._is_indexed:
            self._count()

    def records(self, channels: Collection[Channel]) -> Generator[Record, None, None]:
        """In the order of recording. Raises ImageError after the last that it can read."""
        if not self._is_indexed:
            yield from (record for record in self._scanned() if record.channel in channels)
            if self.damage:
                raise self.damage.with_traceback(None)  # An old traceback would keep a frame of each lap.
            return
        try:
            with self._reader() as reader:
                wanted = [each for each in _connections(reader) if self._channel(each) in channels]
                with contextlib.closing(reader.messages(wanted)) as messages:
                    for connection, nanoseconds, data in messages:
                        yield Record(self._channel(connection), nanoseconds, data)
        except Exception as error:
            raise self._explained(self.path, error) from error

    def _reader(self) -> Any:
        if self.path.suffix == ".bag" and not self.path.is_dir():
            return library.load("rosbag1").Reader(self.path)
        return library.load("rosbag2").Reader(library.uri_safe(self.path))

    def _channel(self, connection: Any) -> Channel:
        encoding = getattr(connection.ext, "serialization_format", "ros1")
        return Channel(
            connection.topic, connection.msgtype * (encoding in ("cdr", "ros1")), encoding == "ros1"
        )

    def _count(self) -> None:
        self.counts.clear()
        first = None
        for record in self._scanned():
            first = record.nanoseconds if first is None else first
            self.counts[record.channel] += 1
            self.nanoseconds = max(self.nanoseconds, record.nanoseconds - first)
        if self.damage and not self.counts:
            raise self.damage

    def _scanned(self) -> Iterator[Record]:
        for file in self.files:
            try:
                yield from scan(file)
            except Exception as error:
                self.damage = self._explained(file, error)

    def _explained(self, path: Path, cause: object) -> ImageError:
        if isinstance(cause, NoBag):
            return ImageError(f"cannot read {path}: {cause}; check what wrote it")
        if not path.exists() or (isinstance(cause, OSError) and cause.strerror):
            problem = getattr(cause, "strerror", None) or "it has gone"
            return ImageError(f"cannot read {path}: {problem}; check the path and the disk")
        remedies = [_REMEDIES[path.suffix]] if path.suffix in _REMEDIES else []
        if self.path.is_dir():
            remedies.append("`ros2 bag reindex` writes the folder's metadata.yaml again")
        remedy = ", and ".join(remedies) or "copy it again"
        return ImageError(f"{path} is damaged or cut off ({str(cause).rstrip('.')}); {remedy}")


def _storages(reader: Any) -> list[Any]:
    storage = getattr(reader, "storage", reader)
    return getattr(storage, "storages", [storage])


def _connections(reader: Any) -> list[Any]:
    """Those of the files. The library skips, in silence, a topic whose QoS is unlike metadata.yaml's."""
    return [each for storage in _storages(reader) for each in storage.connections]


def _is_read_in_full(storage: Any) -> bool:
    """The library sees neither SQLite's log, nor MCAP chunks that have no index of their messages."""
    if storage.path.suffix == ".mcap":
        return any(chunk.message_index_offsets for chunk in storage.chunks)
    return not Path(str(storage.path) + "-wal").exists()


def parsed(record: Record) -> Any:
    data = record.data
    if data.startswith(zstandard.FRAME_HEADER) and not record.channel.is_ros1:  # Only metadata.yaml says so.
        data = zstandard.ZstdDecompressor().stream_reader(data).read()
    types = library.types(record.channel.is_ros1)
    parse = types.deserialize_ros1 if record.channel.is_ros1 else types.deserialize_cdr
    return parse(data, record.channel.type)
