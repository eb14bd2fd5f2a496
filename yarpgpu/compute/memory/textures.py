"""Textures and surfaces: pixels that kernels reach through a handle."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from yarpgpu.base.dropping import Droppable
from yarpgpu.base.hostmemory import Array
from yarpgpu.base.messages import describe
from yarpgpu.compute.memory.array import DeviceArray, allocate, storage_of
from yarpgpu.compute.session.session import Session
from yarpgpu.contract import Parameter, TextureLayout
from yarpgpu.errors import ArgumentError, DeviceError

_NORMALIZABLE = ("uint8", "int8", "uint16", "int16")
_DTYPES = (*_NORMALIZABLE, "uint32", "int32", "float16", "float32")
_SHAPES = {1: "w", 2: "h, w", 3: "d, h, w"}
_LARGEST = {1: (32768,), 2: (131072, 65536), 3: (16384, 16384, 16384)}
"""What every GPU takes as both a texture and a surface, from sm_60 on."""
_MOST_BY_INDEX = 1 << 27


def texture_layout(
    shape: tuple[int, ...], dtype: np.dtype[Any], dimensions: int, *sampling: Any
) -> TextureLayout:
    """Check the arguments of `gpu.texture`. `sampling` has the last four fields of the layout."""
    addresses = "clamp", "wrap", "mirror", "border", "index"
    choices = ("nearest", "linear"), addresses, (False, True), (False, True)
    keywords = "dimensions", "filter", "address", "normalized_coords", "normalized_values"
    for keyword, given, allowed in zip(keywords, (dimensions, *sampling), ((1, 2, 3), *choices), strict=True):
        if not isinstance(given, str | int | np.integer | np.bool_) or given not in allowed:
            raise ArgumentError(
                f"texture: {keyword} is {describe(given)}; pass one of {', '.join(map(repr, allowed))}"
            )
    size, channels = shape[:dimensions][::-1], shape[dimensions:] or (1,)
    layout = TextureLayout(size, channels[0], dtype.name, *sampling)
    by_index = layout.address == "index"
    largest = (_MOST_BY_INDEX,) if by_index else _LARGEST[dimensions]
    if by_index and (dimensions, layout.filter, layout.normalized_coords) != (1, "nearest", False):
        problem = 'address="index" is for tex1Dfetch; pass dimensions=1, and no filter or normalized_coords'
    elif len(size) != dimensions or channels not in ((1,), (2,), (4,)):
        axes = _SHAPES[dimensions]
        problem = f"the shape is {shape}; with dimensions={dimensions}, pass ({axes}) or ({axes}, 2 or 4)"
        problem += ". Give RGB a fourth channel" * (channels == (3,))
    elif not all(0 < side <= most for side, most in zip(size, largest, strict=True)):
        problem = f"the shape is {shape}; pass sides from 1 up to {largest[::-1]}"
    elif dtype.name not in _DTYPES:
        problem = f"the pixels are {dtype}; pass {', '.join(_DTYPES)}"
    elif layout.normalized_values and dtype.name not in _NORMALIZABLE:
        problem = f"normalized_values needs integers of 8 or 16 bits, and the pixels are {dtype}"
    elif layout.filter == "linear" and dtype.kind != "f" and not layout.normalized_values:
        problem = f'filter="linear" gives floats; pass float pixels, not {dtype}, or normalized_values=True'
    elif layout.address in ("wrap", "mirror") and not layout.normalized_coords:
        problem = f'address="{layout.address}" needs normalized_coords=True; without it a GPU would clamp'
    else:
        return layout
    raise ArgumentError(f"texture: {problem}")


class Texels(Droppable):
    """The driver's texture, and a lease on it that graphs can keep. Needs the session's lock."""

    def __init__(self, session: Session, layout: TextureLayout, shape: tuple[int, ...]) -> None:
        session.backlog.tidy()
        self.session, self.layout, self.shape, self.is_closed = session, layout, shape, False
        self.buffer, *self.handles = session.with_room(partial(session.driver.make_texture, layout))
        self.on_drop = partial(
            session.backlog.later.append, partial(session.driver.free_texture, self.buffer)
        )

    @property
    def sharing(self) -> None:
        """Every use of a lease reads this, and so does a replay."""
        self.check(self.session, "a recorded call")

    def check(self, session: Session, place: str) -> None:
        if session is not self.session:
            raise ArgumentError(
                f"{place}: the texture belongs to another {self.session.name} device; make one on this device"
            )
        if self.is_closed:
            raise ArgumentError(f"{place}: the texture is closed; make another with `texture`")
        if self.session.capabilities.recovers and self.session.driver.is_lost(self.buffer):
            raise DeviceError(f"{place}: the texture was lost when the device restarted; make it again")

    def staging(self, place: str) -> DeviceArray:
        self.session.check_live(f"a texture's {place}()")
        self.check(self.session, place)
        return allocate(self.session, self.shape, np.dtype(self.layout.dtype))


class Texture:
    """Pixels for a `cudaTextureObject_t` or a `cudaSurfaceObject_t` parameter, from `gpu.texture`.

    Its memory is freed by `close`, at the end of a `with`, or when no call or graph refers to it any more.
    """

    def __init__(self, texels: Texels, *, is_surface: bool = False) -> None:
        self._state = texels, is_surface

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the pixels that it was made from."""
        return self._state[0].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of a channel."""
        return np.dtype(self._state[0].layout.dtype)

    @property
    def surface(self) -> Texture:
        """The same pixels, for a `cudaSurfaceObject_t` in a struct, or one that the kernel only passes on."""
        if self._state[0].layout.address == "index":
            raise ArgumentError('surface: a texture with address="index" has none; leave that keyword out')
        return Texture(self._state[0], is_surface=True)

    def write(self, pixels: Any) -> None:
        """Replace the pixels, as `DeviceArray.write` does. Graphs and bound calls then read the new ones."""
        texels = self._state[0]
        with texels.session.lock:
            staged = texels.staging("write")
            staged.write(pixels)
            texels.session.driver.write_texture(texels.buffer, storage_of(staged).span)

    def array(self) -> DeviceArray:
        """Copy the pixels, which a kernel may have written as a surface, to a new device array."""
        texels = self._state[0]
        with texels.session.lock:
            staged = texels.staging("array")
            texels.session.driver.read_texture(storage_of(staged).span, texels.buffer)
            return staged

    def numpy(self) -> Array:
        """Copy the pixels to the host. Blocks."""
        return self.array().numpy()

    def close(self) -> None:
        """Wait for the kernels that use it, and free it. A later use is an ArgumentError."""
        texels = self._state[0]
        with (session := texels.session).lock:
            if not (texels.is_closed or session.closed):
                texels.is_closed = session.lends = True
                del texels.on_drop
                session.driver.free_texture(texels.buffer)

    def __enter__(self) -> Texture:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __deepcopy__(self, memo: object) -> Texture:
        return self  # Bound calls copy their values, and this one is a handle.

    def __repr__(self) -> str:
        return f"<Texture of {self.dtype} with shape {self.shape} on {self._state[0].session.name}>"


texels_of: Callable[[Texture], tuple[Texels, bool]] = attrgetter("_state")
"""Also gives whether it stands for the surface."""


def uses_at(parameter: Parameter, field: int | str = "") -> list[str]:
    """The `texture_uses` of the parameter itself, of its field at an offset, or with "?" of some handle."""
    words = (word.rpartition(":") for word in parameter.texture_uses.split())
    return [use for at, _, use in words if at == str(field)]


def as_used(value: object, parameter: Parameter, place: str) -> Texture:
    """Check a value for a parameter that is a handle."""
    if not isinstance(value, Texture):
        raise ArgumentError(f"{place}: got {describe(value)}; pass a texture, from `gpu.texture(pixels)`")
    texels, is_surface = texels_of(value)
    if uses := uses_at(parameter):
        is_surface = any("surface" in use for use in uses)
    texture = Texture(texels, is_surface=is_surface)
    check_uses(texture, parameter, "", place)
    return texture


def check_uses(texture: Texture, parameter: Parameter, field: int | str, place: str) -> None:
    """A texture must suit each of its known uses or, with none, one of those that it may be put to."""
    known = [_misfit(texture, use) for use in uses_at(parameter, field)]
    possible = [_misfit(texture, use) for use in uses_at(parameter, "?")]
    if any(known):
        raise ArgumentError(f"{place}: got {texture!r}, but the kernel {max(known)}")
    if possible and all(possible) and not known:
        raise ArgumentError(
            f"{place}: got {texture!r}, but the kernel {possible[0]}. If it is unused, pass 0"
        )


def _misfit(texture: Texture, use: str) -> str:
    texels, is_surface = texels_of(texture)
    layout = texels.layout
    gives_floats = texture.dtype.kind == "f" or layout.normalized_values
    if use[0] != str(len(layout.size)):
        return f"needs one with dimensions={use[0]}"
    if ("index" in use) != (layout.address == "index"):
        return (
            "uses tex1Dfetch; pass one with" if "index" in use else "needs one without"
        ) + ' address="index"'
    if ("surface" in use) != is_surface:
        return (
            "samples it; pass it without `.surface`" if is_surface else "needs a surface; pass its `.surface`"
        )
    if use.endswith("float") and not gives_floats:
        return "reads floats; pass float pixels, or normalized_values=True"
    if use.endswith("integer") and gives_floats:
        return "reads integers; pass integer pixels, without normalized_values"
    return ""
