"""Video files and cameras, through PyAV. The modules here import it, so call `require` before them."""

from __future__ import annotations

import contextlib
import importlib
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from yarpgpu.errors import ImageError
from yarpgpu.media.images.encodings import Coding

DEFAULT_RATE = Fraction(30)
_MATRICES = {1: "bt709", 4: "fcc", 7: "smpte240m", 9: "bt2020"}


class Colour(NamedTuple):
    """FFmpeg's numbers, under the names that frames and encoders have for them. The default is BT.601."""

    colorspace: int = 6
    color_range: int = 1
    color_primaries: int = 2
    color_trc: int = 2

    @property
    def coding(self) -> Coding:
        return Coding(_MATRICES.get(self.colorspace, "bt601"), self.color_range == 2)


class Camera(NamedTuple):
    """What to ask a camera for. None leaves a setting as it is."""

    size: tuple[int, ...] | None = None
    rate: Fraction | None = None
    format: str | None = None


@dataclass
class Track:
    """The properties that the frames of one source share, and that a video made from them inherits."""

    rate: Fraction
    ticks: int
    """Every timestamp is a whole number of ticks, and this many make a second."""
    length: int | None = None
    """About how many frames there are."""
    colour: Colour = field(default_factory=Colour)
    yuv: Colour = field(default_factory=Colour)
    """How frames of a YUV type are coded: as in the source, if that gave them without conversion."""
    shape: tuple[int, ...] = ()
    pixel_aspect: Fraction | None = None
    file: Path | None = None
    """The file that holds the sound and subtitles."""
    sources: dict[object, Path] = field(default_factory=dict)
    """The files that the frames come from, by their `identity`."""
    last_time: Fraction | None = None
    """The time of the last frame, once the source has been read to its end."""
    extras: tuple[str, ...] = ()
    """Names for the source's other streams and chapters, which the output leaves out."""

    @classmethod
    def steady(cls, rate: Fraction, length: int | None = None) -> Track:
        return cls(rate, rate.numerator, length)

    def stamp(self, index: int) -> Stamp:
        """The stamp of one frame of a steady track."""
        return Stamp(index / self.rate, 1 / self.rate, self)


class Stamp(NamedTuple):
    """A frame's place in its source, in exact seconds."""

    time: Fraction
    duration: Fraction
    track: Track
    stem: str | None = None
    """The name of the frame's image file, without the suffix."""
    interlaced: bool = False
    """Whether the even and odd rows show different moments."""
    sound: Any = None
    """For a pipe with sound, a `livesound.Overheard` that starts where the previous frame was read."""

    def repeated(self, lap: int, shift: Fraction) -> Stamp:
        """The same frame in a later lap of a loop."""
        return self._replace(time=self.time + shift, stem=self.stem and f"{self.stem}-lap{lap + 1}")

    @property
    def matrix(self) -> str:
        """For frames of a YUV type: bt601, bt709, bt2020, fcc or smpte240m."""
        return self.track.yuv.coding.matrix

    @property
    def full_range(self) -> bool:
        """For frames of a YUV type: whether black to white is 0 to 255, and not 16 to 235."""
        return self.track.yuv.coding.full_range


def require() -> None:
    try:
        importlib.import_module("av")
    except ImportError as error:
        raise ImageError(
            f"video needs PyAV ({error}); install it with `pip install '.[video]'` in a clone of yarpgpu"
        ) from None


def parse_rate(value: object) -> Fraction:
    """Frames a second, from 25, 12.5 or "30000/1001". Raises ValueError."""
    text, rate = str(value).strip(), Fraction(0)
    if len(text) < 40 and "e" not in text.lower():  # Fraction would compute 1e999999999 in full.
        with contextlib.suppress(ValueError, ZeroDivisionError):
            rate = Fraction(text)
    if not Fraction(1, 1000) <= rate <= 10000:
        raise ValueError(f"{value!r} is not a frame rate; give one such as 30, 12.5 or 30000/1001")
    return rate.limit_denominator(1001)
