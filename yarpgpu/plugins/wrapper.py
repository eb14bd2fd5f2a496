"""Drivers that stand in front of another, which the config names as in YARP: `(subdevice NAME)`."""

from __future__ import annotations

import abc
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from yarpgpu.config import Property
from yarpgpu.contract import FullDriver
from yarpgpu.plugins.opening import open_subdevice

# Optional methods, and the basic ones whose work they do. A subclass that overrides a basic one would miss
# that work if the optional one were forwarded, so it gets the contract's default, which calls the basic one.
_SHORTCUTS = {
    ("make_graph", "replay", "free_graph"): ("launch", "copy", "clear", "copy_rows"),
    ("copy_rows",): ("copy",),
    ("round_trip",): ("upload", "clear", "launch", "download"),
    ("upload_beside",): ("upload",),
    ("start_download",): ("download",),
    ("download_beside",): ("download", "start_download"),
}


def _forward_the_contract(cls: type[Wrapper]) -> type[Wrapper]:
    for name, method in inspect.getmembers(FullDriver, inspect.isfunction):
        if not name.startswith("_") and name not in vars(cls):
            setattr(cls, name, _forwarder(name, method.__doc__))
    return abc.update_abstractmethods(cls)


def _forwarder(name: str, doc: str | None) -> Callable[..., Any]:
    def forward(self: Wrapper, *arguments: Any, **keywords: Any) -> Any:
        return getattr(self.subdevice, name)(*arguments, **keywords)

    forward.__name__, forward.__qualname__, forward.__doc__ = name, f"Wrapper.{name}", doc
    return forward


@_forward_the_contract
class Wrapper(FullDriver):
    """Passes every call of the contract, of this version or a later one, to `subdevice`. Override some.

    An override of `launch`, `copy`, `clear`, `upload` or `download` sees every such operation: packed
    launches, native graphs, round trips and overlapped copies are given up, unless they are overridden too.
    Hand out the subdevice's own handles, since a method that is added later forwards them as they are.
    """

    options: ClassVar[frozenset[str] | None] = frozenset({"subdevice"})

    subdevice: FullDriver
    subdevice_name: str
    """Both are set by `open`."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.options = frozenset({"subdevice", *(cls.options or ())})
        for shortcuts, basics in _SHORTCUTS.items():
            if cls._overrides(*basics) and not cls._overrides(*shortcuts):
                for name in shortcuts:
                    setattr(cls, name, getattr(FullDriver, name))

    @classmethod
    def _overrides(cls, *names: str) -> bool:
        return any(getattr(cls, name) is not getattr(Wrapper, name) for name in names)

    def open(self, config: Property) -> bool | None:
        """Open the subdevice. In an override, call this last: after a failure, nothing calls `close`."""
        self.subdevice_name, self.subdevice = open_subdevice(config)
        self.capabilities = self.subdevice.capabilities
        if self._overrides("launch") and not self._overrides("launch_packed"):
            self.capabilities = dataclasses.replace(self.capabilities, packed_launch=False)
        if self._overrides("make_graph") and type(self).make_graph is not FullDriver.make_graph:
            self.capabilities = dataclasses.replace(self.capabilities, graphs_copy_rows=False)
        return True


def provides(driver: FullDriver, method: str) -> bool:
    """Whether a call of an optional method reaches a driver's own code, and not the contract's default."""
    while isinstance(driver, Wrapper) and getattr(type(driver), method) is getattr(Wrapper, method):
        driver = driver.subdevice
    return getattr(type(driver), method) is not getattr(FullDriver, method)
