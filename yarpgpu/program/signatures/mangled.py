"""Demangles a C++ name within bounds.

A name refers back to its own parts, so 300 characters can stand for a tree of 2**30 nodes. itanium_demangler
has no limit and no public hook for one, hence the use of its cursor.
"""

from __future__ import annotations

import functools
import re
from typing import Any

import itanium_demangler

from yarpgpu.base.limits import NESTING

_ADDRESS = re.compile("(Xad)?L_Z")
_SIZE_PER_CHARACTER = 500
_MOST_PARTS = 2000  # Each new part is compared with all before it.


class _Cursor(itanium_demangler._Cursor):  # type: ignore[misc]
    _raw: str
    _pos: int

    def __init__(self, symbol: str) -> None:
        super().__init__(symbol)
        self._room = _SIZE_PER_CHARACTER * len(symbol)
        self._argument = ""

    def measure(self, node: Any, depth: int = 0) -> None:
        """Raises OverflowError once the parts measured so far are too large or too deep."""
        self._room -= len(node) if isinstance(node, str) else 1
        # A level of C++ is a node and the tuple of its children.
        if self._room < 0 or depth > 2 * NESTING or len(self._substs) > _MOST_PARTS:
            raise OverflowError
        if isinstance(node, tuple | list):
            for child in node:
                self.measure(child, depth + 1)

    def add_subst(self, node: Any) -> None:
        self.measure(None)
        super().add_subst(node)

    def resolve_subst(self, number: int) -> Any:
        self.measure(node := super().resolve_subst(number))
        return node

    def match(self, pattern: Any) -> Any:
        """The library reads no function or variable as a template's argument, so it gets a `(void)name`."""
        starts_argument = pattern in (itanium_demangler._TYPE_RE, itanium_demangler._EXPR_PRIMARY_RE)
        if starts_argument and (address := _ADDRESS.match(self._raw, self._pos)):
            self._pos = address.end()
            self.measure(name := itanium_demangler._parse_name(self))
            while not self.accept("E"):
                if itanium_demangler._parse_type(self) is None:
                    raise ValueError
            self._pos += bool(address[1])
            self._raw = f"{self._raw[: self._pos]}Lv{self._raw[self._pos :]}"
            self._argument = str(name)
        return super().match(pattern)

    def advance_until(self, end: str) -> Any:
        argument, self._argument = self._argument, ""
        return argument or super().advance_until(end)


@functools.lru_cache(16)
def demangle(symbol: str) -> Any:
    """A tree that `str` can print, or None."""
    try:
        tree = itanium_demangler._expand_arg_packs(_parse(symbol))
        str(tree)
    except Exception:  # It has no error of its own: lambdas and bad names raise anything from KeyError up.
        return None
    return tree


def _parse(symbol: str) -> Any:
    cursor = _Cursor(symbol)
    cursor.measure(tree := itanium_demangler._parse_mangled_name(cursor))
    return tree
