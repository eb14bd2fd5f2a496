"""`yarpgpu run`."""

from __future__ import annotations

import functools
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import yarpgpu
from yarpgpu.cli.jobs import Job, plan
from yarpgpu.compute.values import convert_array
from yarpgpu.config.values import Bottle, plain
from yarpgpu.errors import ArgumentError, ConfigError, ImageError

_log = logging.getLogger(__name__)


def _parse_size(context: click.Context, option: click.Parameter, text: str | None) -> list[int]:
    if text is None:
        return []
    if not (match := re.fullmatch(r"([1-9][0-9]{0,8}) *[xX\u00d7,] *([1-9][0-9]{0,8})", text.strip())):
        raise click.BadParameter(f"{text!r} is not a width and a height, such as 640x480")
    return [int(side) for side in match.groups()]


@click.command("run")
@click.argument("program", metavar="PROG")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="OUTPUT", help="A file, or a folder for several.")
@click.option(
    "--device",
    default="auto",
    metavar="NAME_OR_CONFIG",
    help='A name, a config such as "(device cpu) (threads 2)", or an .ini file. Default: auto.',
)
@click.option(
    "--arg",
    "arguments",
    multiple=True,
    metavar="[NAME=]VALUE",
    help="The program's next extra value or, with a name, one of its variables. Repeatable. "
    "Where the program does not tell the type, give it: float32:1.5.",
)
@click.option(
    "--size", callback=_parse_size, metavar="WxH", help="The output's size, for resize and the like."
)
@click.option("--format", "kind", metavar="SUFFIX", help="In a folder: png, npy... Default: as each input.")
def command(
    program: str,
    inputs: tuple[str, ...],
    output: str,
    device: str,
    arguments: tuple[str, ...],
    size: list[int],
    kind: str | None,
) -> None:
    """Run a program on image files, or on the images of folders.

    PROG is a file, or a shipped program's name such as bw. A program with two inputs runs on each image
    and the next or, given two folders, on the images that have the same name.
    """
    if "" in (*inputs, output):  # Path("") is the working folder.
        raise click.UsageError("an INPUT or the OUTPUT is empty; give a path")
    with yarpgpu.open(Path(device) if device.lower().endswith(".ini") else device) as gpu:
        loaded = _with_arguments(gpu, gpu.load(program), arguments, size)
        if loaded._fragment.planar and (kind or Path(output).suffix).lower().removeprefix(".") != "npy":
            raise ArgumentError(
                f"{loaded.name} makes planes, which no picture format holds; "
                "write a .npy file, or a folder with --format npy"
            )
        _log.info("running %s on %s: %s", loaded.name, gpu.name, gpu.capabilities.description)
        # Each frame of a sequence is the second input of one job, and the first of the next.
        read = functools.lru_cache(2)(functools.partial(yarpgpu.read_image, type=loaded.input_type))
        jobs = plan([Path(name) for name in inputs], output, loaded.input_count, kind)
        failures = 0
        for job in _with_progress(jobs):
            try:
                yarpgpu.write_image(job.output, gpu.execute(loaded, *map(read, job.inputs)))
            except ImageError as error:
                _log.error("%s", error)
                failures += 1
            except yarpgpu.Error as error:
                _log.error("%s: %s", " and ".join(map(str, job.inputs)), error)
                if not isinstance(error, ArgumentError):  # The fault is the program's or the device's.
                    raise click.exceptions.Exit(1) from error
                failures += 1
    if len(jobs) > 1:
        folder = click.format_filename(jobs[0].output.parent)
        click.echo(f"Wrote {len(jobs) - failures} of {len(jobs)} files to {folder}", err=True)
    if failures:
        raise click.exceptions.Exit(1)


def _with_arguments(
    gpu: yarpgpu.IGPUDevice, program: yarpgpu.Program, arguments: Sequence[str], size: list[int]
) -> yarpgpu.Program:
    """Apply --arg and --size, so that a mistake in them is reported once and not for each file."""
    values = []
    for text in arguments:
        if match := re.fullmatch(r"([A-Za-z_][\w:]*)\s*=(.*)", text, re.DOTALL):
            gpu.setargument(program, match[1], _numbers(match[2]))
        else:
            values.append(_numbers(text))
    fragment = program._fragment
    if size and not fragment.sized_by_arguments:
        raise ArgumentError(f"the output of {program.name} has the size of its input; leave --size out")
    values += size
    wanted = len(fragment.extra_converters)
    if len(values) < wanted and (values or not fragment.default_args):
        how = "--size WxH for the last two, and --arg for others" if fragment.sized_by_arguments else "--arg"
        raise ArgumentError(
            f"{program.name} is {fragment.kernel.signature}, and got {len(values)} of the {wanted} values "
            f"before w and h; give them with {how}"
        )
    return program.bind(args=values) if values else program


def _numbers(text: str) -> Any:
    """One number, or a list of them for a vector or an array, after an optional type: `float32:1.5`."""
    if match := re.fullmatch(r"\s*(u?int(?:8|16|32|64)|float(?:16|32|64)):([^:]*)", text):
        return convert_array(_numbers(match[2]), np.dtype(match[1]), "--arg")[()]
    try:
        # People pad numbers with zeros, and do not mean a config's octal by it.
        values = [plain(value) for value in Bottle(re.sub(r"(?<![\w.])0+(?=[0-9])", "", text.strip("()[] ")))]
    except ConfigError:
        values = []
    if not values or not all(isinstance(value, int | float) for value in values):
        raise ArgumentError(f"--arg {text!r} is not a number; give one, or a list such as 1,2,3")
    return values[0] if len(values) == 1 else values


def _with_progress(jobs: list[Job]) -> Iterable[Job]:
    if len(jobs) == 1:
        return jobs
    from tqdm import tqdm  # Its import would be felt in a run on one file.

    bar: Iterable[Job] = tqdm(jobs, unit="file", disable=None)
    return bar
