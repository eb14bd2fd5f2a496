"""Writes docs/api.md from the code's signatures and docstrings: python docs/api.py

A name is public if the manual shows it, or a release's manual did. So is all of `yarpgpu.driver`.
tests/manual/public_api.txt lists them, and this rewrites the part below the line NEW. At a release, move that
line to the end of the file.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
import importlib
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

from yarpgpu.cli import main

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/api.md"
LIST = ROOT / "tests/manual/public_api.txt"
NEW = "# Not yet released. docs/api.py writes the lines below.\n"

MODULES = {
    "yarpgpu": (),
    "yarpgpu.vision": (),
    "yarpgpu.flow": (),
    "yarpgpu.yarp": (),
    "yarpgpu.ros": (),
    "yarpgpu.preview": (),
    "yarpgpu.ray": (),
    "yarpgpu.program": ("build",),
    "yarpgpu.testing": (),
    "yarpgpu.driver": (),
    "yarpgpu_opengl": ("CudaBuffer", "buffer_of"),
}
"""With the names that may be public, where those are not its `__all__`."""

RETURNED = {
    "yarpgpu.compute.launch.kernel": ("BoundKernel",),
    "yarpgpu.compute.memory.futures": ("Future", "Event"),
    "yarpgpu.compute.memory.overlap": ("Upload",),
    "yarpgpu.compute.launch.graph": ("Graph",),
}
"""Classes that users get from calls, and never name."""

NOT_MADE_BY_USERS = {"DeviceArray", "Frame", "Kernel", "Program", *itertools.chain(*RETURNED.values())}
REACHED = {*NOT_MADE_BY_USERS, "LinkStats", "StageStats", "Stats"}
"""The manual shows these classes through their members, and need not name them."""
SHOWN_WHOLE = {"Bottle", "Property", "Value"}
"""The manual promises every method of these."""
INTERNAL = {"is_complete", "like", "known", "origins", "names_file", "marks"}
"""Members that only the core uses, though the manual has their names or shows their whole class."""
CACHE = ("key", "code_key", "read", "write")
"""What drivers use of `yarpgpu.driver.cache`."""
OPERATORS = ("__call__", "__getitem__", "__iter__", "__len__", "__contains__", "__enter__", "__dlpack__")


class Entry(NamedTuple):
    section: str
    name: str
    """"open", "IGPUDevice" or "IGPUDevice.load"."""
    signature: inspect.Signature | None
    about: str

    @property
    def key(self) -> str:
        return f"{self.section}.{self.name}"


def entries() -> Iterator[Entry]:
    modules = {importlib.import_module(name): names for name, names in (MODULES | RETURNED).items()}
    values = [getattr(module, name) for module, names in modules.items() for name in names or module.__all__]
    classes, seen = {value for value in values if isinstance(value, type)}, set()
    for module, names in modules.items():
        module_name = module.__name__
        section = module_name if module_name in MODULES else "returned"
        for name in names or sorted(module.__all__):
            value = getattr(module, name)
            if inspect.isfunction(value):
                yield Entry(section, name, _signature(value), inspect.getdoc(value) or "")
            elif section == "yarpgpu.driver" and inspect.ismodule(value):
                yield Entry(section, name, None, inspect.getdoc(value) or "")
                for member in CACHE:
                    function = getattr(value, member)
                    yield Entry(section, f"{name}.{member}", _signature(function), inspect.getdoc(function))
            elif not (inspect.isclass(value) and value.__module__.startswith("yarpgpu")):
                yield Entry(section, name, None, _constants().get(name, ""))
            elif value in seen:
                yield Entry(section, name, None, f"See [above](#{name.lower()}).")
            else:
                seen.add(value)
                yield Entry(section, name, _constructor(value), inspect.cleandoc(value.__doc__ or ""))
                if module_name != "yarpgpu.testing":  # Its methods are tests.
                    yield from _members(section, value, classes)


def _constructor(cls: type) -> inspect.Signature | None:
    if cls.__name__ in {*NOT_MADE_BY_USERS, "IGPUDevice"} or inspect.isabstract(cls):
        return None
    if issubclass(cls, tuple):
        return _bare(inspect.signature(cls))
    return _signature(cls.__init__, method=True) if inspect.isfunction(cls.__init__) else None


def _members(section: str, cls: type, listed: set[type]) -> Iterator[Entry]:
    """Its own and those of its private bases, but not what a listed base has."""
    inherited = [base for base in cls.__mro__[1:] if base in listed]
    own = [c for c in cls.__mro__ if c.__module__.startswith("yarpgpu") and c not in inherited]
    attributes = {name: about for each in own[::-1] for name, about in _attributes(each).items()}
    found = {name: value for each in own[::-1] for name, value in vars(each).items()} | attributes
    if dataclasses.is_dataclass(
        cls
    ):  # In the constructor's order, though `vars` has only those with defaults.
        found = attributes | found
    for name, value in found.items():
        member = f"{cls.__name__}.{name}"
        if (name.startswith("_") and name not in OPERATORS) or name in INTERNAL:
            continue
        if name == "on_drop" and cls.__name__ != "Droppable":
            continue
        if any(hasattr(base, name) or name in _attributes(base) for base in inherited):
            continue
        if name in attributes:
            yield Entry(section, member, None, attributes[name])
        elif isinstance(value, property | functools.cached_property):
            yield Entry(section, member, None, inspect.getdoc(value) or "")
        elif inspect.isfunction(function := inspect.unwrap(getattr(value, "__func__", value))):
            signature = _signature(function, method=not isinstance(value, staticmethod))
            yield Entry(section, member, signature, inspect.getdoc(function) or "")


def _attributes(cls: type) -> dict[str, str]:
    """Those that the class body or `__init__` sets, each with the string that follows it."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    bodies = [definition.body, *(f.body for f in definition.body if getattr(f, "name", "") == "__init__")]
    found = {}
    for statement, following in itertools.chain(*(zip(b, [*b[1:], None], strict=True) for b in bodies)):
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            name = ast.unparse(target)
            if statement not in definition.body:
                name = name[len("self.") :] if name.startswith("self.") else ""
            is_string = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            if name.isidentifier() and not name.startswith("_"):
                found[name] = inspect.cleandoc(following.value.value) if is_string else ""
    return found


@functools.cache
def _constants() -> dict[str, str]:
    """The string that follows each constant and alias that `yarpgpu.driver` may export."""
    paths = [*ROOT.glob("yarpgpu/contract/*.py"), *ROOT.glob("yarpgpu/base/*.py")]
    pairs = (pair for path in paths for pair in itertools.pairwise(ast.parse(path.read_text()).body))
    return {
        re.match(r"\w*", ast.unparse(statement))[0]: inspect.cleandoc(following.value.value)
        for statement, following in pairs
        if isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
    }


def _signature(function: Any, *, method: bool = False) -> inspect.Signature:
    signature = inspect.signature(function)
    return _bare(signature.replace(parameters=list(signature.parameters.values())[method:]))


class _Spelled(str):
    __repr__ = str.__str__


def _bare(signature: inspect.Signature) -> inspect.Signature:
    """With no annotations, and with defaults spelled alike in every version of Python."""

    def bare(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if default is not parameter.empty and not isinstance(default, str | int | float | tuple | None):
            default = _Spelled(default.__name__ if isinstance(default, type) else "...")
        return parameter.replace(annotation=parameter.empty, default=default)

    return inspect.Signature([bare(parameter) for parameter in signature.parameters.values()])


def present() -> dict[str, inspect.Signature | None]:
    """Every name, command and option that could be public, with its signature if it has one."""
    return {entry.key: entry.signature for entry in entries()} | dict.fromkeys(_options())


def _options() -> dict[str, list[str]]:
    """Each command and option, with the words that mean it: "yarpgpu run -o" has -o and --output."""
    context, found = click.Context(main), {}
    commands = {f"yarpgpu {name}": main.get_command(context, name) for name in main.list_commands(context)}
    for name, command in {"yarpgpu": main, **commands}.items():
        found[name] = [name.split()[-1]]
        for option in (each for each in command.params if isinstance(each, click.Option)):
            found |= {f"{name} {flag}": option.opts for flag in option.opts}
    return found


def shown() -> set[str]:
    """The names that stand in the code blocks and `code spans` of the other pages, or in the examples."""
    pages = {path.name: path for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if path != PAGE}
    code = _code_in(path for name, path in pages.items() if name != "architecture.md")
    code += "".join(path.read_text() for path in ROOT.glob("examples/*.py"))
    found = {key for key, words in _options().items() if any(_has(code, word) for word in words)}
    for entry in entries():
        owner, _, member = entry.name.partition(".")
        if entry.section == "yarpgpu.driver":
            is_shown = True
        elif not member:
            is_shown = owner in REACHED or _has(code, owner)
        else:
            is_implied = member in OPERATORS or owner in SHOWN_WHOLE
            is_used = is_implied or re.search(rf"(?m)(^|\.|def ){member}\b|\b{member}(\(| ?=)", code)
            is_shown = is_used and f"{entry.section}.{owner}" in found
        if is_shown:
            found.add(entry.key)
    return found


def _code_in(pages: Iterable[Path]) -> str:
    """Each span becomes a line of its own."""
    parts = (re.findall(r"(?s)```(.*?)```|`([^`]+)`", page.read_text()) for page in pages)
    return "\n".join(block or span for block, span in itertools.chain(*parts))


def _has(code: str, word: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){word}(?![\w-])", code))


def released() -> dict[str, str]:
    """Each name that a release's manual showed, with its signature then, or ""."""
    lines = LIST.read_text().partition(NEW)[0].splitlines()
    parts = (line.partition("(") for line in lines if not line.startswith("#"))
    return {name: bracket + rest for name, bracket, rest in parts}


def listing() -> str:
    now = present()
    lines = (f"{key}{now[key] or ''}\n" for key in sorted(shown() - released().keys()))
    return LIST.read_text().partition(NEW)[0] + NEW + "".join(lines)


def page() -> str:
    keys = shown() | released().keys()
    public = (entry for entry in entries() if entry.key in keys)
    lines = [
        "# API reference",
        "",
        "<!-- Written by docs/api.py from the docstrings. Change those, and run it again. -->",
        "",
        "These names stay in later releases, as do the [command](command.md)'s options. Other",
        "names are private, whatever their spelling. This page leaves out the type annotations.",
    ]
    for section, group in itertools.groupby(public, key=lambda entry: entry.section):
        lines += ["", "## What calls return" if section == "returned" else f"## `{section}`"]
        for name, items in itertools.groupby(group, key=lambda entry: entry.name.partition(".")[0]):
            head, *members = items
            lines += ["", f"### `{name}`"]
            lines += ["", f"`{name}{head.signature}`"] if head.signature is not None else []
            lines += ["", head.about] if head.about else []
            lines += ["", "| Member | Notes |", "|---|---|"] if members else []
            for member in members:
                call = (
                    f"{member.name.partition('.')[2]}{'' if member.signature is None else member.signature}"
                )
                lines.append(f"| `{call}` | {' '.join(member.about.split()).replace('|', '&#124;')} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    LIST.write_text(listing())
    PAGE.write_text(page())
