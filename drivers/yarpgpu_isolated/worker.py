"""The worker process: opens the subdevice, and does what the parent asks until one of the two ends."""

from __future__ import annotations

import faulthandler
import functools
import importlib
import io
import logging
import os
import select
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from yarpgpu.driver import (
    DeviceError,
    Drivers,
    Error,
    FullDriver,
    KernelFault,
    Options,
    Property,
    open_subdevice,
)
from yarpgpu_isolated.channel import linux
from yarpgpu_isolated.channel.protocol import Board, Order, WorkerStep
from yarpgpu_isolated.channel.shared import Pages
from yarpgpu_isolated.operations import Operations
from yarpgpu_isolated.progress import Progress

_CHECK_SECONDS = 1.0
_FULL_SECONDS = 0.02

_E = TypeVar("_E", bound=Exception)


def main() -> NoReturn:
    parent, channel, board = map(int, sys.argv[1:4])
    linux.die_with(parent)
    os.set_inheritable(channel, False)
    _Worker(socket.socket(fileno=channel), Board(Pages.receive(board), create=False)).serve()


class _Worker:
    """The worker ends by `os._exit`, since a subdevice cannot be cleaned up safely after a fault."""

    def __init__(self, channel: socket.socket, board: Board) -> None:
        self._channel = channel
        self._board = board
        self._sending = threading.RLock()
        """A lock, since a subdevice's own threads may print."""
        self._full_since = 0.0

    def serve(self) -> NoReturn:
        [(_, (order,))], *_ = self._next()
        _redirect(self._say, order.log_level)
        driver = self._open(order)
        clock = self._board.clock if order.timeout else None
        progress = Progress(driver, clock, functools.partial(self._say, "done"))
        operations = Operations(driver, progress, self._channel, self._board.launcher)
        try:
            while True:
                self._perform(driver, operations, progress, *self._wait(progress))
        except Exception as error:
            self._say("failed", _as_fault(error))
            os._exit(1)

    def _open(self, order: Order) -> FullDriver:
        config = Options(Property(order.config))
        try:
            names = [value.asString() for value in config.findGroup("subdevice").tail()]
            _add_drivers(order.added, names)
            if order.name:
                config.put("subdevice", order.name, *names[1:])
            name, driver = open_subdevice(config)
        except Exception as error:
            self._next()
            self._say("reply", (config.known, _as_error(error)))
            os._exit(1)
        self._next()  # A spare waits here. Its answer shows that it is still alive.
        self._board.clock[0] = time.monotonic()
        self._say("reply", (config.known, (name, driver.capabilities)))
        return driver

    def _next(self) -> Any:
        while not (message := self._board.requests.receive(_CHECK_SECONDS)):
            self._exit_if_dropped()
        return message

    def _wait(self, progress: Progress) -> Any:
        """Wait for a message. It polls at first, since the next call often follows at once."""
        start, nap = time.monotonic(), 0.0
        while not (message := self._board.requests.receive(nap)):
            if progress.is_outstanding:
                progress.wind()
                progress.report_events()
            nap = progress.nap_after(time.monotonic() - start)
            if nap and not progress.is_outstanding:
                return self._next()
        return message

    def _exit_if_dropped(self) -> None:
        """The parent may live on, and have let go of this worker without closing it."""
        hung_up = select.poll()
        hung_up.register(self._channel, select.POLLHUP)
        if hung_up.poll(0):
            os._exit(0)

    def _perform(
        self,
        driver: FullDriver,
        operations: Operations,
        progress: Progress,
        steps: Sequence[WorkerStep],
        answer: bool,
        thread: int,
    ) -> None:
        for index, (name, arguments) in enumerate(steps, 1):
            is_awaited = answer and index == len(steps)
            progress.wind()
            try:
                outcome = "reply", getattr(operations, name)(*arguments)
            except Exception as error:
                # After any other step that failed unseen, the parent holds handles to nothing.
                can_go_on = is_awaited or name in ("launch", "replay")
                if not can_go_on or isinstance(error, KernelFault) or driver.has_failed():
                    raise
                outcome = (
                    ("error", _as_error(error)) if is_awaited else ("refused", (thread, _as_error(error)))
                )
            if name == "close":
                self._say(*outcome)
                os._exit(0)
            progress.report_events()
            if is_awaited or outcome[0] == "refused":
                self._say(*outcome)

    def _say(self, kind: str, value: object) -> None:
        with self._sending:
            self._full_since = time.monotonic()
            self._board.reports.send((kind, value), self._while_full, _FULL_SECONDS)

    def _while_full(self) -> None:
        """Time in which the parent does not read the mailbox does not count against the timeout."""
        self._exit_if_dropped()
        earlier, self._full_since = self._full_since, time.monotonic()
        self._board.clock[0] += self._full_since - earlier


def _add_drivers(added: dict[str, str], wanted: Sequence[str]) -> None:
    """Repeat the parent's `Drivers.add`, for the named drivers or, under `auto`, for any that imports."""
    folded = {name.casefold() for name in wanted}
    for name, target in added.items():
        is_named = name.casefold() in folded
        if folded and "auto" not in folded and not is_named:
            continue
        module, _, path = target.partition(":")
        try:
            cls: Any = functools.reduce(getattr, path.split("."), importlib.import_module(module))
        except (ImportError, AttributeError):
            if is_named:
                raise DeviceError(
                    f"driver {name} is {target}, which a worker process cannot import; define it at the top "
                    "level of a module on sys.path, other than the main script"
                ) from None
        else:
            Drivers.factory().add(name, cls)


def _redirect(say: Callable[[str, object], None], log_level: int) -> None:
    """Forward the subdevice's prints, logs and warnings to the parent."""

    class Printer(io.TextIOBase):
        def write(self, text: str) -> int:
            say("print", text)
            return len(text)

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say("log", (record.name, record.levelno, self.format(record)))

    def show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
        say("warning", _portable(message if isinstance(message, Warning) else UserWarning(message)))

    if sys.stderr:  # A daemon may have closed it.
        faulthandler.enable()
    sys.stdout = Printer()
    logging.basicConfig(level=log_level, format="%(message)s", handlers=[Forwarder()])
    warnings.showwarning = show_warning
    warnings.simplefilter("always", UserWarning)  # The parent's filters decide.


def _portable(error: _E) -> _E:
    """Copy an error as its nearest class that the parent can unpickle without the subdevice."""
    cls = next(cls for cls in type(error).__mro__ if cls.__module__ in (Error.__module__, "builtins"))
    copy: _E = cls(str(error))
    for name in vars(copy):
        setattr(copy, name, getattr(error, name, None))
    return copy


def _as_error(error: Exception) -> Error:
    if isinstance(error, Error):
        return _portable(error)
    return DeviceError(f"the subdevice raised {type(error).__name__}: {error}; report this to its author")


def _as_fault(error: Exception) -> KernelFault:
    known = _as_error(error)
    return known if isinstance(known, KernelFault) else KernelFault(str(known))
