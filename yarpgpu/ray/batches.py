"""The callable class for Ray Data's `map_batches`."""

from __future__ import annotations

import copyreg
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.compute.chain import Operation
from yarpgpu.compute.interface import IGPUDevice
from yarpgpu.compute.program import AnyProgram
from yarpgpu.config import Property
from yarpgpu.dev import polydriver
from yarpgpu.errors import ArgumentError
from yarpgpu.program.load import StrPath, as_folders
from yarpgpu.program.sources.source import macros
from yarpgpu.ray.parcel import Parcel
from yarpgpu.steps import ChainStep, chained, parse_steps


class _Work(NamedTuple):
    steps: list[Parcel | ChainStep | Operation]
    name: str
    device: str
    inputs: tuple[str, ...]
    output: str
    defines: dict[str, str]
    fmad: bool
    variables: dict[str, Any]
    binding: dict[str, Any]


def mapper(
    program: StrPath | Operation,
    *,
    device: polydriver.Config = "auto",
    column: str | Sequence[str] = "image",
    out_column: str | None = None,
    args: Sequence[Any] | None = None,
    variables: Mapping[str, Any] | None = None,
    out_shape: Sequence[int] | None = None,
    out_dtype: Any = None,
    threads: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    defines: Mapping[str, Any] | None = None,
    fmad: bool = False,
    include_dirs: Iterable[StrPath] = (),
) -> type:
    """Return a class for Ray Data's `map_batches` that executes `program` on each image of a column.

    `program` is a file, a chain as the command spells it, or operations of `yarpgpu.vision`.

    The program's files are read now, and travel with the class. Each actor opens `device` and loads them
    once. `column` names a column for each input of the program. The result replaces the first, unless
    `out_column` names another; other columns pass through. Sizes may differ from row to row. A refused image
    raises ArgumentError, and Ray Data's settings decide what follows.

    `fmad` is off, so that source gives the same floats on a GPU and on a CPU. The other arguments are those
    of `load`, `bind` and `setargument`. Those of the last two need a chain with just one program.
    """
    inputs = (column,) if isinstance(column, str) else tuple(column)
    if not inputs:
        raise ArgumentError(f"mapper: column is {column!r}; name one column, or one for each input")
    binding = {
        "args": args,
        "out_shape": out_shape,
        "out_dtype": out_dtype,
        "threads": threads,
        "block": block,
    }
    steps, name = _packed(program, list(as_folders(include_dirs)))
    programs = sum(isinstance(step, Parcel) for step in steps)
    if programs != 1 and (variables or any(value is not None for value in binding.values())):
        raise ArgumentError(
            f"mapper: args, variables and the launch are for one program, and the chain has {programs}; "
            "give an operation its values in parentheses, and each program a mapper of its own"
        )
    config, output = polydriver.as_property(device).toString(), out_column or inputs[0]
    return _class_for(
        _Work(steps, name, config, inputs, output, macros(defines), fmad, dict(variables or {}), binding)
    )


def _packed(
    program: StrPath | Operation, include_dirs: Sequence[StrPath]
) -> tuple[list[Parcel | ChainStep | Operation], str]:
    """The steps, and a name for them."""
    if isinstance(program, Operation):
        from yarpgpu.vision.operation import KitOperation

        if not isinstance(program, KitOperation):
            raise ArgumentError(f"mapper: {program.name} holds a loaded program; pass the chain as text")
        return [program], program.name.replace("|", "_")
    steps = parse_steps(program) if isinstance(program, str) else []
    if not steps:
        return [Parcel.pack(program, include_dirs)], Path(program).stem
    for step in steps:
        if step.values is not None:
            step.operation()  # A mistake shows now, and not on a worker.
    packed = [Parcel.pack(step.program, include_dirs) if step.values is None else step for step in steps]
    return [*packed], "_".join(Path(step.program).stem for step in steps)


def open_on_worker(device: str) -> IGPUDevice:
    """Open a device that keeps to the worker's share of the cores, which Ray puts in OMP_NUM_THREADS."""
    config, share = Property(device), os.environ.get("OMP_NUM_THREADS", "")
    if share.isdecimal() and int(share) and "threads" not in map(str.casefold, config):
        config.put("threads", int(share))
    return polydriver.open(config)


class _MapperClass(type):
    """Ray Data runs only classes on actors, so the work has to be part of a class, and to pickle with it."""

    _work: _Work


class _Mapper(metaclass=_MapperClass):
    _work: ClassVar[_Work]

    def __init__(self) -> None:
        work = self._work
        self.gpu = open_on_worker(work.device)
        try:
            program = self._program = chained([*map(self._load, work.steps)])
            if program.input_count != len(work.inputs):
                raise ArgumentError(
                    f"{program.name} takes {program.input_count} images, but column is {work.inputs}; "
                    "name a column for each"
                )
        except BaseException:
            self.gpu.close()
            raise

    def _load(self, step: Parcel | ChainStep | Operation) -> AnyProgram:
        if not isinstance(step, Parcel):
            return step.operation() if isinstance(step, ChainStep) else step
        work = self._work
        program = step.load(self.gpu, defines=work.defines, fmad=work.fmad)
        for name, value in work.variables.items():
            self.gpu.setargument(program, name, value)
        return program.bind(**work.binding)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        work = self._work
        if missing := [name for name in work.inputs if name not in batch]:
            raise ArgumentError(f"the batch has no column {missing[0]!r}; set column to one of {list(batch)}")
        rows = zip(*(batch[name] for name in work.inputs), strict=True)
        results: list[Any] = [self.gpu.execute(self._program, *row) for row in rows]
        if results and isinstance(results[0], tuple):
            names = (f"{work.output}_{number}" for number in range(1, len(results[0]) + 1))
            columns = (_as_column(list(column)) for column in zip(*results, strict=True))
            return {**batch, **dict(zip(names, columns, strict=True))}
        return {**batch, work.output: _as_column(results)}


def _class_for(work: _Work) -> type:
    # Ray's progress and statistics show the class's name.
    return _MapperClass(f"yarpgpu_{work.name}", (_Mapper,), {"_work": work})


def _as_column(results: list[Array]) -> Array:
    """Stack images of one shape. Images of several shapes become an array of arrays, as in Ray Data."""
    if len({result.shape for result in results}) == 1:
        return np.stack(results)
    column = np.empty(len(results), object)
    for row, result in enumerate(results):
        column[row] = result
    return column


def _reduce_class(cls: _MapperClass) -> Any:
    """Pickle a class from `mapper` by its work, and any other by its name."""
    return (_class_for, (cls._work,)) if "_work" in vars(cls) else cls.__qualname__


copyreg.pickle(_MapperClass, _reduce_class)
