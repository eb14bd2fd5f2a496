"""`yarpgpu devices`."""

from __future__ import annotations

import inspect
import shutil
import sys
import textwrap

import click

from yarpgpu.config import Property
from yarpgpu.contract import CUDA, Capabilities, DeviceDriver
from yarpgpu.dev.polydriver import open_device
from yarpgpu.errors import DeviceError, Error
from yarpgpu.plugins.opening import automatic_order, is_wrapper, objections_last
from yarpgpu.plugins.registry import AUTO, Drivers

_STATE_WIDTH = len("unavailable")
_NARROWEST = 40


@click.command("devices")
def command() -> None:
    """List every driver, and why one does not open.

    A driver opens, is unavailable, is an alias, or wraps another. The status is 0 even if some are
    unavailable.
    """
    catalogue = Drivers.factory().catalogue()
    names = catalogue.names()
    width = max(map(len, [AUTO, *names]))
    working, wrappers = set(), set()

    def show(name: str, state: str, detail: str) -> None:
        _show(f"{name:{width}}  {state:{_STATE_WIDTH}}  ", detail)

    for name in names:
        try:
            cls = catalogue.load(name)
            if (main_name := catalogue.main_name(name)) != name:
                show(name, "alias", f"another name for {main_name}")
            elif is_wrapper(cls):  # Opening it would only open one of the others again.
                wrappers.add(name)
                show(name, "wraps", f"(subdevice NAME){_summary(cls)}")
            else:
                show(name, "opens", _describe(name))
                working.add(name)
        except Error as error:
            show(name, "unavailable", str(error))
    usable = working | wrappers if working else working
    reasons: dict[str, str] = {}
    order = [name for name in automatic_order(catalogue) if catalogue.main_name(name) == name]
    for name, objection in objections_last(catalogue, order, Property()):
        if name in usable and not objection:
            reasons.pop(name, None)
            why = "; ".join(reasons.values()) or "it ranks first"
            show(AUTO, "opens", f"picks {name}: {why}")
            return
        reasons[name] = f"{name} comes last, since {objection}" if name in usable else f"{name} does not open"
    show(AUTO, "unavailable", "no driver that it may pick opens")


def _show(columns: str, detail: str) -> None:
    lines = detail.splitlines()
    if sys.stdout.isatty():  # In a pipe a row stays whole, for grep.
        room = max(shutil.get_terminal_size().columns - len(columns), _NARROWEST)
        wrapper = textwrap.TextWrapper(room, break_long_words=False, break_on_hyphens=False)
        lines = [piece for line in lines for piece in wrapper.wrap(line)]
    click.echo(columns + ("\n" + " " * len(columns)).join(lines))


def _summary(cls: type[DeviceDriver]) -> str:
    first_line = inspect.cleandoc(cls.__doc__ or "").partition("\n")[0].rstrip(".")
    return first_line and f": {first_line}"


def _describe(name: str) -> str:
    device = open_device(Property({"device": name}))
    description = _hardware(device.gpu.capabilities) if device.gpu else type(device.driver).__name__
    try:
        device.close()
    except Exception as error:  # A plugin's fault must not cut the list short.
        raise DeviceError(f"it opens, but fails to close ({type(error).__name__}: {error})") from error
    return description


def _hardware(capabilities: Capabilities) -> str:
    names = capabilities.target.languages
    titles = [language.title for language in (CUDA, *capabilities.compiles) if language.name in names]
    return f"{capabilities.description}; runs {', '.join(titles or names)}"
