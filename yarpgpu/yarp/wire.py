"""Reads an image off a connection, and checks its header.

YARP's own `Image.read` trusts the header, and ends the process if it is not an image's. Nothing can be peeked
at, and reading each message as a Bottle first takes thirty times as long.
"""

from __future__ import annotations

import ctypes
import struct
from typing import Any, NamedTuple

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PixelType
from yarpgpu.media import yarp_bindings as bindings
from yarpgpu.media import yarp_images as images
from yarpgpu.media.memory import Allocate

# As in yarp/os/Bottle.h.
_INT32, _STRING, _VOCAB, _BLOB, _LIST, _DICT = 1, 4, 9, 12, 256, 512
_NUMBER_BYTES = {32: 1, 64: 2, _INT32: 4, _VOCAB: 4, 128: 4, 17: 8, 10: 8}
# As in yarp/sig/ImageNetworkHeader.h: the Bottle `[mat] [rgb] (depth bytes quantum width height) {pixels}`.
_HEADER = struct.Struct("<15i")
_MAT = int.from_bytes(b"mat", "little")
_FIXED_WORDS = {0: _LIST, 2: _VOCAB, 3: _MAT, 4: _VOCAB, 6: _LIST | _INT32, 7: 5, 13: _BLOB}
_DEFAULT_QUANTUM = 8
_SKIP_BYTES = 1 << 16


class Header(NamedTuple):
    code: int
    size: int
    quantum: int
    width: int
    height: int


class WireMessage:
    """A ConnectionReader's current message. Its methods raise EOFError if the connection ends early."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        size = connection.getSize()
        # Over mjpeg and unix_stream the size is zero, less what YARP has read. That of text counts letters.
        self._left: int | None = size if 0 < size < 1 << 63 and not connection.isTextMode() else None
        self._words: list[int] = []
        """The words of the header that have been read."""
        connection.convertTextMode()

    def header(self) -> Header | None:
        """None if the message is no image."""
        words = self._words
        if self._left is not None and self._left >= _HEADER.size:
            words += _HEADER.unpack(self._bytes(_HEADER.size))
        elif self._left is not None or self._connection.getReference() is not None:
            return None
        for index in range(_HEADER.size // 4):
            if index == len(words):  # With no size, only the words so far say that another follows.
                words.append(self._word())
            if words[index] != _FIXED_WORDS.get(index, words[index]) or (index == 1 and words[index] < 4):
                return None
        size, quantum, width, height, _, length = words[9:]
        if size != length or min(size, width, height) < 0 or (self._left is not None and size > self._left):
            return None
        # YARP ignores the upper half of the quantum, and takes the depth from the pixel code.
        return Header(words[5], size, quantum & 0x7FFF or _DEFAULT_QUANTUM, width, height)

    def pixels(self, header: Header, pixel: PixelType, allocate: Allocate) -> Array | None:
        """A view of the pixels without their padding, or None if the header contradicts itself."""
        row = header.width * pixel.bpp
        row += -row % header.quantum
        if row * header.height != header.size:
            return None
        data = allocate((header.size,))
        self._read(data.ctypes.data, header.size)
        self._words[-1] = 0  # No pixels are left to skip.
        shape, strides = images.layout(pixel, header.width, header.height, row)
        return np.ndarray(shape, pixel.dtype, data, 0, strides)

    def skip_rest(self) -> None:
        """Skip the unread bytes, which YARP would take for the start of the next message.

        Over unix_stream, a message that is neither an image nor a Bottle closes its connection.
        """
        if self._left is not None:
            self._skip(self._left)
        elif self._words and not self._connection.isTextMode() and not self._skip_bottle():
            self._connection.requestDrop()

    def _skip_bottle(self) -> bool:
        """Skip a message of unknown size by following its structure. Returns False if it is no Bottle."""
        words = self._words[::-1]

        def word() -> int:
            return words.pop() if words else self._word()

        def skip(size: int) -> None:
            known = min(len(words), size // 4)
            del words[len(words) - known :]
            self._skip(size - 4 * known)

        lists = [(0, 1)]  # The tag of all items, or 0 where each has its own; and how many are left.
        while lists:
            tag, count = lists.pop()
            if count < 1:
                continue
            if tag in _NUMBER_BYTES:
                skip(count * _NUMBER_BYTES[tag])
                continue
            lists.append((tag, count - 1))
            tag = tag or word()
            if tag in _NUMBER_BYTES:
                skip(_NUMBER_BYTES[tag])
            elif tag in (_STRING, _BLOB):
                skip(max(0, word()))
            elif _LIST <= tag < _DICT:
                lists.append((tag - _LIST, word()))
            elif tag in (_DICT, _DICT | _LIST):
                lists.append((0, 1))
            else:
                return False
        return True

    def _word(self) -> int:
        return int.from_bytes(self._bytes(4), "little", signed=True)

    def _skip(self, size: int) -> None:
        for start in range(0, size, _SKIP_BYTES):
            self._bytes(min(size - start, _SKIP_BYTES))

    def _bytes(self, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self._read(ctypes.addressof(data), size)
        return data.raw

    def _read(self, address: int, size: int) -> None:
        if not bindings.read_block(self._connection, address, size):
            raise EOFError
        if self._left is not None:
            self._left -= size
