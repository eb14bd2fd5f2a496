"""CUDA's `printf`, whose arguments lie in a buffer, each aligned to its size.

Widths count bytes, as in C. Latin-1 carries the bytes through Python's string formatting unchanged.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable
from fractions import Fraction

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t)?([diouxXcspfFeEgGaA%])", re.A)
_MAX_WIDTH = 1 << 16


def render(
    template: bytes, fetch: Callable[[int, int], bytes], string_at: Callable[[int, int], bytes]
) -> tuple[bytes, int]:
    """The text and the number of arguments.

    `fetch(offset, size)` reads the argument buffer, and `string_at(address, limit)` a string; -1 is no limit.
    """
    position = taken = 0

    def take(code: str) -> int | float:
        nonlocal position, taken
        size = struct.calcsize(code)
        position += -position % size + size
        taken += 1
        value: int | float = struct.unpack(code, fetch(position - size, size))[0]
        return value

    def extent(text: str) -> int:
        return max(-_MAX_WIDTH, min(_MAX_WIDTH, int(take("<i") if text == "*" else text[:9] or 0)))

    def convert(match: re.Match[str]) -> str:
        flags, width_text, precision_text, length, kind = match.groups()
        if kind == "%":
            return "%"
        width = extent(width_text)
        precision = -1 if precision_text is None else max(-1, extent(precision_text))
        sign = "+" if "+" in flags else " " if " " in flags else ""
        zeros, alternate = "0" in flags, "#" in flags

        if kind == "c":
            prefix, digits, zeros = "", chr(int(take("<I")) & 255), False
        elif kind == "s":
            prefix, digits, zeros = "", string_at(int(take("<Q")), precision).decode("latin-1"), False
        elif kind == "p":
            address = int(take("<Q"))
            prefix, digits, zeros = "", hex(address) if address else "(nil)", False
        elif kind in "diouxX":
            bits = {None: 32, "hh": 8, "h": 16}.get(length, 64)
            number = int(take("<Q" if bits == 64 else "<I")) % (1 << bits)
            if kind in "di" and number >> bits - 1:
                sign, number = "-", (1 << bits) - number
            prefix, digits = _integer(number, kind, precision, alternate)
            prefix, zeros = sign if kind in "di" else prefix, zeros and precision < 0
        else:
            value = take("<d")
            prefix, digits = _real(abs(value), kind, precision, alternate)
            prefix = ("-" if math.copysign(1, value) < 0 else sign) + prefix
            zeros = zeros and math.isfinite(value)

        if "-" in flags or width < 0:
            return (prefix + digits).ljust(abs(width))
        return (prefix + digits.rjust(zeros * (width - len(prefix)), "0")).rjust(width)

    return _CONVERSION.sub(convert, template.decode("latin-1")).encode("latin-1"), taken


def _integer(number: int, kind: str, precision: int, alternate: bool) -> tuple[str, str]:
    """The prefix that padding with zeros comes after, and the digits."""
    digits = (format(number, "d" if kind in "iu" else kind) if number or precision else "").zfill(precision)
    if alternate and kind == "o" and not digits.startswith("0"):
        return "0", digits
    return "0" + kind if alternate and number and kind in "xX" else "", digits


def _real(value: float, kind: str, precision: int, alternate: bool) -> tuple[str, str]:
    if kind not in "aA" or not math.isfinite(value):
        letter = {"a": "f", "A": "F"}.get(kind, kind)
        return "", format(value, f"{'#' * alternate}.{6 if precision < 0 else precision}{letter}")
    whole, fraction, exponent = re.split("[.p]", value.hex()[2:])
    places = len(fraction.rstrip("0")) if precision < 0 else precision
    rounded = round(Fraction(int(whole + fraction, 16) * 16**places, 16 ** len(fraction)))
    digits = f"{rounded:0{places + 1}x}"
    text = f"{digits[0]}{'.' * (alternate or places > 0)}{digits[1:]}p{exponent}"
    return "0" + ("x" if kind == "a" else "X"), text if kind == "a" else text.upper()
