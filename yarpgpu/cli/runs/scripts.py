"""The Python functions that a pipeline file names, as in `python mine.py:invert`."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from yarpgpu.base.pixels import PIXEL_TYPES
from yarpgpu.cli.runs.sections import IniSetting
from yarpgpu.errors import Error, ProgramError
from yarpgpu.flow import Buffer, Component
from yarpgpu.flow.parts.ports import PortKind, PortLayout
from yarpgpu.flow.stages.functions import FunctionSink, FunctionStage


def stage(
    named: IniSetting, count: int, given: str | None, made: str | None, size: tuple[int, ...] | None
) -> Component:
    """`given` and `made` are the pixel types of its first input and of its result."""
    function = _function(named, ["image"] * count + ["out"])

    class Script(FunctionStage):
        def describe(self, *inputs: PortLayout) -> Mapping[str, PortKind]:
            if not (given and made and (size or given != made) and isinstance(inputs[0], Buffer)):
                return self.outputs
            pixel = PIXEL_TYPES[made]
            return {
                "out": Buffer(pixel.shape(*size or PIXEL_TYPES[given].size(inputs[0].shape)), pixel.dtype)
            }

    return Script(function, count, Buffer())


def sink(named: IniSetting) -> Component:
    return FunctionSink(_function(named, ["frame"]), 1)


def _function(named: IniSetting, parameters: list[str]) -> Callable[..., Any]:
    file, _, name = named.word.rpartition(":")
    if not (file and name.isidentifier()):
        raise named.place(f"{named.word!r} names no function; write FILE.py:FUNCTION")
    path = (named.file.parent / Path(file).expanduser()).resolve()
    if not path.is_file():
        raise named.place(f"there is no file {path}; check the path, which starts at this file's folder")
    with _explaining(path):
        function: Any = getattr(_module(path, path.stat().st_mtime_ns), name, None)
    try:
        inspect.signature(function).bind(*parameters)
        is_plain = not (inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function))
    except (TypeError, ValueError):
        is_plain = False
    if not is_plain:
        raise named.place(f"{path.name} has no plain function {name}({', '.join(parameters)}); define one")

    def call(*arguments: Any) -> Any:
        with _explaining(path):
            return function(*arguments)

    return call


@functools.cache
def _module(path: Path, version: int) -> ModuleType:
    """A file runs once, so that its functions share their globals."""
    loader = importlib.machinery.SourceFileLoader(f"yarpgpu_script_{len(sys.modules)}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    """Give the user's own exceptions their line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Error) or type(error).__module__.startswith("yarpgpu."):
            raise
        lines = [
            each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(path)
        ]
        place = f"{path}:{lines[-1]}" if lines else path
        raise ProgramError(f"{place}: {type(error).__name__}: {error}") from error
