"""The options of every command that runs a chain of programs."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import click

import yarpgpu
from yarpgpu.base.pixels import pixel_type
from yarpgpu.cli.common.arguments import is_table, numbers, parse_size
from yarpgpu.cli.common.recipe import Option, Recipe, UnknownOption
from yarpgpu.cli.common.watching import Watching
from yarpgpu.errors import ArgumentError
from yarpgpu.program.files import shipped_names
from yarpgpu.steps import operations, parse_steps, signature_of

_PROGRAM_OPTION = re.compile(r"--(?:([^=]+)\.)?([A-Za-z_][\w:-]*)(?:=(.*))?", re.DOTALL)


class ChainCommand(click.Command):
    """Adds the common options, and those named after the steps' parameters and variables.

    The callback gets `device`, as `yarpgpu.open` takes it, `input_type`, `watching`, and the rest for
    `load_recipe`.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params[:0] = [
            click.Option(
                ["--device"],
                default="auto",
                metavar="NAME_OR_CONFIG",
                callback=checked(lambda text: Path(text) if text.lower().endswith(".ini") else text),
                help='A name, a config such as "(device cpu) (threads 2)", or an .ini file. Default: auto.',
            ),
            click.Option(
                ["--arg"],
                multiple=True,
                metavar="[NAME=]VALUE",
                help="The program's next extra value or, with a name, a parameter or variable; --NAME VALUE "
                "does the same. Repeatable. In a chain, --PROG.NAME or --2.NAME says whose it is. "
                "Where the program does not tell the type, give it: float32:1.5.",
            ),
            click.Option(
                ["--size"],
                callback=checked(lambda text: text if text.isdigit() else "{}x{}".format(*parse_size(text))),
                metavar="WxH",
                help="The output's size, for resize and the like.",
            ),
            click.Option(
                ["--input-type"],
                callback=checked(lambda text: pixel_type(text).name),
                metavar="TYPE",
                help="The pixels of a .yuv or .raw file, or of the input port: i420, bgr, mono16...",
            ),
            click.Option(
                ["--options", "flags"], default="", metavar="FLAGS", help="Flags for the compiler of sources."
            ),
            click.Option(
                ["--preview"],
                is_flag=True,
                help="Serve a page with each stage's picture, values and times, and reload saved programs.",
            ),
            click.Option(
                ["--preview-port"],
                type=click.IntRange(1, 65535),
                metavar="N",
                help="The same, at this port of 127.0.0.1. Default: a free one.",
            ),
            click.Option(
                ["--trace"],
                type=click.Path(dir_okay=False, path_type=Path),
                metavar="FILE",
                help="Write a timeline of every frame, as JSON that Perfetto opens.",
            ),
        ]

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Shipped programs"):
            formatter.write_text(", ".join(sorted(shipped_names())))
        with formatter.section("Operations of the camera kit, as in 'resize(640x480) | median(3)'"):
            for name in operations():
                formatter.write_text(signature_of(name))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = {name: p for p in self.get_params(ctx) if isinstance(p, click.Option) for name in p.opts}
        kept, found, words = [], [], iter(args)
        for word in words:
            if word == "--":
                kept += [word, *words]
            elif word in own and not own[word].is_flag:
                kept += [word, *islice(words, 1)]
            elif word.partition("=")[0] in own or not (match := _PROGRAM_OPTION.fullmatch(word)):
                kept.append(word)
            else:
                values = list(islice(words, 1)) if match[3] is None else [match[3]]
                is_near = difflib.get_close_matches(word, list(own), cutoff=0.75)
                if values and (match[1] or _is_value(values[0]) or not is_near):
                    found.append(Option(match[1], match[2], values[0]))
                else:  # Click names the option that was probably meant.
                    kept += [word, *values]
        rest = super().parse_args(ctx, kept)
        port = ctx.params.pop("preview_port", None)
        is_shown = bool(ctx.params.pop("preview", None) or port)
        ctx.params["watching"] = Watching(is_shown, port or 0, ctx.params.pop("trace", None))
        size = ctx.params.pop("size", None)
        ctx.params["options"] = [
            *(Option(None, "arg", text) for text in ctx.params.pop("arg", None) or ()),
            *([Option(None, "size", size)] if size else []),
            *found,
        ]
        return rest


def load_recipe(
    gpu: yarpgpu.IGPUDevice,
    text: str,
    options: list[Option],
    flags: str,
    calibration: Callable[[], Any] | None = None,
) -> Recipe:
    steps = [s if s.program in shipped_names() else s._replace(flags=flags) for s in parse_steps(text)]
    try:
        return Recipe(gpu, steps, options, calibration=calibration)
    except UnknownOption as error:
        raise click.UsageError(str(error)) from None


def checked(parse: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    """A click callback, from a function that raises ValueError."""

    def callback(context: click.Context, option: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except (ValueError, ArgumentError) as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _is_value(text: str) -> bool:
    with contextlib.suppress(ArgumentError):
        if not is_table(text):
            numbers(text)
        return True
    return False
