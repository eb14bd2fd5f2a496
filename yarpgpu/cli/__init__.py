"""The `yarpgpu` command. Each subcommand is the `command` of a module here, imported only when it runs."""

from __future__ import annotations

import contextlib
import importlib
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import click

from yarpgpu.cli.common.signals import Terminated
from yarpgpu.errors import Error

_COMMANDS = ["build", "check", "devices", "inspect", "run", "serve"]
_log = logging.getLogger("yarpgpu")


class _Main(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        verbose = ctx.params["verbose"]
        with _reporting(verbose):
            try:
                return super().invoke(ctx)
            except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
                raise
            except Terminated as signal:
                _log.error("terminated")
                ctx.exit(signal.status)
            except KeyboardInterrupt:
                _log.error("interrupted")
                ctx.exit(130)
            except (Error, OSError) as error:
                notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
                _log.error("%s%s", error, notes, exc_info=verbose)
            except Exception as error:
                hint = "" if verbose else "; `yarpgpu --verbose` shows where"
                _log.error("unexpected %s: %s%s", type(error).__name__, error, hint, exc_info=verbose)
        ctx.exit(1)


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # On a terminal, first wipe the line: it may hold a progress bar, which then draws itself again.
        wipe = "\r\x1b[K" if sys.stderr.isatty() else ""
        click.echo(f"{wipe}{record.levelname.capitalize()}: {self.format(record)}", err=True)


@contextlib.contextmanager
def _reporting(verbose: bool) -> Iterator[None]:
    """Send log records and warnings to standard error, without Python's file names and source lines."""
    console = _Console(logging.INFO if verbose else logging.WARNING)
    root = logging.getLogger()
    level = root.level
    root.addHandler(console)
    root.setLevel(console.level)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: _log.warning("%s", message)
            yield
    finally:
        root.removeHandler(console)
        root.setLevel(level)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="yarpgpu")
@click.option("-v", "--verbose", is_flag=True, help="Say why a device was chosen, and show tracebacks.")
def main(verbose: bool) -> None:
    """Run GPU programs on a GPU, or on the CPU where there is none."""
