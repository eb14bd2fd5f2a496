"""CUDA's `printf`, whose arguments lie in a buffer, each aligned to its size."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t)?([diouxXcspfFeEgGaA%])")
_MAX_WIDTH = 1 << 16


def render(
    template: str, fetch: Callable[[int, int], bytes], string_at: Callable[[int], str]
) -> tuple[str, int]:
    """The text and the number of arguments. `fetch(offset, size)` reads the argument buffer."""
    position = taken = 0

    def take(code: str) -> int | float:
        nonlocal position, taken
        size = struct.calcsize(code)
        position += -position % size + size
        taken += 1
        value: int | float = struct.unpack(code, fetch(position - size, size))[0]
        return value

    def convert(match: re.Match[str]) -> str:
        flags, width_text, precision_text, length, kind = match.groups()
        if kind == "%":
            return "%"
        width = int(take("<i") if width_text == "*" else width_text[:9] or 0)
        precision = (
            -1
            if precision_text is None
            else int(take("<i") if precision_text == "*" else precision_text[:9] or 0)
        )
        flags, width, precision = (
            flags + "-" * (width < 0),
            min(abs(width), _MAX_WIDTH),
            min(precision, _MAX_WIDTH),
        )
        sign, prefix = "+" if "+" in flags else " " if " " in flags else "", ""
        zeros = "0" in flags

        if kind in "cs":
            text = chr(int(take("<I")) & 255) if kind == "c" else string_at(int(take("<Q")))
            sign, zeros, digits = "", False, text[:precision] if precision >= 0 else text
        elif kind in "diouxXp":
            bits = 64 if kind == "p" else {None: 32, "hh": 8, "h": 16}.get(length, 64)
            number = int(take("<Q" if bits == 64 else "<I")) % (1 << bits)
            if kind in "di" and number >> bits - 1:
                sign, number = "-", (1 << bits) - number
            digits = (
                format(number, {"i": "d", "u": "d", "p": "x"}.get(kind, kind)) if number or precision else ""
            )
            digits, sign, zeros = digits.zfill(precision), sign * (kind in "di"), zeros and precision < 0
            if kind == "p" or ("#" in flags and number and kind in "xX"):
                prefix = "0X" if kind == "X" else "0x"
            elif "#" in flags and kind == "o" and not digits.startswith("0"):
                prefix = "0"
        else:
            value = float(take("<d"))
            if kind in "aA":
                digits = re.sub(r"\.?0*p", "p", value.hex()).replace("0xp", "0x0p")
                digits = digits.upper() if kind == "A" else digits
            else:
                digits = format(value, f"{'#' * ('#' in flags)}.{6 if precision < 0 else precision}{kind}")
            sign, digits = "-" if digits[0] == "-" else sign, digits.lstrip("-")
            zeros = zeros and digits[0].isdigit()

        if "-" in flags:
            return (sign + prefix + digits).ljust(width)
        return (sign + prefix + digits.rjust(zeros * (width - len(sign + prefix)), "0")).rjust(width)

    return _CONVERSION.sub(convert, template), taken
