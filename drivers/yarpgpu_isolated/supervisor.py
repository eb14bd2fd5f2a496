"""Keeps a worker at hand: opens the first, and replaces each one that fails."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from yarpgpu.driver import (
    Capabilities,
    ConfigError,
    DeviceError,
    Drivers,
    Error,
    FullDriver,
    KernelFault,
    Property,
    YarpgpuWarning,
    caller,
    usable_cores,
)
from yarpgpu_isolated.channel.protocol import Order
from yarpgpu_isolated.link import Surroundings, WorkerLink, WorkerLost

_D = TypeVar("_D", bound="WorkerSupervisor")
_P = ParamSpec("_P")
_R = TypeVar("_R")

_CLOSE_SECONDS = 10.0
_SPIN_SECONDS = 2e-3
_CORES_TO_SPIN = 4

_log = logging.getLogger(__name__)
_open: weakref.WeakSet[WorkerSupervisor] = weakref.WeakSet()


class WorkerSupervisor(FullDriver):
    """The base of the driver: it starts and replaces workers. Subclasses add memory and kernels."""

    options = frozenset({"subdevice", "timeout", "spare"})

    def __init__(self) -> None:
        self._link: WorkerLink | None = None
        """The worker in use. After a failure there is none, until a call needs one."""
        self._next: WorkerLink | None = None
        """The next worker, which has been told to open the subdevice and may not have finished."""
        self._busy = False
        self._refusal: str | None = None
        """Why no call can succeed any more."""
        self._inner: Capabilities | None = None
        self._warnings: list[Warning] = []
        self._due: dict[threading.Thread, KernelFault] = {}
        """The faults that one caller noticed, by the caller who caused them and has yet to hear."""

    def interrupt(self) -> bool:
        if (link := self._link) and (names := " or ".join(link.launched)):
            link.kill(f"{names} was interrupted")
        return True

    def _open_worker(self, config: Property) -> Capabilities:
        timeout, self._keeps_spare = _timeout(config), _spare(config)
        inner = Property(config)
        for key in ("timeout", "spare"):
            inner.unput(key)
        self._order = Order(
            inner.toString(),
            Drivers.factory().added(),
            timeout,
            logging.getLogger("yarpgpu").getEffectiveLevel(),
        )
        self._surroundings = Surroundings.now()
        _open.add(self)
        try:
            capabilities = self._take_next(config.check)
            self._give_warnings()
        except BaseException:
            self._shut("the isolated device did not open")
            raise
        return capabilities

    def _close_worker(self) -> None:
        try:
            if self._link:
                self._link.timeout = _CLOSE_SECONDS
                self._link.call("close")
        except (WorkerLost, Error) as error:
            _log.info("the subdevice did not close: %s", error)
        finally:
            self._shut("the isolated device is closed; open it again")
        self._warnings += (
            YarpgpuWarning(f"a kernel had failed before the device was closed: {fault}")
            for fault in self._due.values()
        )
        self._due.clear()
        self._give_warnings()

    def _replace(self, fault: KernelFault) -> None:
        """Give up the worker, and raise what is due to this caller. Returns if it has lost no launch."""
        link, me = self._link, caller()
        culprit = link.culprit() if link else None
        self._abandon(str(fault))
        if link is None or culprit is None or culprit is me or not culprit.is_alive():
            raise _explained(fault) from None
        self._due[culprit] = fault
        if id(me) in link.callers:
            raise DeviceError(
                "the isolated device restarted after a fault of another thread or pipeline, and lost the "
                f"launches and device arrays of this one; compute them again. The cause: {fault}"
            ) from None

    def _ready(self) -> WorkerLink:
        """The worker in use, which after a failure means waiting for the next."""
        while self._link is None:
            # A worker that was started earlier may have been killed since, or found the GPU still taken.
            is_last_try = self._next is None
            try:
                self._take_next()
            except Error as error:
                if is_last_try:
                    raise DeviceError(
                        f"the isolated device does not reopen; each call tries again. {error}"
                    ) from None
        return self._link

    def _abandon(self, reason: str) -> None:
        link = self._link
        if link is None:
            return
        link.kill(reason)
        self._link = None
        try:
            self._start_early()
        finally:
            link.bury()

    def _start(self) -> WorkerLink:
        try:
            link = WorkerLink(self._surroundings, self._order.timeout)
        except (OSError, RuntimeError) as error:
            raise DeviceError(f"a worker process does not start ({error}); check `ulimit -a`") from None
        link.warnings = self._warnings
        with contextlib.suppress(WorkerLost):  # The link's next use raises it again.
            link.post("open", self._order)
        return link

    def _start_early(self) -> None:
        with contextlib.suppress(DeviceError):  # `_ready` tries again, and says why not.
            self._next = self._next or self._start()

    def _take_next(self, note_key: Callable[[str], object] | None = None) -> Capabilities:
        link = self._next = self._next or self._start()
        try:
            keys, outcome = link.call("opened")
            if note_key:
                for key in keys:
                    note_key(key)
            if isinstance(outcome, Error):
                raise outcome
            name, capabilities = outcome
            if self._inner and capabilities.target != self._inner.target:
                raise DeviceError(
                    f"it was {self._inner.description}, and is now {capabilities.description}; open it again"
                )
        except BaseException as error:
            link.kill("it did not open")
            self._next = None
            link.bury()
            if isinstance(error, WorkerLost):
                raise DeviceError(f"{error.fault}, as it opened the subdevice; see its output") from None
            raise
        if self._inner is None:
            self._inner = capabilities
            self._order = self._order._replace(name=name)
        if not capabilities.host_is_device and usable_cores() >= _CORES_TO_SPIN:
            link.spin_seconds = _SPIN_SECONDS
            link.hold("spin", _SPIN_SECONDS)
        self._link, self._next = link, None
        if self._keeps_spare:
            self._start_early()
        return self._inner

    def _shut(self, refusal: str) -> None:
        self._refusal = self._refusal or refusal
        links = [link for link in (self._link, self._next) if link]
        self._link = self._next = None
        for link in links:
            link.kill("the device was closed")
        for link in links:
            link.bury()

    def _give_warnings(self) -> None:
        """Warn at the user's line, however many calls within yarpgpu lie between."""
        level, frame = 1, sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(("yarpgpu.", __package__)):
            level, frame = level + 1, frame.f_back
        while self._warnings:
            warnings.warn(self._warnings.pop(0), stacklevel=level)


def supervised(method: Callable[Concatenate[_D, _P], _R]) -> Callable[Concatenate[_D, _P], _R]:
    """Decorates each method that uses the worker: a failure or an interrupted call replaces the worker."""
    return guarded(method, raises_due=True)


def guarded(
    method: Callable[Concatenate[_D, _P], _R], *, raises_due: bool = False
) -> Callable[Concatenate[_D, _P], _R]:
    """`supervised`, for a method that must not raise an earlier fault."""

    @functools.wraps(method)
    def call(self: _D, /, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        if self._refusal or self._busy:
            raise DeviceError(
                self._refusal
                or "the isolated device is in a call. A signal handler should raise, to stop it."
            )
        if self._due and raises_due and (fault := self._due.pop(caller(), None)):
            raise _explained(fault)
        try:
            self._busy = True
            while True:
                try:
                    result = method(self, *arguments, **keywords)
                    break
                except WorkerLost as lost:
                    self._replace(lost.fault)
        except BaseException as error:
            if not isinstance(error, Error) or (self._link and not self._link.in_step):
                # Only a kill stops a kernel, and keeps it from the caller's arrays.
                self._abandon(f"a call was interrupted by {type(error).__name__}")
            raise
        finally:
            self._busy = False
        if self._warnings:
            self._give_warnings()
        return result

    return call


def _explained(fault: KernelFault) -> KernelFault:
    """A copy of the fault to raise. Lost handles keep the original alive, so it must get no traceback."""
    explained = KernelFault(
        f"{str(fault).rstrip('.')}. The isolated device has replaced its worker process: programs and host "
        "arrays are as they were, but device arrays are lost."
    )
    vars(explained).update(vars(fault))
    return explained


def _timeout(config: Property) -> float | None:
    if "timeout" not in config:
        return None
    seconds = config["timeout"]
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise ConfigError(f"({config.findGroup('timeout')}): timeout must be a number of seconds above 0.")
    return float(seconds)


def _spare(config: Property) -> bool:
    spare = config.get("spare", False)
    if spare not in (True, False):
        raise ConfigError(f"({config.findGroup('spare')}): spare must be true or false.")
    return bool(spare)


def _disown_all() -> None:
    for driver in _open:
        driver._refusal = (
            f"this isolated device belongs to process {os.getppid()}, and cannot be used after a fork; open "
            'another here, or start processes with multiprocessing\'s "spawn"'
        )
        for link in filter(None, (driver._link, driver._next)):
            link.disown()
        driver._link = driver._next = None


os.register_at_fork(after_in_child=_disown_all)
