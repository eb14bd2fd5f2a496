"""Decodes RVL, the quicker of compressedDepth's two codecs (A. D. Wilson, "Fast Lossless Depth Image
Compression", 2017).

After the width and the height come whole numbers. They are a count of zeros, a count of other samples, and
for each of those its difference from the last; and so on.
"""

from __future__ import annotations

import struct

import numpy as np
from PIL import Image

from yarpgpu.base.hostmemory import Array
from yarpgpu.errors import ImageError
from yarpgpu.media.images.failures import too_large

_SIZE = struct.Struct("<II")
_MOST_DIGITS = 10


def decode(data: bytes) -> Array:
    width, height = _SIZE.unpack_from(data)
    if width * height > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
        raise ImageError(too_large(width * height))
    numbers = _numbers(np.frombuffer(data, "<u4", offset=_SIZE.size))
    starts, at, left = [], 0, width * height
    while left > 0 and at + 1 < len(numbers):
        starts.append(at)
        left -= numbers.item(at) + (others := numbers.item(at + 1))
        at += 2 + others
    if left or not starts or at > len(numbers):
        raise ImageError(f"its RVL data does not hold {width}x{height} samples, so it is damaged")
    counts = np.add.outer(starts, [0, 1]).ravel()
    steps = np.delete(numbers[:at], counts)
    samples = np.zeros(width * height, np.uint16)
    # The sign is in the lowest bit.
    samples[np.resize([False, True], len(counts)).repeat(numbers[counts])] = (
        steps >> 1 ^ -(steps & 1)
    ).cumsum()
    return samples.reshape(height, width)


def _numbers(words: Array) -> Array:
    """A nibble is an octal digit, plus 8 if a higher one follows. A word's highest nibble comes first."""
    pairs = words.astype(">u4").view(np.uint8)
    nibbles = np.stack([pairs >> 4, pairs & 15], 1).ravel()
    ends = np.flatnonzero(nibbles < 8)
    numbers = nibbles[ends].astype(np.int32)
    longer = np.arange(len(ends))
    for digit in range(1, _MOST_DIGITS):
        longer = longer[(ends[longer] >= digit) & (nibbles[np.maximum(ends[longer] - digit, 0)] >= 8)]
        numbers[longer] = numbers[longer] << 3 | nibbles[ends[longer] - digit] & 7
    return numbers
