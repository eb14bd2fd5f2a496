"""CUDA's `printf`. Its arguments lie in a buffer, each aligned to its size; the C library formats each."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from typing import Any

# Only these conversions reach `snprintf`. Any other, such as %n, is printed as it stands.
_CONVERSION = re.compile(rb"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|)([diouxXcspfFeEgGaA%])")
_MAX_WIDTH = 1 << 16
_LONGEST_NUMBER = 320
# Windows exports no `snprintf`. Apple's chips pass the variable arguments unlike those in this prototype.
_snprintf = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p)(
    ("PyOS_snprintf", ctypes.pythonapi)
)


def render(
    template: bytes, fetch: Callable[[int, int], bytes], string_at: Callable[[int, int], bytes]
) -> tuple[bytes, int]:
    """The text and the number of arguments.

    `fetch(offset, size)` reads the argument buffer, and `string_at(address, limit)` a string; -1 is no limit.
    """
    position = taken = 0

    def take(type_: Any) -> Any:
        nonlocal position, taken
        size = ctypes.sizeof(type_)
        position += -position % size + size
        taken += 1
        return type_.from_buffer_copy(fetch(position - size, size))

    def extent(text: bytes) -> int:
        number = take(ctypes.c_int).value if text == b"*" else int(text[:9] or 0)
        return max(-_MAX_WIDTH, min(_MAX_WIDTH, number))

    def convert(match: re.Match[bytes]) -> bytes:
        flags, width_text, precision_text, length, kind = match.groups()
        if kind == b"%":
            return b"%"
        width = extent(width_text)
        precision = -1 if precision_text is None else max(-1, extent(precision_text))
        if kind in b"diouxX":
            length = length if length in (b"", b"h", b"hh") else b"ll"  # On Windows, `long` has 32 bits.
            value = take(ctypes.c_int64 if length == b"ll" else ctypes.c_int)
        elif kind == b"s":
            length, value = b"", string_at(take(ctypes.c_uint64).value, precision)
        else:
            length, value = b"", take({b"c": ctypes.c_int, b"p": ctypes.c_uint64}.get(kind, ctypes.c_double))
        room = abs(width) + (len(value) if kind == b"s" else precision) + _LONGEST_NUMBER
        text = ctypes.create_string_buffer(room)
        size = _snprintf(text, room, b"%" + flags + b"*.*" + length + kind, width, precision, value)
        return text.raw[:size]

    return _CONVERSION.sub(convert, template), taken
