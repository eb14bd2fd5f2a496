"""From a config to an open device: the named driver, `auto`, and `(fallback NAME)`."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from yarpgpu.base.messages import warn
from yarpgpu.config import Property
from yarpgpu.contract import CUDA, DeviceDriver, Driver, FullDriver
from yarpgpu.contract.protocols import completed
from yarpgpu.errors import ConfigError, DeviceError, Error, SetupError
from yarpgpu.plugins.options import Options, near_misses
from yarpgpu.plugins.registry import AUTO, Catalogue, Drivers

_log = logging.getLogger(__name__)
_KEYS = frozenset({"device", "fallback"})
IMAGE_KEYS = ("w", "h", "bpp", "type", "step", "check", "compiler")
"""The config keys that the IGPUDevice reads."""
CHECK = "YARPGPU_CHECK"
"""If this variable is "all", every device gets `(check all)`. One that can do it stands in for a CUDA GPU."""


class Device(NamedTuple):
    """An open driver, and the IGPUDevice over it if it runs kernels."""

    name: str
    driver: DeviceDriver
    gpu: Any

    def close(self) -> bool:
        if self.gpu is None:
            return self.driver.close() is not False
        self.gpu.close()
        return True


def open_subdevice(config: Property) -> tuple[str, FullDriver]:
    """Open the driver that `(subdevice NAME)` names, or `auto`. Returns its name, and it for you to close.

    It reads the same config, and fails as it would under `yarpgpu.open`. Further names are its own
    subdevices: `(subdevice isolated cuda)`. `(fallback NAME)` stands in for the whole chain, not for a link.
    """
    # Each wrapper uses up a name, so a chain ends. A copy keeps `config` from noting all keys as read.
    inner = Options(Property(config))
    name, *rest = _names(inner, "subdevice") or [AUTO]
    inner.put("device", name)
    inner.unput("fallback")
    inner.unput("subdevice")
    if rest:
        inner.put("subdevice", *rest)
    opening = Opening(Property(inner), None)
    try:
        device = opening.run()
    finally:
        for key in opening.known:
            config.check(key)  # The wrapper's config notes these, so they are not taken for misspellings.
    return device.name, cast(FullDriver, device.driver)


def is_wrapper(cls: type[DeviceDriver]) -> bool:
    return "subdevice" in (cls.options or ())


def automatic_order(catalogue: Catalogue) -> list[str]:
    """The drivers that `auto` tries, in order. It has to import each to ask."""
    priorities: dict[str, int] = {}
    for name in catalogue.names():
        with contextlib.suppress(DeviceError):
            cls = catalogue.load(name)
            if issubclass(cls, Driver) and cls.auto_priority is not None:
                priorities[name] = cls.auto_priority
    return sorted(priorities, key=lambda name: -priorities[name])


def objections_last(catalogue: Catalogue, order: list[str], config: Property) -> Iterator[tuple[str, str]]:
    """Each driver with its `auto_objection`. One that has any comes again at the end, without."""
    last = []
    for name in order:
        cls = cast(type[Driver], catalogue.load(name))
        objection = cls.auto_objection(Options(config, {*IMAGE_KEYS, *(cls.options or ())}))
        last += [(name, "")] * bool(objection)
        yield name, objection
    yield from last


class Front(NamedTuple):
    """How to put an IGPUDevice over a driver."""

    make: Callable[[FullDriver, str, Property], object]
    close: Callable[[DeviceDriver], object]
    """Closes a driver, whether or not `make` has taken it over."""


class Opening:
    def __init__(self, config: Property, front: Front | None) -> None:
        self._is_forced = front is not None and _is_check_forced()
        self._config = checking_all(config) if self._is_forced else config
        self._front = front
        self._wrapped = front is None
        """Whether this opens a wrapper's subdevice, which needs no IGPUDevice and no warnings about keys."""
        self._catalogue = Drivers.factory().catalogue()
        self.known = set(_KEYS)
        self._failures: dict[str, Error] = {}

    def run(self) -> Device:
        wanted = [*(_names(self._config, "device") or [AUTO]), *_names(self._config, "fallback")]
        try:
            device = self._first_that_opens(wanted)
        except Error:
            for message in self._near_misses():
                warn(message)
            raise
        with contextlib.ExitStack() as undo:
            undo.callback(device.close)  # A warning raises where the caller has made it an error.
            for message in [*self._near_misses(), *self._explain(device, wanted)]:
                warn(message)
            undo.pop_all()
        return device

    def _candidates(self, wanted: list[str]) -> Iterator[str]:
        for name in wanted:
            if name.casefold() != AUTO:
                yield name
                if not (self._is_forced and self._may_run_cuda(name)):
                    continue
            order = automatic_order(self._catalogue)
            if self._wrapped:  # A wrapper with an `auto_priority` must not wrap itself for ever.
                order = [choice for choice in order if not is_wrapper(self._catalogue.load(choice))]
            # One of these may be the driver that the user expects.
            for error in self._catalogue.broken.values():
                Drivers.factory().report(str(error))
            # A key that any candidate reads is not a misspelling, whichever one opens.
            self.known.update(key for choice in order for key in self._catalogue.load(choice).options or ())
            for choice, objection in objections_last(self._catalogue, order, self._config):
                if objection:
                    _log.info("%s comes last, since %s", choice, objection)
                else:
                    yield choice

    def _may_run_cuda(self, name: str) -> bool:
        with contextlib.suppress(DeviceError):
            cls = self._catalogue.load(name)
            return issubclass(cls, Driver) and (CUDA in cls.languages or is_wrapper(cls))
        return False

    def _near_misses(self) -> Iterator[str]:
        if not self._wrapped:
            yield from near_misses(self._config, self.known)

    def _first_that_opens(self, wanted: list[str]) -> Device:
        tried = set()
        for name in self._candidates(wanted):
            try:
                cls = self._catalogue.load(name)
                if cls not in tried:
                    tried.add(cls)
                    return self._open(self._catalogue.main_name(name), cls)
            except ConfigError:
                raise  # Another device would only hide the mistake.
            except Error as error:
                self._failures[name] = error
        if len(self._failures) == 1:
            raise next(iter(self._failures.values()))
        reasons = "".join(f"\n  {name}: {error}" for name, error in self._failures.items())
        raise DeviceError(f"no device opens:{reasons or ' no driver offers itself; reinstall yarpgpu'}")

    def _open(self, name: str, cls: type[DeviceDriver]) -> Device:
        if self._wrapped:
            self._check_wrappable(name, cls)
        image_keys = IMAGE_KEYS if issubclass(cls, Driver) else ()
        options = Options(self._config, {*_KEYS, *image_keys, *(cls.options or ())})
        options.put("device", name)
        try:
            with contextlib.ExitStack() as undo:
                driver = completed(cls)() if issubclass(cls, Driver) else cls()
                if driver.open(options) is False:
                    raise DeviceError(f"driver {name} refused to open with {self._config}; check these keys")
                undo.callback(_close_after_failure, self._front.close if self._front else cls.close, driver)
                if issubclass(cls, Driver) and not hasattr(driver, "capabilities"):
                    raise DeviceError(f"driver {name} has no `capabilities`; its `open` has to set them")
                if (
                    isinstance(driver, Driver)
                    and _wants_all(options)
                    and not driver.capabilities.checks_races
                ):
                    raise DeviceError(
                        f"{name} cannot do (check all); open (device cpu) (check all), which checks CUDA "
                        "kernels with no GPU"
                    )
                gpu = None
                if isinstance(driver, Driver) and self._front:
                    gpu = self._front.make(cast(FullDriver, driver), name, options)
                undo.pop_all()
        except (Error, Warning):
            raise
        except (Exception, SystemExit) as error:
            raise DeviceError(
                f"driver {name} failed to open ({type(error).__name__}: {error}); "
                f"check its config, or report this to the author of {cls.__module__}"
            ) from error
        finally:
            self.known |= options.known
        return Device(name, driver, gpu)

    def _check_wrappable(self, name: str, cls: type[DeviceDriver]) -> None:
        if not issubclass(cls, Driver):
            raise ConfigError(f"(subdevice {name}): {name} runs no kernels; name a device that does")
        if (rest := _names(self._config, "subdevice")) and not is_wrapper(cls):
            raise ConfigError(
                f"(subdevice {name} {' '.join(rest)}): {name} wraps no other device; end the list with it"
            )

    def _explain(self, device: Device, wanted: list[str]) -> Iterator[str]:
        """Log why drivers were passed over, and yield the reasons that the user can mend."""
        for name in wanted:
            if name.casefold() != AUTO and not self._catalogue.plugins(name):
                yield f"using {device.name}; {self._catalogue.describe_missing(name)}"
        for name, error in self._failures.items():
            message = f"using {device.name}, since {name} does not open: {error}"
            if isinstance(error, SetupError) or (self._is_forced and name in wanted):
                yield message
            else:
                _log.info("%s", message)


def _is_check_forced() -> bool:
    if (given := os.environ.get(CHECK, "")).lower() not in ("", "all"):
        raise ConfigError(f"{CHECK} is {given!r}; set it to all, or leave it unset")
    return bool(given)


def checking_all(config: Property) -> Property:
    """A copy with `(check all)`, in place of any other `check`."""
    copy = Property(config)
    copy.put(next((key for key in config if key.casefold() == "check"), "check"), "all")
    return copy


def _wants_all(options: Options) -> bool:
    return options.find("check").toString().lower() == "all"


def _close_after_failure(close: Callable[[Any], object], driver: DeviceDriver) -> None:
    try:
        close(driver)
    except Exception:  # It must not hide why the device did not open.
        _log.info("%s also failed to close", type(driver).__name__, exc_info=True)


def _names(config: Property, key: str) -> list[str]:
    row = Options(config).findGroup(key)
    names = [value.asString() for value in row.tail()]
    if row and (not names or not all(names) or (key == "device" and len(names) > 1)):
        raise ConfigError(f"({row}) does not name one device; `yarpgpu devices` lists the names")
    return names
