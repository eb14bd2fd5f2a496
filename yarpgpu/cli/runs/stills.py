"""Runs a chain on image files, each into a file of its own."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from yarpgpu.base.hostmemory import Array
from yarpgpu.cli.common.recipe import Recipe
from yarpgpu.cli.runs.inputs import readers_for
from yarpgpu.cli.runs.jobs import Job
from yarpgpu.errors import ArgumentError, Error, ImageError, ProgramError
from yarpgpu.media import files
from yarpgpu.media.images import (
    Keep,
    Pictures,
    Raw,
    as_samples,
    for_file,
    holds_depth,
    together,
    write_pictures,
)

Done: TypeAlias = Callable[[object], None]
"""Called once for each job, with None if its file was written, or else with the error."""


def _keep_for(job: Job, convert: bool) -> Keep:
    """Dropping bits is no error if the user chose an 8-bit format, such as JPEG."""
    return Keep(alpha=not convert, depth=not convert and any(holds_depth(o.suffix) for o in job.outputs))


def run_one(recipe: Recipe, job: Job, done: Done, convert: bool, raw: Raw | None = None) -> None:
    keep, readers = _keep_for(job, convert), readers_for(recipe, raw)
    try:
        _write_all(recipe, [read(path, keep) for read, path in zip(readers, job.inputs, strict=True)], job)
    except Error as error:
        done(excused(error, job.inputs))
    else:
        done(None)


def run_many(
    recipe: Recipe, jobs: Sequence[Job], done: Done, convert: bool, raw: Raw | None, threads: int | None
) -> None:
    """Decode and encode on other threads. The programs run on this one, where Ctrl-C can stop them."""
    from yarpgpu.media.folders import ImageWriter, read_ahead

    groups = ((job.inputs, _keep_for(job, convert)) for job in jobs)
    with (
        contextlib.closing(read_ahead(groups, readers_for(recipe, raw), threads)) as decoded,
        contextlib.closing(ImageWriter(done, threads)) as writer,
    ):
        for job, getters in zip(jobs, decoded, strict=True):
            result = None
            try:
                inputs = [get() for get in getters]
                if all(file.first.total == 1 for file in inputs) and not job.others:
                    result = to_store(recipe, recipe(*(file.first.pixels for file in inputs))[0], job.output)
                else:
                    _write_all(recipe, inputs, job)
            except Error as error:
                done(excused(error, job.inputs))
            else:
                if result is None:
                    done(None)
                else:
                    writer.write(job.output, result)
        writer.finish()


def _write_all(recipe: Recipe, inputs: list[Pictures], job: Job) -> None:
    """Page by page, so that a long stack need not fit in memory. Further outputs wait for the first."""
    pages = ((each[-1], recipe(*(picture.pixels for picture in each))) for each in together(inputs))
    copies = itertools.tee(pages, len(job.outputs)) if job.others else [pages]
    for number, (output, copy) in enumerate(zip(job.outputs, copies, strict=True)):
        write_pictures(
            output,
            (like._replace(pixels=to_store(recipe, made[number], output, number)) for like, made in copy),
        )


def to_store(recipe: Recipe, result: Array, output: Path, number: int = 0) -> Array:
    """What goes into this file. A result that is no image ends the run, since every input would give one."""
    if pixel := recipe.result_type((result.shape, result.dtype), number):
        return for_file(result, pixel, output, recipe.coding)
    try:
        if output.suffix.lower() != ".npy" and not files.is_raw(output):
            as_samples(result)
    except ImageError:
        raise ProgramError(
            f"{recipe.name} makes {result.dtype} of shape {result.shape}, which is no image; "
            "write a .npy file, or a folder with --format npy"
        ) from None
    return result


def excused(error: Error, inputs: Sequence[Path]) -> Error:
    """Add the files' names to an error. Return it if the input is at fault, or else raise it."""
    if isinstance(error, ImageError):
        return error
    named = Error(f"{' and '.join(map(str, inputs))}: {error}")
    if not isinstance(error, ArgumentError):
        raise named from error
    return named
