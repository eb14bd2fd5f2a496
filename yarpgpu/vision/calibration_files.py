"""Finds a calibration's numbers in the files and messages of ROS and OpenCV."""

from __future__ import annotations

import base64
import gzip
import json
import os
import re
import reprlib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.errors import ArgumentError

_MOST_BYTES = 2 << 20
_MOST_ALIASES = 16
_MOST_NUMBERS = 64

# In lower case, and without underscores.
_KEYS = {
    "matrix": ("cameramatrix", "k", "m", "mtx", "matrix", "intrinsicmatrix", "intrinsic", "intrinsics"),
    "distortion": ("distortioncoefficients", "d", "distcoeffs", "distcoeff", "dist", "distortion"),
    "rotation": ("rectificationmatrix", "r", "rotation"),
    "projection": ("projectionmatrix", "p", "projection"),
}
_SUFFIXES = {None: ("",), 1: ("1", "l", "left"), 2: ("2", "r", "right")}
_REGION = ("xoffset", "yoffset", "width", "height")


def load(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    """The file's first document. Numbers stay text, since YAML 1.1 would misread `1e-05` and `010`."""
    try:
        with (gzip.open if Path(path).suffix.lower() == ".gz" else open)(path, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ArgumentError(f"it does not unpack ({error}); copy it again") from None
    except OSError as error:
        raise ArgumentError(f"{error.strerror}; check the path") from None
    if len(data) > _MOST_BYTES:
        raise ArgumentError(f"it has over {_MOST_BYTES >> 20} MiB; keep only the camera's own entries")
    text = data.decode(json.detect_encoding(data), "replace")
    try:
        document = _xml(text.lstrip()) if text.lstrip().startswith("<") else _yaml(text)
    except RecursionError:
        raise ArgumentError("it is nested too deeply to be a calibration") from None
    if not isinstance(document, dict):
        raise ArgumentError("it holds no keys; give ROS's camera_info YAML, or OpenCV's YAML or XML")
    return document


def arguments(source: Any, camera: int | None = None, model: str | None = None) -> dict[str, Any]:
    """The arguments of `Calibration`, from a mapping or a message."""
    if camera not in (None, 1, 2):
        raise ArgumentError(f"camera is {camera!r}; pass 1 or 2")
    entries = _entries(source)
    if "t" in entries:  # Then R is a pose, and no rectification.
        entries.pop("r", None)

    def find(*keys: str, of: int | None = None) -> Any:
        names = (key + suffix for key in keys for suffix in _SUFFIXES[of])
        return next((entries[name] for name in names if name in entries), None)

    found = {name: find(*keys, of=camera) for name, keys in _KEYS.items()}
    if found["matrix"] is None and camera is None and find(*_KEYS["matrix"], of=2) is not None:
        raise ArgumentError("it holds two cameras; choose one with Calibration.read(path, camera=1) or 2")
    for name, keys in {"matrix": "camera_matrix or K", "distortion": "distortion_coefficients or D"}.items():
        if found[name] is None:
            whose = f" for camera {camera}" if camera else ""
            raise ArgumentError(f"it has no {keys}{whose}; its keys are {reprlib.repr(list(entries))}")

    named = find("distortionmodel", "model")
    if not named and (is_fisheye := find("fisheyemodel")) is not None:
        named = "" if str(is_fisheye).lower() in ("0", "false") else "equidistant"
    if named is None and not model and len(numbers(found["distortion"], "the distortion")) == 4:
        raise ArgumentError(
            "it has 4 distortion coefficients and no model, so the lens may be a fisheye; "
            "add distortion_model: equidistant or plumb_bob, or pass model= to Calibration.read"
        )
    found["model"] = named or model

    size = find("imagewidth", "width"), find("imageheight", "height")
    given = find("imagesize", "cameraresolution", "resolution") if size == (None, None) else size
    if given is not None and (sides := numbers(given, "the image size", (2,))).any():
        found["width"], found["height"] = sides
    return _as_sent(found, entries)


def numbers(given: Any, name: str, counts: tuple[int, ...] = ()) -> Array:
    """A new, flat array of a list, of rows, of words, or of a matrix with `rows`, `cols` and `data`."""
    stated = None
    if isinstance(given, Mapping):
        if "rows" in given and "cols" in given:
            stated = _flat([given["rows"], given["cols"]], f"the size of {name}").prod()
        given = given.get("data", given)
    values = _flat(_unpacked(given, name) if isinstance(given, bytes) else given, name)
    if stated not in (None, len(values)):
        raise ArgumentError(f"{name} has {len(values)} numbers, but its rows and cols make {stated:g}")
    if counts and len(values) not in counts:
        raise ArgumentError(f"{name} has {len(values)} numbers; give {' or '.join(map(str, counts))}")
    return values


def _unpacked(data: bytes, name: str) -> Array:
    """OpenCV's base64 holds the type, such as "1d", in 24 bytes, and then the numbers."""
    try:
        return np.frombuffer(data, "<" + data[:24].strip()[-1:].decode().replace("i", "i4"), offset=24)
    except (TypeError, ValueError):
        raise ArgumentError(f"the base64 data of {name} is damaged") from None


def _flat(given: Any, name: str) -> Array:
    items: list[Any] = [given.split() if isinstance(given, str) else given]
    for _ in range(3):  # One level at a time, since YAML's aliases can make a list of any size.
        items = [each for item in items for each in (_items(item) if len(items) <= _MOST_NUMBERS else [item])]
    if len(items) > _MOST_NUMBERS:
        raise ArgumentError(f"{name} has over {_MOST_NUMBERS} numbers, far more than a calibration needs")
    values = np.empty(len(items))
    for index, item in enumerate(items):
        try:
            values[index] = float(item)
        except (TypeError, ValueError, OverflowError):
            values[index] = np.nan
        if not np.isfinite(values[index]):
            raise ArgumentError(f"{name} holds {reprlib.repr(item)}, which is not a finite number")
    return values


def _items(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) else [value]


def _entries(source: Any) -> dict[str, Any]:
    if hasattr(source, "keys"):
        pairs = {str(key): source[key] for key in source}
    else:
        pairs = {key: getattr(source, key, None) for key in dir(source) if not key.startswith("_")}
    return {key.lower().replace("_", ""): value for key, value in pairs.items()}


def _as_sent(found: dict[str, Any], entries: Mapping[str, Any]) -> dict[str, Any]:
    """Apply a CameraInfo's region of interest and binning, as ROS's image_geometry does."""
    roi = _entries(entries.get("roi", {}))
    region = numbers([roi.get(key, 0) for key in _REGION], "the roi", (4,))
    binning = numbers([entries.get(f"binning{axis}", 0) for axis in "xy"], "the binning", (2,)).clip(1)
    if not region.any() and (binning == 1).all():
        return found
    whole = np.array([found.get("width", 0), found.get("height", 0)])
    corner, size = region[:2], region[2:] if region.any() else whole
    if corner.min() < 0 or size.min() < 1 or (corner + size > whole).any():
        raise ArgumentError(
            "its roi is {2:g}x{3:g} at ({0:g}, {1:g}), which is not within its image of {4:g}x{5:g}".format(
                *corner, *size, *whole
            )
        )
    found["width"], found["height"] = size // binning
    for name in ("matrix", "projection"):
        if found[name] is not None:
            found[name] = rows = numbers(found[name], f"the {name}", (9, 12)).reshape(3, -1)
            rows[:2] = (rows[:2] - corner[:, None] * rows[2]) / binning[:, None]
    return found


def _yaml(text: str) -> Any:
    import yaml

    if len(re.findall(r"[\s\[{,:]\*[\w-]", text)) > _MOST_ALIASES:
        raise ArgumentError(f"it has over {_MOST_ALIASES} YAML aliases; write the values out")
    try:
        # OpenCV's first line, %YAML:1.0, is not YAML.
        loader: Any = yaml.SafeLoader(re.sub(r"(?m)^%YAML[^\r\n]*", "", text))
        loader.yaml_implicit_resolvers = {}
        loader.yaml_multi_constructors = {
            "tag:yaml.org,2002:opencv-": lambda _, __, node: loader.construct_mapping(node, deep=True)
        }
        return loader.get_data()
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # The last are from bad tags.
        mark = getattr(error, "problem_mark", None)
        problem = f"line {mark.line + 1}: {vars(error)['problem']}" if mark else str(error).split("\n")[0]
        raise ArgumentError(f"it is not valid YAML ({problem})") from None


def _xml(text: str) -> Any:
    from xml.etree import ElementTree

    def value(element: ElementTree.Element) -> Any:
        if element.get("type_id") == "binary":
            return base64.b64decode(element.text or "")
        return {child.tag: value(child) for child in element} or (element.text or "").strip().strip('"')

    if "<!DOCTYPE" in text:
        raise ArgumentError("it has a DOCTYPE, which OpenCV never writes; remove it")
    try:
        return value(ElementTree.fromstring(text))
    except (ElementTree.ParseError, ValueError) as error:
        raise ArgumentError(f"it is not valid XML ({error})") from None
