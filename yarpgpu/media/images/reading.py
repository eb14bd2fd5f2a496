"""Reads image files, with one picture or several."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from PIL import Image, ImageFile

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PixelType
from yarpgpu.errors import ImageError
from yarpgpu.media.files import RAW_SUFFIXES
from yarpgpu.media.images import arrays, netpbm
from yarpgpu.media.images.arrays import Raw
from yarpgpu.media.images.failures import MEGAPIXELS, check_path, reading
from yarpgpu.media.images.pillow import orientation_of, to_array
from yarpgpu.media.images.samples import Keep, Picture, as_samples, convert, upright, wanted_type

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_2000_SIZES = b"\xff\x4f\xff\x51"
# In other formats, Pillow's frames are layers, previews or the sizes of an icon.
_SEQUENCES = ("GIF", "PNG", "WEBP", "AVIF", "FLI", "DCX", "IM", "SPIDER")


def read_image(
    path: str | os.PathLike[str],
    type: str | None = "rgb",
    *,
    size: Sequence[int] | None = None,
    step: int | None = None,
) -> Array:
    """Read a file as a new, upright array of a pixel type. Blocks, and raises ImageError.

    None or "native" gives the file's own pixels. So does the default, for a .npy array that is no picture.
    `size` (width, height) and `step` describe a raw file. Of several frames, this reads the first.

    Colour keeps more than 8 bits from PNG, TIFF, PPM, PFM and JPEG 2000, unlike in a Pillow image. A TIFF may
    be planar, tiled, white-is-zero or premultiplied; volumes and extra channels are errors.
    """
    check_path(path, "read_image(path); for a file object, pass PIL.Image.open of it to execute")
    raw = None if size is None and step is None else Raw(size or (), step)
    with contextlib.closing(_read(Path(path), type, None, raw, first_only=True)) as pictures:
        return next(pictures).pixels


class Pictures:
    """All the pages or frames of a file. The first is read at once, and the others as they are asked for."""

    def __init__(
        self, path: Path, type: str | None, keep: Keep | None = None, raw: Raw | None = None
    ) -> None:
        self.path = path
        self._arguments = path, type, keep, raw
        self._rest: Generator[Picture, None, None] | None = _read(*self._arguments)
        self.first = next(self._rest)
        if self.first.total == 1:
            self._rest.close()

    def __iter__(self) -> Iterator[Picture]:
        rest, self._rest = self._rest, None
        if rest or self.first.total == 1:
            yield self.first
            yield from rest or ()
        else:
            yield from _read(*self._arguments)


def together(files: Sequence[Pictures]) -> Iterator[tuple[Picture, ...]]:
    """Zip the files' pictures. A file with one picture repeats it, with the timing of the longest file."""
    longest = max(files, key=lambda file: file.first.total)
    for file in files:
        if file.first.total not in (1, longest.first.total):
            raise ImageError(
                f"{longest.path} has {longest.first.total} pictures, and {file.path} has "
                f"{file.first.total}; give files that match"
            )
    columns = [file if file.first.total > 1 else [file.first] * longest.first.total for file in files]
    for pictures in zip(*columns, strict=True):
        lead = pictures[files.index(longest)]
        yield tuple(lead._replace(pixels=picture.pixels) for picture in pictures)


def _read(
    path: Path, type: str | None, keep: Keep | None, raw: Raw | None, first_only: bool = False
) -> Generator[Picture, None, None]:
    pixel = wanted_type(type)
    if raw or path.suffix.lower() in RAW_SUFFIXES:
        with reading(str(path)):
            yield from arrays.read_raw(path, pixel, raw, keep)
        return
    with reading(str(path)), path.open("rb") as opened:
        _follow_the_environment()
        file: BinaryIO = opened if opened.seekable() else io.BytesIO(opened.read())
        start = _from_start(file, 26)
        if not start:
            raise ImageError("the file is empty; check what wrote it")
        if start.startswith(arrays.NPY):
            yield from arrays.read_npy(file, pixel, keep, first_only)
        elif start.startswith(_TIFF):
            from yarpgpu.media.images import tiff  # Its libraries take longer to import than a photo to read.

            for page, total in tiff.read(file, first_only, native=pixel is None):
                if isinstance(page, Image.Image):
                    yield Picture(to_array(page, pixel, keep), total)
                else:
                    yield Picture(convert(page[0], pixel, page[1], keep), total)
        elif start.startswith(netpbm.MAGIC) and (deep := netpbm.read(_from_start(file))):
            yield Picture(convert(deep[0], pixel, deep[1], keep))
        else:
            with Image.open(file) as image:
                frames = range(1) if first_only else _frames_of(image)
                # The depth and the colour type, in the header. Pillow keeps 8 bits of several channels.
                if image.format == "PNG" and start[24] == 16 and start[25] != 0:
                    yield Picture(convert(_wide_png(image, file, len(frames)), pixel, keep=keep))
                elif image.format == "JPEG2000" and (wide := _wide_jpeg_2000(_from_start(file))):
                    yield Picture(convert(wide[0], pixel, wide[1], keep))
                else:
                    yield from _through_pillow(image, frames, pixel, keep)


def _from_start(file: BinaryIO, size: int = -1) -> bytes:
    file.seek(0)
    data = file.read(size)
    file.seek(0)
    return data


def _follow_the_environment() -> None:
    if text := os.environ.get(MEGAPIXELS):
        if not (text.isascii() and text.isdigit() and int(text)):
            raise ImageError(f"{MEGAPIXELS} is {text!r}; set it to a whole number above 0")
        # Pillow warns above this, and refuses above twice as many.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, int(text) * 1_000_000)


def _frames_of(image: Image.Image) -> range:
    """An APNG may start with a picture that is only for viewers that cannot play it."""
    total = getattr(image, "n_frames", 1) if image.format in _SEQUENCES else 1
    return range(int(total > 1 and bool(image.info.get("default_image"))), total)


def _through_pillow(
    image: ImageFile.ImageFile, frames: range, pixel: PixelType | None, keep: Keep | None
) -> Iterator[Picture]:
    _scale_colour_key(image)
    plays = image.info.get("loop", 1)
    if image.format == "GIF" and image.info.get("loop"):  # It counts the repeats.
        plays += 1
    for frame in frames:
        if frame:
            image.seek(frame)
        pixels = to_array(image, pixel, keep)  # WebP knows the duration only after this.
        yield Picture(pixels, len(frames), image.info.get("duration", 0) / 1000 or None, plays)


def _scale_colour_key(image: ImageFile.ImageFile) -> None:
    """Pillow scales the pixels of a 2-bit or 4-bit gray PNG to 8 bits, but not its transparent colour."""
    if image.format == "PNG" and image.tile and (key := image.info.get("transparency")):
        white = {"L;2": 3, "L;4": 15}.get(str(image.tile[0][3]))
        if white and key <= white:
            image.info["transparency"] = key * 255 // white


def _wide_jpeg_2000(data: bytes) -> tuple[Array, int] | None:
    """The samples and the value of white, if they have over 8 bits. Pillow shifts gray, and cuts colour."""
    import imagecodecs

    bits = data[data.index(_JPEG_2000_SIZES) + 42] + 1  # Of the first component. Signed ones add 128.
    return (as_samples(imagecodecs.jpeg2k_decode(data)), 2**bits - 1) if 8 < bits <= 16 else None


def _wide_png(image: Image.Image, file: BinaryIO, frames: int) -> Array:
    import imagecodecs

    if frames > 1:
        raise ImageError("it is an animation in 16-bit colour; split it into one file for each frame")
    orientation = orientation_of(image)
    return upright(imagecodecs.png_decode(_from_start(file)), orientation)
