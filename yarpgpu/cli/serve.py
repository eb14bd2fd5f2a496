"""`yarpgpu serve`: programs as a YARP module."""

from __future__ import annotations

import contextlib
import threading
from pathlib import Path

import click

import yarpgpu
from yarpgpu.base.pixels import PIXEL_TYPES
from yarpgpu.cli.common.options import ChainCommand, load_recipe
from yarpgpu.cli.common.recipe import Layout, Option, Recipe
from yarpgpu.cli.common.signals import Signals
from yarpgpu.cli.common.watching import Watching
from yarpgpu.errors import ArgumentError
from yarpgpu.media import yarp_bindings as bindings
from yarpgpu.media import yarp_images as images
from yarpgpu.media.images.encodings import plain
from yarpgpu.yarp.module import Module
from yarpgpu.yarp.ports import Receiver, Sender, check_name
from yarpgpu.yarp.rpc import RpcPort


@click.command("serve", cls=ChainCommand)
@click.argument("program", metavar="PROG")
@click.option(
    "--name",
    metavar="/NAME",
    help="The ports are /NAME/in, /NAME/out and /NAME/rpc. Default: as the program.",
)
@click.option("--strict", is_flag=True, help="Drop no image: wait for readers, and make senders wait.")
def command(
    program: str,
    name: str | None,
    strict: bool,
    device: str | Path,
    options: list[Option],
    input_type: str | None,
    flags: str,
    watching: Watching,
) -> None:
    """Run programs on the images of a YARP port, until Ctrl-C, SIGTERM or SIGHUP.

    PROG is as for `run`. Each result goes out with its image's envelope. A program with two inputs runs on
    each image and the next. If the device's config fixes w or h, images of other sizes are dropped with a
    warning. Further results go to /NAME/out2 and so on. For a chain that takes any pixels, --input-type says
    which arrive; the default is rgb.

    `yarp rpc /NAME/rpc` takes list, get, set, reload, stats, quit and help.
    """
    stop = threading.Event()
    bindings.load()
    # The ports close last. YARP takes seconds to give up on a frozen reader, and that is no hung kernel.
    with (
        contextlib.ExitStack() as stack,
        Signals() as signals,
        signals.winding_down(stop.set),
        yarpgpu.open(device) as gpu,
    ):
        recipe = load_recipe(gpu, program, options, flags)
        name = Path(recipe.steps[-1].program).stem if name is None else name
        prefix = check_name("/" + name.strip("/"))
        taken = images.kind_named(_input_type(recipe, input_type), recipe.name)
        layouts = recipe.sample_results(taken.pixel)
        made = [_kind_of(recipe, taken.pixel.name, *each) for each in enumerate(layouts)]
        receiver = stack.enter_context(contextlib.closing(Receiver(f"{prefix}/in", taken, strict=strict)))
        senders: list[Sender] = []
        for number, kind in enumerate(made, 1):
            port = f"{prefix}/out{number if senders else ''}"
            sender = Sender(port, kind, strict=strict, stopping=stop.is_set)
            senders.append(stack.enter_context(contextlib.closing(sender)))
        watching.check_trace(Path(step.program) for step in recipe.steps)
        module = Module(gpu, receiver, senders, recipe.stages(), recipe.sample_input(taken.pixel))
        rpc = stack.enter_context(contextlib.closing(RpcPort(f"{prefix}/rpc", module, stop.set)))
        gives = (f"{each.name} gives {kind.pixel.name}" for each, kind in zip(senders, made, strict=True))
        click.echo(
            f"Serving {recipe.name} on {gpu.name}: {receiver.name} takes {taken.pixel.name}, "
            f"and {', and '.join(gives)}. {rpc.name} takes commands",
            err=True,
        )
        with watching.showing(module, {receiver.name: taken.pixel.name}) as report:
            count = module.serve(stop.is_set, report, watch=watching.is_shown, trace=watching.trace)
    click.echo(f"Served {count} images, and skipped {receiver.skipped} to keep up", err=True)


def _input_type(recipe: Recipe, stated: str | None) -> str:
    if not recipe.takes_sequence:
        raise ArgumentError(f"{recipe.name} has inputs of different types; give each a port in an .ini file")
    allowed = [name for name in recipe.input_types[0] if name in PIXEL_TYPES]
    if stated and (stated not in allowed if allowed else PIXEL_TYPES[stated].is_yuv):
        raise ArgumentError(f"{recipe.name} does not take {stated}; start with 'convert({stated}, rgb) |'")
    return stated or next(iter(allowed), "rgb")


def _kind_of(recipe: Recipe, given: str, number: int, layout: Layout) -> images.ImageKind:
    pixel = recipe.result_type(layout, number, given)
    if pixel and plain(pixel) != pixel:
        return images.kind_named(pixel.name, f"the result of {recipe.name}")
    if recipe.makes_data or not (kind := images.kind_holding(*layout, pixel)):
        raise ArgumentError(
            f"the result of {recipe.name} is no YARP image; end with a program that makes {images.NAMES}"
        )
    return kind
