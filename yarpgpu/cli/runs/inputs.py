"""Chooses the pixel type that each input is read as."""

from __future__ import annotations

import contextlib
import logging
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PIXEL_TYPES, PixelType
from yarpgpu.cli.common.recipe import Recipe
from yarpgpu.errors import ImageError
from yarpgpu.media import files
from yarpgpu.media.images import Keep, Pictures, Raw, encodings, named_type

_log = logging.getLogger(__name__)

_IN_THE_KIT = {
    "gaussian": "gaussian(5)",
    "letterbox": "letterbox({}, {}) | tensor()",
    "resize": "resize({}, {})",
    "sobel": "sobel(1, 0)",
    "threshold": "threshold({level})",
}


@dataclass(frozen=True)
class InputReader:
    """Reads the files of one input."""

    types: tuple[str, ...]
    """As in `Recipe.input_types`."""
    raw: Raw | None = None

    def __call__(self, path: Path, keep: Keep | None) -> Pictures:
        if files.is_raw(path):
            stored = self._stored(path)
            raw = self.raw and self.raw._replace(type=stored.name)
            return Pictures(path, self.nearest(stored), keep, raw)
        if len(self.types) == 1 or not path.is_file():
            return Pictures(path, self.types[0] if self.types[0] in PIXEL_TYPES else None, keep)
        pictures = Pictures(path, None)
        own = type_of(pictures.first.pixels)
        wanted = PIXEL_TYPES[self.nearest(own)]
        return pictures if wanted == own else Pictures(path, wanted.name, keep)

    def nearest(self, own: PixelType | None) -> str:
        """The type for a file that has this one. What takes any type gets gray, RGB or RGBA."""
        own = encodings.plain(own or PIXEL_TYPES["rgb"])
        allowed = [PIXEL_TYPES[name] for name in self.types if name in PIXEL_TYPES] or [own]
        return min(allowed, key=lambda p: (abs(p.channels - own.channels), p.dtype != own.dtype)).name

    def for_bag(self, own: str) -> str:
        """A bag names its encoding, so BGR, YUV and Bayer frames can go as they are."""
        return own if own in self.types else self.nearest(PIXEL_TYPES[own])

    def type_for(self, path: Path) -> str:
        """The type for all the frames of a video, a raw file or a folder. It may read the first."""
        if len(self.types) == 1 and self.types[0] in PIXEL_TYPES:
            return self.types[0]
        return self.nearest(own_type(path))

    def _stored(self, path: Path) -> PixelType:
        if not (self.raw and self.raw.size):
            raise ImageError(f"{path} holds raw frames; give their size with --input-size WxH")
        stored = named_type(path.suffix) or PIXEL_TYPES.get(self.raw.type or self.types[0])
        if stored is None or not (self.raw.type or stored.is_yuv or path.suffix.lower() == ".raw"):
            raise ImageError(f"{path} does not name its pixel type; give one such as --input-type i420")
        return stored


def readers_for(recipe: Recipe, raw: Raw | None) -> list[InputReader]:
    return [InputReader(types, raw) for types in recipe.input_types]


def type_of(image: Array) -> PixelType | None:
    wanted = image.dtype, (*image.shape, 1)[2] if image.ndim in (2, 3) else None
    return next((p for p in PIXEL_TYPES.values() if (p.dtype, p.channels) == wanted), None)


def own_type(path: Path) -> PixelType | None:
    """That of the first picture. None if only reading it for good can tell, which then reports any error."""
    with contextlib.suppress(ImageError):
        path = files.frames_in(path)[0] if path.is_dir() else path
        if files.is_raw(path) or not path.is_file():
            return named_type(path.suffix)
        if files.is_video(path):
            from yarpgpu.media import video

            video.require()
            from yarpgpu.media.video.reader import first_frame

            return first_frame(path)[0]
        return type_of(Pictures(path, None).first.pixels)
    return None


def point_to_kit(recipe: Recipe, path: Path) -> None:
    """Warn if a shipped program will turn this file into 8-bit RGB, or refuse it, and the kit would not."""
    step = recipe.steps[0]
    if step.values is not None or step.program not in _IN_THE_KIT or not path.is_file():
        return
    # The header settles the usual case.
    with contextlib.suppress(Exception), Image.open(path) as image:
        if (image.format == "JPEG" and image.mode == "RGB") or image.tile[0].args == "RGB":
            return
    own = own_type(path)
    if own and (own.channels == 1 or own.dtype.itemsize > 1) and not (own.is_yuv or own.is_bayer):
        level = step.arguments[0].rpartition("=")[2] if step.arguments else 128
        spelling = _IN_THE_KIT[step.program].format(*step.size or (640, 480), level=level)
        _log.warning(
            "%s is %s, and %s takes 8-bit rgb; to keep its pixels, write '%s' in place of %s",
            *(path, own.name, step.program, spelling, step.program),
        )
