"""`yarpgpu devices`."""

from __future__ import annotations

import click

from yarpgpu.config import Property
from yarpgpu.dev.opening import automatic_order, open_device
from yarpgpu.dev.registry import AUTO, Drivers
from yarpgpu.errors import DeviceError, Error


@click.command("devices")
def command() -> None:
    """List every driver, and why one does not open."""
    catalogue = Drivers.factory().catalogue()
    names = catalogue.names()
    width = max(map(len, [AUTO, *names]))
    working = set()

    def show(name: str, state: str, detail: str) -> None:
        click.echo(f"{name:{width}}  {state:11}  " + detail.replace("\n", "\n" + " " * (width + 15)))

    for name in names:
        try:
            catalogue.load(name)
            if (main_name := catalogue.main_name(name)) != name:
                show(name, "alias", f"another name for {main_name}")
                continue
            description = _describe(name)
        except Error as error:
            show(name, "unavailable", str(error))
        else:
            working.add(name)
            show(name, "opens", description)
    if choice := next((name for name in automatic_order(catalogue) if name in working), None):
        show(AUTO, "opens", f"picks {choice}")
    else:
        show(AUTO, "unavailable", "no driver that it may pick opens")


def _describe(name: str) -> str:
    device = open_device(Property({"device": name}))
    description = device.gpu.capabilities.description if device.gpu else type(device.driver).__name__
    try:
        device.close()
    except Exception as error:  # A plugin's fault must not cut the list short.
        raise DeviceError(f"it opens, but fails to close ({type(error).__name__}: {error})") from error
    return description
