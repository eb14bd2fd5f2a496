"""The command-line syntax: `--device cuda --size 640 480 --cam::fps 30`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from yarpgpu.config import spelling
from yarpgpu.config.reader import Reader
from yarpgpu.config.values import MAX_DEPTH, NULL_BOTTLE, TOO_DEEP, Bottle, Value

_OPTION = re.compile(r"--(?P<key>[^\s=:-][^\s=]*)(?:=(?P<value>.*))?", re.DOTALL)
_ONE_DASH = re.compile(r"[-\u2013\u2014][A-Za-z]")  # Word processors turn "--" into one long dash.


def read_command(arguments: Iterable[tuple[int, str]], settings: dict[str, Bottle]) -> None:
    """Add the settings of numbered arguments to `settings`."""
    readers = [Reader(text, f"argument {number} ({text[:40]!r})") for number, text in arguments]
    if readers and readers[-1].text == "--":
        readers.pop()
    starts = [index for index, reader in enumerate(readers) if reader.text.startswith("--")]
    ends = [*starts, len(readers)]
    for reader in readers[: ends[0]]:
        if reader.peek() != "(":
            raise reader.error("it belongs to no option; write --key value, with two dashes")
        settings.update((key, Bottle([key, *values])) for key, values, _ in reader.entries())
    for start, end in zip(starts, ends[1:], strict=True):
        _read_option(readers[start], readers[start + 1 : end], settings)


def argument_values(reader: Reader) -> list[Value]:
    """Read text that a shell has already split and unquoted: spaces and backslashes are its own."""
    if reader.text.startswith(("(", "{", "[", '"')):
        values = reader.values()
        if len(values) == 1 or all(value.isList() for value in values):
            return values
    value = reader.typed(reader.text.strip(), 0)
    return [Value(reader.text) if value.isString() else value]


def _read_option(option: Reader, arguments: list[Reader], settings: dict[str, Bottle]) -> None:
    match = _OPTION.fullmatch(option.text)
    if not match or not all(path := match["key"].split("::")):
        raise option.error("it is not an option; write --key value as two arguments, or --key=value")
    if len(path) > MAX_DEPTH:
        raise option.error(TOO_DEEP)
    _refuse_short_options(arguments, follow_value=match["value"] is not None)
    if match["value"] is not None:
        arguments = [Reader(match["value"], f"the value of {option.origin}"), *arguments]
    elif len(arguments) > 1 and arguments[0].text == "=":
        arguments = arguments[1:]
    values = [value for reader in arguments for value in argument_values(reader)]
    settings[path[0]] = _assign(settings.get(path[0], NULL_BOTTLE), path, values)


def _refuse_short_options(arguments: list[Reader], *, follow_value: bool) -> None:
    """`--flags -O3 -g` are values. Among other values, as in `--h 480 -w 640`, a dash was lost."""
    dashed = [r for r in arguments if _ONE_DASH.match(r.text) and not spelling.is_number(r.text)]
    if dashed and (follow_value or len(dashed) < len(arguments)):
        raise dashed[0].error(
            "it looks like an option with one dash; give it two, or put it in double quotes if it is a value"
        )


def _assign(group: Bottle, path: list[str], values: list[Value]) -> Bottle:
    """Return `group`, whose key is the first of `path`, with the values set at the end of the path."""
    if len(path) == 1:
        return Bottle([path[0], *values])
    old = group.findGroup(path[1])
    new = _assign(old, path[1:], values)
    members = [new if member.asList() is old else member for member in group.tail()]
    return Bottle([path[0], *members, *([new] if old.isNull() else [])])
