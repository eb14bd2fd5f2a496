"""Reads an .ini file as sections of settings that remember their line, for error messages."""

from __future__ import annotations

import contextlib
import difflib
import functools
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

from yarpgpu.config.ini import IniLoader
from yarpgpu.config.reader import Reader, Row
from yarpgpu.config.values import Value
from yarpgpu.errors import ArgumentError, ConfigError, Error

_T = TypeVar("_T")
Place: TypeAlias = Callable[[str], ConfigError]
"""Makes a ConfigError that points at a line."""

_FLAGS = {"": True, "true": True, "yes": True, "on": True, "1": True}
_FLAGS |= dict.fromkeys(("false", "no", "off", "0"), False)
# The .ini syntax would take a chain's parentheses and commas for its own, so a chain gets quotes.
_BARE_CHAIN = re.compile(
    r"""^([ \t]*program[ \t=]+)(?![ \t='])(?=[^\n#;]*(?:\w\(|\|))([^\n"#;]*[^\s"#;])(?=\s*$|[ \t]+[#;])""",
    re.MULTILINE | re.IGNORECASE,
)


class IniSetting(NamedTuple):
    key: str
    values: list[Value]
    place: Place
    file: Path

    @property
    def words(self) -> list[str]:
        return [value.asString() if value.isString() else value.toString() for value in self.values]

    @property
    def word(self) -> str:
        if len(self.words) != 1 or not self.words[0]:
            quotes = ", in quotes if it has spaces or commas" * (len(self.words) > 1)
            raise self.place(
                f"{self.key} has {' '.join(self.words) or 'no value'}; give it one value{quotes}"
            )
        return self.words[0]

    @property
    def path(self) -> Path:
        word = self.word
        if not self.values[0].isString():  # 007 has become 7 by now.
            raise self.place(f"the path of {self.key} reads as the number {word}; put it in quotes")
        return self.file.parent / Path(word).expanduser()


class IniSection:
    """Each getter removes its setting, so the settings that remain at the end are unknown ones."""

    def __init__(self, kind: str, name: str, place: Place) -> None:
        self.kind, self.name, self.place = kind, name, place
        self.settings: list[IniSetting] = []
        self.variables: set[str] = set()
        """The keys that a `$` has referred to."""
        self._asked: list[str] = []

    def __str__(self) -> str:
        return f"[{self.kind} {self.name}]"

    def peek(self, key: str) -> IniSetting | None:
        """Unlike the getters, this leaves the setting."""
        return next((setting for setting in self.settings if plain_key(setting.key) == key), None)

    def take_all(self, key: str) -> list[IniSetting]:
        self._asked.append(key)
        found = [setting for setting in self.settings if plain_key(setting.key) == key]
        self.settings = [setting for setting in self.settings if plain_key(setting.key) != key]
        return found

    def take(self, key: str) -> IniSetting | None:
        found = self.take_all(key)
        if len(found) > 1:
            raise found[1].place(f"{key} is set twice; keep one")
        return found[0] if found else None

    def need(self, key: str, example: str) -> IniSetting:
        if setting := self.take(key):
            return setting
        raise self.missing([key], f"{self} has no {key}; add a line such as `{key} {example}`")

    def missing(self, keys: Collection[str], problem: str) -> ConfigError:
        """An error that points at a misspelling of one of `keys`, or else at the section's header."""
        for setting in self.settings:
            if close := difflib.get_close_matches(plain_key(setting.key), keys, 1, 0.7):
                return setting.place(f"{self} has no key {setting.key!r}; did you mean {close[0]}?")
        return self.place(problem)

    def text(self, key: str) -> str | None:
        return setting.word if (setting := self.take(key)) else None

    def parsed(self, key: str, parse: Callable[[str], _T]) -> _T | None:
        """`parse` gets the setting's words as one string, and may raise ValueError or ArgumentError."""
        if not (setting := self.take(key)):
            return None
        try:
            return parse(" ".join(setting.words))
        except (ValueError, ArgumentError) as error:
            raise setting.place(f"{key}: {error}") from None

    def count(self, key: str, least: int = 1) -> int | None:
        def parse(text: str) -> int:
            if not (text.isascii() and text.isdigit() and int(text) >= least):
                raise ValueError(f"{text!r} is not a whole number of {least} or more; give one")
            return int(text)

        return self.parsed(key, parse)

    def choice(self, key: str, allowed: Collection[str]) -> str | None:
        return self.parsed(key, functools.partial(choose, allowed))

    def flag(self, key: str) -> bool:
        def parse(text: str) -> bool:
            if text.lower() not in _FLAGS:
                raise ValueError(f"{text!r} is neither true nor false; give one of them")
            return _FLAGS[text.lower()]

        return bool(self.parsed(key, parse))

    def unknown(self, setting: IniSetting, also: Collection[str] = ()) -> ConfigError:
        known = list(dict.fromkeys([*self._asked, *also]))
        close = difflib.get_close_matches(plain_key(setting.key), known, 1)
        remedy = f"did you mean {close[0]}?" if close else f"its keys are {', '.join(known)}"
        return setting.place(f"{self} has no key {setting.key!r}; {remedy}")


def plain_key(key: str) -> str:
    return key.lower().replace("-", "_")


def choose(allowed: Collection[str], text: str) -> str:
    if plain_key(text) not in allowed:
        raise ValueError(f"{text!r} is unknown; use {' or '.join(allowed)}")
    return plain_key(text)


@contextlib.contextmanager
def pointing_at(place: Place) -> Iterator[None]:
    """Give a place to errors that have none."""
    try:
        yield
    except Error as error:
        if isinstance(error, ConfigError) and error.line is not None:
            raise
        raise place(str(error)) from error


def read_sections(path: Path, kinds: Collection[str]) -> tuple[IniSection, list[IniSection]]:
    """The top level, and each `[kind name]`. A name stands for one section, whatever its kind."""
    loader = _Loader(path, kinds)
    loader.read_file(path)
    return loader.top, list(loader.sections.values())


class _Loader(IniLoader):
    """Unlike a Property, this keeps each setting's line, and keeps a setting that a later one repeats."""

    def __init__(self, path: Path, kinds: Collection[str]) -> None:
        super().__init__({}, {})
        self.top = IniSection("", "", lambda problem: ConfigError(f"{path}: {problem}"))
        self.sections: dict[str, IniSection] = {}
        self._allowed = kinds
        self._latest = self.top

    def read_text(self, text: str, origin: str = "") -> None:
        super().read_text(_BARE_CHAIN.sub(r'\1"\2"', text), origin)

    def _open_group(self, names: list[str], fail: Place) -> list[Value]:
        kind, name = names[0].lower(), names[-1]
        if kind not in self._allowed or len(names) != 2:
            forms = " or ".join(
                f"[{kind} NAME]" for kind in ([kind] if kind in self._allowed else self._allowed)
            )
            raise fail(f"[{' '.join(names)}] is no part of a pipeline; write {forms}")
        section = self._latest = self.sections.setdefault(name, IniSection(kind, name, fail))
        # Only an [include] may be added to.
        if section.kind != kind or (section.settings and section.settings[-1].file == self._open_files[-1]):
            raise fail(f"there is a {section} already; choose another name")
        # The key includes the kind, so that a stage and a variable may have the same name.
        return super()._open_group([f"{kind} {name}"], fail)

    def _lookup(self, name: str) -> str | list[Value] | None:
        self.top.variables.add(name)
        return super()._lookup(name)

    def _store(self, entries: list[Row], reader: Reader, start: int) -> None:
        super()._store(entries, reader, start)
        in_section = self._group is not None or len(self._outer) > 1
        place = functools.partial(reader.error, at=start)
        numbers = {value.asInt64() for entry in entries for value in entry.values if value.isInt32()}
        for padded in re.findall(r"(?<![\w./])0+[1-7][0-7]+(?![\w./])", reader.text[start : reader.at]):
            if in_section and int(padded, 8) in numbers:
                raise place(
                    f"{padded} would be octal, {int(padded, 8)}; drop the zero, or put a name in quotes"
                )
        settings = (self._latest if in_section else self.top).settings
        settings += [IniSetting(key, values, place, self._open_files[-1]) for key, values, _ in entries]
