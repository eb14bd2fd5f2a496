"""The image size and pixel type that a device was configured for."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from yarpgpu.base.pixels import PIXEL_TYPES, pixel_type
from yarpgpu.errors import ArgumentError, ConfigError, Error

DEFAULT_SIDE = 256
"""YARP's width and height, where the config gives none."""


class Settings(NamedTuple):
    """None is whatever the user has not set."""

    width: int | None = None
    height: int | None = None
    bpp: int | None = None
    type: str | None = None
    step: int | None = None
    """The bytes from one row of a flat buffer to the next."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Settings:
        width, height, bpp = (_config_count(config, key) for key in ("w", "h", "bpp"))
        name = config.get("type")
        if name is not None:
            name = _type_name(name, "(type ...)", ConfigError)
            if bpp not in (None, PIXEL_TYPES[name].bpp):
                raise ConfigError(
                    f"(bpp {bpp}) contradicts (type {name}), which has {PIXEL_TYPES[name].bpp} bytes a "
                    "pixel; keep one"
                )
        return cls(width, height, bpp, name, _config_count(config, "step"))

    def with_bpp(self, value: Any) -> Settings:
        bpp = whole_number(value, "changebpp")
        if bpp < 1:
            raise ArgumentError(f"changebpp: got {bpp}; pass the bytes in a pixel, such as 3 for RGB")
        still_right = self.type is not None and PIXEL_TYPES[self.type].bpp == bpp
        return self._replace(bpp=bpp, type=self.type if still_right else None)

    def with_type(self, value: Any) -> Settings:
        return self._replace(bpp=None, type=_type_name(value, "changetype", ArgumentError))


def wants_checks(config: Mapping[str, Any]) -> bool:
    level = config.get("check", "bounds")
    if str(level).lower() not in ("all", "bounds", "off"):
        given = "no word" if level is True else repr(level)
        raise ConfigError(f"(check ...) holds {given}; give all, bounds or off")
    return str(level).lower() != "off"


def chosen_compiler(config: Mapping[str, Any]) -> str | None:
    name = config.get("compiler")
    if name is not None and str(name).lower() not in ("clang", "nvrtc"):
        given = "no word" if name is True else repr(name)
        raise ConfigError(f"(compiler ...) holds {given}; give clang or nvrtc")
    return name and str(name).lower()


def whole_number(value: Any, place: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{place}: got {value!r}; pass a whole number") from None


def _config_count(config: Mapping[str, Any], key: str) -> int | None:
    value = config.get(key)
    if isinstance(value, str) and value.isascii() and value.isdigit():
        value = int(value)
    if value is None or (type(value) in (int, float) and value >= 1 and value % 1 == 0):
        return None if value is None else int(value)
    given = "no number" if value is True else repr(value)
    raise ConfigError(f"({key} ...) holds {given}; give one whole number of 1 or more")


def _type_name(value: Any, place: str, error: type[Error]) -> str:
    try:
        return pixel_type(value).name
    except ArgumentError as unknown:
        raise error(f"{place}: {unknown}") from None
