"""Reads a bag's file from its start, without the index. A recorder that is killed leaves none.

Each scanner yields the messages that are whole, and then raises if the file is damaged.
"""

from __future__ import annotations

import bz2
import contextlib
import io
import sqlite3
import struct
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import lz4.frame
import zstandard

from yarpgpu.ros import library

_MCAP, _BAG = b"\x89MCAP0\r\n", b"#ROSBAG V2.0\n"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = 2, 3, 4, 5, 6
_BAG_MESSAGE, _BAG_CHUNK, _BAG_CHUNK_INFO, _BAG_CONNECTION = 2, 5, 6, 7
_PIECE = 16 << 20
# Streams, so that a chunk which is cut off still gives its first messages.
_UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {
    "": lambda file: file,
    "none": lambda file: file,
    "bz2": bz2.BZ2File,
    "lz4": lz4.frame.open,
    "zstd": lambda file: zstandard.ZstdDecompressor().stream_reader(file),
}


class Channel(NamedTuple):
    topic: str
    type: str
    is_ros1: bool


class Record(NamedTuple):
    channel: Channel
    nanoseconds: int
    """When it was recorded."""
    data: bytes


class NoBag(ValueError):
    pass


def scan(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        start = file.read(len(_BAG))
        if start.startswith(_MCAP):
            file.seek(len(_MCAP))
            if not (yield from _mcap(file, {}, {})):
                raise EOFError("it ends early")
        elif start == _BAG:
            yield from _bag(file)
        elif start == b"SQLite format":
            yield from _sqlite(path)
        else:
            raise NoBag("it is no ROS 1 bag, MCAP file or SQLite file" if start else "the file is empty")


def _channel(topic: str, type: str, is_ros1: bool) -> Channel:
    return Channel(topic, type if "/msg/" in type else type.replace("/", "/msg/"), is_ros1)


def _read(file: BinaryIO, size: int, *, whole: bool = True) -> bytes:
    """In pieces, since a damaged size may be far more than there is."""
    pieces = []
    while size and (piece := file.read(min(size, _PIECE))):
        pieces.append(piece)
        size -= len(piece)
    if size and whole:
        raise EOFError("it ends early")
    return b"".join(pieces)


def _number(file: BinaryIO, size: int) -> int:
    return int.from_bytes(_read(file, size), "little")


def _text(file: BinaryIO) -> str:
    return _read(file, _number(file, 4)).decode()


def _unpacked(compression: str, data: bytes) -> BinaryIO:
    if compression not in _UNPACKERS:
        raise ValueError(f"a chunk has the unknown compression {compression[:20]!r}")
    unpacked: BinaryIO = _UNPACKERS[compression](io.BytesIO(data))
    return unpacked


def _mcap(
    file: BinaryIO, schemas: dict[int, str], channels: dict[int, Channel]
) -> Generator[Record, None, bool]:
    """Returns whether it came to the footer."""
    while kind := file.read(1):
        body = io.BytesIO(_read(file, _number(file, 8), whole=kind[0] != _CHUNK))
        if kind[0] == _FOOTER:
            return True
        if kind[0] == _SCHEMA:
            key = _number(body, 2)
            schemas[key] = _text(body)
        elif kind[0] == _CHANNEL:
            key, type = _number(body, 2), schemas.get(_number(body, 2), "")
            topic, encoding = _text(body), _text(body)
            channels[key] = _channel(topic, type if encoding in ("cdr", "ros1") else "", encoding == "ros1")
        elif kind[0] == _MESSAGE:
            key, _, nanoseconds, _ = struct.unpack("<HIQQ", _read(body, 22))
            yield Record(channels[key], nanoseconds, body.read())
        elif kind[0] == _CHUNK:
            body.seek(28)
            compression, _ = _text(body), _number(body, 8)
            yield from _mcap(_unpacked(compression, body.read()), schemas, channels)
    return False


def _bag(file: BinaryIO) -> Iterator[Record]:
    header = library.load("rosbag1.reader").Header
    channels: dict[int, Channel] = {}
    unlisted = None
    """How many chunks the index has yet to list."""

    def records(source: BinaryIO) -> Iterator[Record]:
        nonlocal unlisted
        while start := source.read(4):
            fields = header.read(io.BytesIO(start + _read(source, int.from_bytes(start, "little"))))
            kind, size = fields.get_uint8("op"), _number(source, 4)
            if kind == _BAG_CHUNK:  # ROS writes its size only when it ends.
                compression = fields.get_string("compression")
                if size or compression != "none":
                    yield from records(_unpacked(compression, _read(source, size or 1 << 32, whole=False)))
                continue
            data = _read(source, size)
            if kind == _BAG_CONNECTION:
                type = header.read(io.BytesIO(struct.pack("<I", size) + data)).get_string("type")
                channels[fields.get_uint32("conn")] = _channel(fields.get_string("topic"), type, True)
            elif kind == _BAG_MESSAGE:
                yield Record(channels[fields.get_uint32("conn")], fields.get_time("time"), data)
            elif kind == _BAG_CHUNK_INFO and unlisted:
                unlisted -= 1
            elif "index_pos" in fields and fields.get_uint64("index_pos"):
                unlisted = fields.get_uint32("chunk_count")

    yield from records(file)
    if unlisted != 0:
        raise EOFError("it has no index" if unlisted is None else "it ends early")


def _sqlite(path: Path) -> Iterator[Record]:
    with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # Otherwise SQLite refuses a file that is too short.
        topics = database.execute("SELECT id, name, type FROM topics")
        channels = {key: _channel(name, type, False) for key, name, type in topics}
        # One row at a time, since a cursor reads ahead and would lose the row before the damage.
        query, last = "SELECT id, topic_id, timestamp, data FROM messages WHERE id = ?", 0
        following = "SELECT min(id) FROM messages WHERE id > ?"
        while (last := database.execute(following, (last,)).fetchone()[0]) is not None:
            _, key, nanoseconds, data = database.execute(query, (last,)).fetchone()
            yield Record(channels[key], nanoseconds, data)
