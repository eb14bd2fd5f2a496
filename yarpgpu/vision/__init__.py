"""The camera kit: from a sensor's bytes to a network's tensor. docs/vision.md describes it.

An operation belongs to no device. It goes wherever a program does, and `a | b` chains two.
"""

from yarpgpu.vision.calibration import Calibration
from yarpgpu.vision.colour import convert, tensor, threshold
from yarpgpu.vision.filters import box, dilate, erode, gaussian, median, pyramid, sobel
from yarpgpu.vision.geometry import crop, flip, letterbox, remap, resize, rotate, undistort, warp
from yarpgpu.vision.measures import cloud, draw_boxes, equalize, histogram, nms

__all__ = [
    "Calibration",
    "box",
    "cloud",
    "convert",
    "crop",
    "dilate",
    "draw_boxes",
    "equalize",
    "erode",
    "flip",
    "gaussian",
    "histogram",
    "letterbox",
    "median",
    "nms",
    "pyramid",
    "remap",
    "resize",
    "rotate",
    "sobel",
    "tensor",
    "threshold",
    "undistort",
    "warp",
]
