"""`yarpgpu build`: compile a .cu file to a portable cubin."""

from __future__ import annotations

import click

from yarpgpu.program import build
from yarpgpu.program.load import DEFAULT_ARCHITECTURE
from yarpgpu.program.sources.source import parse_define_options


@click.command("build")
@click.argument("source", metavar="X.cu")
@click.option("-o", "--output", metavar="X.cubin", help="Where to write it.  [default: beside the source]")
@click.option(
    "--arch", default=DEFAULT_ARCHITECTURE, show_default=True, help="The GPU to hold machine code for."
)
@click.option("-D", "--define", "defines", multiple=True, metavar="NAME[=VALUE]", help="Define a macro.")
@click.option("-I", "--include", "folders", multiple=True, metavar="FOLDER", help="Look for headers here.")
@click.option(
    "--options", multiple=True, metavar="FLAGS", help='Compiler flags: "--use_fast_math -std=c++20".'
)
@click.option("--no-source", is_flag=True, help="Leave the source, headers and defines out of the cubin.")
@click.option(
    "--no-fmad", is_flag=True, help="Never fuse a multiply and an add: floats match on all devices."
)
@click.option(
    "--compiler",
    type=click.Choice(["clang", "nvrtc"]),
    help="Use only this one.  [default: NVRTC for GPUs, and Clang for other devices]",
)
def command(
    source: str,
    output: str | None,
    arch: str,
    defines: tuple[str, ...],
    folders: tuple[str, ...],
    options: tuple[str, ...],
    no_source: bool,
    no_fmad: bool,
    compiler: str | None,
) -> None:
    """Compile CUDA source to a cubin that runs on any GPU and on the CPU."""
    path = build(
        source,
        output,
        arch=arch,
        embed_source=not no_source,
        defines=parse_define_options(defines),
        fmad=not no_fmad,
        include_dirs=folders,
        options=" ".join(options),
        compiler=compiler,
    )
    click.echo(click.format_filename(path))
