"""`yarpgpu check`: runs a program on frames, or a whole command, under `(check all)`."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click
import numpy as np

import yarpgpu
from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PIXEL_TYPES
from yarpgpu.cli.common.options import ChainCommand, load_recipe
from yarpgpu.cli.common.recipe import Option, Recipe
from yarpgpu.cli.runs.inputs import readers_for
from yarpgpu.contract import CHECK_LOG
from yarpgpu.dev.polydriver import as_property
from yarpgpu.errors import ArgumentError, Error
from yarpgpu.media import files
from yarpgpu.media.images import Keep
from yarpgpu.plugins.opening import CHECK, checking_all
from yarpgpu.program.files import shipped_names
from yarpgpu.steps import operations

_RAGGED = 202, 150
"""No usual block divides this width or height."""
_OF_RUN_ALONE = {"input_type", "preview", "preview_port", "trace"}


class _CheckCommand(ChainCommand):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params = [param for param in self.params if param.name not in _OF_RUN_ALONE]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """All words after a command's name are that command's."""
        first = args[0] if args else ""
        is_program = Path(first).suffix[1:].isalpha() or first in {*shipped_names(), *operations()}
        if first == "--" and args[1:]:
            ctx.meta["wrapped"] = args[1:]
        elif first.lower().endswith(".py"):
            ctx.meta["wrapped"] = [sys.executable, *args]
        elif not is_program and shutil.which(first):
            ctx.meta["wrapped"] = args
        return [] if "wrapped" in ctx.meta else super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        return _wrap(ctx.meta["wrapped"]) if "wrapped" in ctx.meta else super().invoke(ctx)


@click.command("check", cls=_CheckCommand)
@click.argument("program", metavar="PROG")
@click.argument("inputs", metavar="[INPUT]...", nargs=-1, type=click.Path(exists=True, path_type=Path))
def command(
    program: str, inputs: tuple[Path, ...], device: str | Path, options: list[Option], flags: str, **_: object
) -> None:
    """Find races, reads of unset memory and misused barriers in CUDA kernels, with no GPU.

    PROG is as for `yarpgpu run`. It runs on each image that is given, or else on frames of noise.

    `yarpgpu check SCRIPT.py ...` and `yarpgpu check -- COMMAND ...` run those, and check every launch on
    every device that they open. The status is 1 after a finding, even one that the script has caught.
    """
    with yarpgpu.open(checking_all(as_property(device))) as gpu:
        recipe, sizes = load_recipe(gpu, program, options, flags), Counter[str]()
        for name, frames in _read(recipe, inputs) if inputs else _made_up(recipe):
            try:
                recipe(*frames)
            except Error as error:
                raise Error(f"on {name}: {error}") from error
            sizes[name] += 1
    shown = " and ".join(sizes) if len(sizes) < 3 else f"{sizes.total()} frames"
    click.echo(f"Found nothing wrong with {recipe.name}, on {shown}", err=True)


def _read(recipe: Recipe, inputs: Sequence[Path]) -> Iterator[tuple[str, list[Array]]]:
    """A program with several inputs runs on each image and those that follow."""
    paths = [each for path in inputs for each in (files.frames_in(path) if path.is_dir() else [path])]
    if other := next((path for path in paths if files.is_video(path) or files.is_raw(path)), None):
        raise ArgumentError(
            f"{other} is no image; write `yarpgpu check yarpgpu run ...` to check a whole run"
        )
    readers, count = readers_for(recipe, None), recipe.input_count
    if len(paths) < count:
        raise ArgumentError(f"{recipe.name} takes {count} inputs; give so many images, or none")
    for start in range(0, len(paths) - count + 1, 1 if recipe.takes_sequence else count):
        group = zip(readers, paths[start:], strict=False)
        yield str(paths[start]), [read(path, Keep()).first.pixels for read, path in group]


def _made_up(recipe: Recipe) -> Iterator[tuple[str, list[Array]]]:
    """A frame of the device's size and, if the program takes it, one that its blocks do not divide."""
    if any(types[0] not in PIXEL_TYPES for types in recipe.input_types[1:]):
        raise ArgumentError(f"{recipe.name} takes a table, which cannot be made up; give its inputs as files")
    pixels = [PIXEL_TYPES.get(types[0], PIXEL_TYPES["rgb"]) for types in recipe.input_types]
    random, sizes = np.random.default_rng(0), [pixels[0].size(recipe.sample_input(pixels[0])[0])]
    with contextlib.suppress(ArgumentError):
        recipe.results_for(pixels[0].shape(*_RAGGED), pixels[0].dtype)
        sizes.append(_RAGGED)
    for width, height in sizes:
        tops = [np.iinfo(pixel.dtype).max + 1 if pixel.dtype.kind in "iu" else 1 for pixel in pixels]
        frames = [
            (random.random(pixel.shape(width, height)) * top).astype(pixel.dtype)
            for pixel, top in zip(pixels, tops, strict=True)
        ]
        yield f"noise of {width}x{height}", frames


def _wrap(words: list[str]) -> NoReturn:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "launches")
        log.touch()
        with subprocess.Popen(words, env=os.environ | {CHECK: "all", CHECK_LOG: str(log)}) as child:
            # Ctrl-C reaches the command by itself, and what it has found until then is still wanted.
            handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: lambda *_: child.terminate()}
            before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
            status = child.wait()
            for number, handler in before.items():
                signal.signal(number, handler)
        with log.open(encoding="utf-8", errors="replace") as lines:
            findings = Counter(line.rstrip("\n") for line in lines)
    launches = findings.total()
    faulty = launches - findings.pop("", 0)
    for finding, count in findings.items():
        click.echo(f"Finding: {finding}" + f" ({count} times)" * (count > 1), err=True)
    if not launches and not status:
        raise Error(f"{words[0]} launched no kernel through yarpgpu, so nothing was checked")
    click.echo(
        f"Checked {launches} launch{'es' * (launches != 1)}: {faulty or 'none'} with a finding", err=True
    )
    raise click.exceptions.Exit(128 - status if status < 0 else status or int(faulty > 0))
