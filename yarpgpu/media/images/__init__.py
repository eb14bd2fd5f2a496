"""Image files and Pillow images, to and from arrays of a pixel type."""

from yarpgpu.media.images.arrays import Raw, named_type, recode
from yarpgpu.media.images.pillow import from_pillow, to_pillow
from yarpgpu.media.images.reading import Pictures, read_image, together
from yarpgpu.media.images.samples import Keep, Picture, as_samples, pixel_type, wanted_type
from yarpgpu.media.images.writing import for_file, holds_depth, write_image, write_pictures

__all__ = [
    "Keep",
    "Picture",
    "Pictures",
    "Raw",
    "as_samples",
    "for_file",
    "from_pillow",
    "holds_depth",
    "named_type",
    "pixel_type",
    "read_image",
    "recode",
    "to_pillow",
    "together",
    "wanted_type",
    "write_image",
    "write_pictures",
]
