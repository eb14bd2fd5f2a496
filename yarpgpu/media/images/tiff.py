"""TIFF files, through tifffile. Pillow misreads many that have more than 8 bits, and writes few."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image

from yarpgpu.base.hostmemory import Array
from yarpgpu.errors import ImageError
from yarpgpu.media.images.failures import too_large
from yarpgpu.media.images.samples import as_16_bits, upright, white_of

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_PREMULTIPLIED, _ALPHA = 1, 2
_PHOTOMETRIC, _ORIENTATION = 262, 274
_CLASSIC_SIZE = 4_000_000_000


def read(
    file: BinaryIO, first_only: bool, native: bool
) -> Iterator[tuple[tuple[Array, int | None] | Image.Image, int]]:
    """Yield each page, as samples and their white or as Pillow's image, with the number of pages.

    With `native`, signed and wide integers stay as they are.
    """
    # The formats of microscopes that build on TIFF would have their pages grouped, or merged.
    with tifffile.TiffFile(file, name="", is_lsm=False, is_ndpi=False, is_scanimage=False) as tiff:
        pages = [tiff.pages[0]] if first_only else _pages(tiff)
        for page in pages:
            yield _decode(file, page, tiff.filehandle.size, native), len(pages)


def _pages(tiff: Any) -> list[Any]:
    """The pages, without thumbnails and masks."""
    first, *others = tiff.pages
    # tifffile only logs a list of pages that breaks off.
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if any(struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))):
        raise ValueError(f"the pages after number {1 + len(others)} are missing")
    if not others and (tiff.imagej_metadata or {}).get("images", 1) > 1:
        raise ImageError("it is an ImageJ stack that lists only its first page; save it as a BigTIFF")
    return [page for page in (first, *others) if not (page.is_reduced or page.is_mask)] or [first]


def _decode(file: BinaryIO, page: Any, size: int, native: bool) -> tuple[Array, int | None] | Image.Image:
    pixels = page.imagewidth * page.imagelength
    if Image.MAX_IMAGE_PIXELS and pixels > 2 * Image.MAX_IMAGE_PIXELS:
        raise ImageError(too_large(pixels))
    bits = page.bitspersample
    if page.photometric > _RGB or not isinstance(bits, int) or bits < 8:
        # Palettes, CMYK, YCbCr and faxes, which tifffile gives as they are stored.
        image = Image.open(file, formats=["TIFF"])
        image.seek(page.index)
        return image
    colours = 3 if page.photometric == _RGB else 1
    alpha = next(iter(page.extrasamples), _ALPHA if page.samplesperpixel == colours + 1 else None)
    has_alpha = alpha in (_PREMULTIPLIED, _ALPHA)
    if page.imagedepth > 1 or page.dtype is None or page.dtype.kind not in "uif":
        raise ImageError("it holds a volume, or numbers that are no brightness; read it with tifffile")
    # A fourth sample of no stated meaning is how RGB is padded.
    if not colours <= page.samplesperpixel <= colours + (has_alpha or colours == 3):
        raise ImageError(f"its {page.samplesperpixel} channels are not gray or RGB; read it with tifffile")
    if not page.dataoffsets or max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > size:
        raise ValueError("its pixels lie past its end")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, height, width, samples in each)
    samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    samples, white = samples[..., : colours + has_alpha], None
    if samples.dtype.kind == "u" and bits <= 16:
        white = 2**bits - 1
    elif samples.dtype.kind != "f" and not native:
        samples = as_16_bits(samples)
    full = white or white_of(samples.dtype)
    if alpha == _PREMULTIPLIED:
        colour, cover = samples[..., :-1], samples[..., -1:]
        straight = np.divide(colour * float(full), cover, out=np.zeros(colour.shape), where=cover != 0)
        colour[...] = straight if samples.dtype.kind == "f" else np.minimum(np.rint(straight), full)
    # tifffile also reports white-is-zero for a page that lacks the tag.
    if page.photometric == _WHITE_IS_ZERO and _PHOTOMETRIC in page.tags:
        samples[..., 0] = full - samples[..., 0]
    return upright(samples, page.tags.valueof(_ORIENTATION, 1)), white


def write(file: BinaryIO, pages: Iterable[Array], total: int) -> None:
    """`pages` are (h, w, channels), and are written as they come."""
    pages = iter(pages)
    first = next(pages)
    with tifffile.TiffWriter(file, bigtiff=first.nbytes * total > _CLASSIC_SIZE, byteorder="<") as tiff:
        for samples in itertools.chain([first], pages):
            channels = samples.shape[2]
            tiff.write(
                samples[..., 0] if channels == 1 else samples,
                photometric=_RGB if channels >= 3 else _BLACK_IS_ZERO,
                planarconfig=None if channels == 1 else "contig",
                extrasamples=[_ALPHA] if channels in (2, 4) else None,
                metadata=None,
                software=False,
            )
