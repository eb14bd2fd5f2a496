"""What a driver is told about a texture."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class TextureLayout:
    """A texture's texels, and how kernels sample them. The core has checked that these go together."""

    size: tuple[int, ...]
    """The width, and then any height and depth."""
    channels: int
    """1, 2 or 4."""
    dtype: str
    """NumPy's name for a channel: an integer of 8 to 32 bits, "float16" or "float32"."""
    filter: str
    """"nearest" or "linear"."""
    address: str
    """"clamp", "wrap", "mirror", "border", or "index" for `tex1Dfetch`, which reads zeros outside."""
    normalized_coords: bool
    normalized_values: bool

    @property
    def row_bytes(self) -> int:
        """Rows follow one another with no gaps."""
        return self.size[0] * self.channels * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        """Of all texels."""
        return self.row_bytes * math.prod(self.size[1:])
