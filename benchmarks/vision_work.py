"""The operations that the two vision benchmarks run, each with OpenCV's way to the same result."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from yarpgpu import vision

SIZES = {"1080p": (1920, 1080), "4K": (3840, 2160)}
CHAIN = "nv12 to tensor"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Work(NamedTuple):
    name: str
    frame: np.ndarray
    operation: Any
    opencv: Callable[[Any, Any], Any]
    """Takes the frame, and its own last result to write into."""
    is_per_pixel: bool = False
    levels: float = 1


def camera(width: int, height: int) -> vision.Calibration:
    matrix = [[0.7 * width, 0, width / 2 + 3], [0, 0.7 * width, height / 2 - 2], [0, 0, 1]]
    return vision.Calibration(matrix, [-0.28, 0.07, 0.0002, -0.0001, 0], width=width, height=height)


def turned(width: int, height: int) -> np.ndarray:
    return cv2.getRotationMatrix2D((width / 2, height / 2), 10, 1.1)


def is_right(work: Work, result: Any, expected: Any) -> bool:
    pairs = zip(result, expected, strict=True) if isinstance(result, tuple) else [(result, expected)]
    return all(
        np.allclose(np.ravel(ours), np.ravel(theirs).astype("f4"), 1e-5, work.levels, equal_nan=True)
        for ours, theirs in pairs
    )


def chosen(width: int, height: int) -> list[Work]:
    """Those whose names match the command's last argument, if it has one."""
    pattern = sys.argv[-1] if sys.argv[1:] and sys.argv[-1] not in SIZES else ""
    return [work for work in _works(width, height) if re.search(pattern, work.name)]


def chosen_sizes() -> dict[str, tuple[int, int]]:
    return {name: size for name, size in SIZES.items() if name in sys.argv} or SIZES


def _works(w: int, h: int) -> Iterator[Work]:
    random = np.random.default_rng(0)
    rgb, mono, nv12, yuyv = (
        random.integers(0, 256, shape, np.uint8) for shape in ((h, w, 3), (h, w), (h * 3 // 2, w), (h, w, 2))
    )
    for source, target, frame, code in (
        ("rgb", "bgr", rgb, cv2.COLOR_RGB2BGR),
        ("rgb", "rgba", rgb, cv2.COLOR_RGB2RGBA),
        ("rgb", "mono", rgb, cv2.COLOR_RGB2GRAY),
        ("nv12", "rgb", nv12, cv2.COLOR_YUV2RGB_NV12),
        ("i420", "rgb", nv12, cv2.COLOR_YUV2RGB_I420),
        ("yuyv", "rgb", yuyv, cv2.COLOR_YUV2RGB_YUY2),
        ("bayer_rggb", "rgb", mono, cv2.COLOR_BayerRGGB2RGB),
        ("rgb", "i420", rgb, cv2.COLOR_RGB2YUV_I420),
    ):
        convert = vision.convert(source, target)
        yield Work(
            f"{source} to {target}",
            frame,
            convert,
            lambda a, d, c=code: cv2.cvtColor(a, c, d),
            "bayer" not in source,
        )
    for how, flag, over in (("linear", 1, 1.5), ("linear", 1, 2), ("nearest", 0, 1.5), ("area", 3, 3)):
        size = int(w / over), int(h / over)
        name, resize = f"resize {how} 1/{over}", vision.resize(*size, how)
        yield Work(name, rgb, resize, lambda a, d, s=size, f=flag: cv2.resize(a, s, d, interpolation=f))

    def letterbox(a: Any, d: Any) -> Any:
        d = np.empty((640, 640, 3), np.uint8) if d is None else d
        d[:140] = d[500:] = 114
        cv2.resize(a, (640, 360), d[140:500])
        return d

    def crop(a: Any, d: Any) -> Any:
        return cv2.copyTo(a[h // 9 : -h // 9, w // 12 : -w // 12], None, d)

    yield Work("letterbox", rgb, vision.letterbox(640, 640), letterbox)
    yield Work("crop", rgb, vision.crop(w // 12, h // 9, w * 5 // 6, h * 7 // 9), crop)
    yield Work("flip", rgb, vision.flip(1), lambda a, d: cv2.flip(a, 1, d), True)
    yield Work(
        "rotate", rgb, vision.rotate(90), lambda a, d: cv2.rotate(a, cv2.ROTATE_90_COUNTERCLOCKWISE, d)
    )
    matrix, maps = turned(w, h), camera(w, h).maps()
    yield Work("warp", rgb, vision.warp(matrix, w, h), lambda a, d: cv2.warpAffine(a, matrix, (w, h), d))

    def undistort(a: Any, d: Any) -> Any:
        return cv2.remap(a, *maps, cv2.INTER_LINEAR, d)

    yield Work("undistort", rgb, vision.undistort(camera(w, h)), undistort)
    square = np.ones((3, 3), np.uint8)
    yield Work("gaussian 5", rgb, vision.gaussian(5), lambda a, d: cv2.GaussianBlur(a, (5, 5), 0, d))
    yield Work("gaussian 7", rgb, vision.gaussian(7, 1.5), lambda a, d: cv2.GaussianBlur(a, (7, 7), 1.5, d))
    yield Work("box 5", rgb, vision.box(5), lambda a, d: cv2.blur(a, (5, 5), d))
    yield Work("median 3", rgb, vision.median(3), lambda a, d: cv2.medianBlur(a, 3, d))
    yield Work("median 5", rgb, vision.median(5), lambda a, d: cv2.medianBlur(a, 5, d))
    yield Work("erode 3", rgb, vision.erode(3), lambda a, d: cv2.erode(a, square, d))
    yield Work("dilate 3", mono, vision.dilate(3), lambda a, d: cv2.dilate(a, square, d))
    yield Work("sobel", mono, vision.sobel(1, 0), lambda a, d: cv2.Sobel(a, cv2.CV_16S, 1, 0, d))
    yield Work("threshold", mono, vision.threshold(99), lambda a, d: cv2.threshold(a, 99, 255, 0, d)[1], True)
    yield Work(
        "histogram", mono, vision.histogram(), lambda a, d: cv2.calcHist([a], [0], None, [256], [0, 256], d)
    )
    yield Work("equalize", mono, vision.equalize(), cv2.equalizeHist)

    def pyramid(a: Any, d: Any) -> Any:
        d = d or (None,) * 3
        return cv2.copyTo(a, None, d[0]), (half := cv2.pyrDown(a, d[1])), cv2.pyrDown(half, d[2])

    yield Work("pyramid", rgb, vision.pyramid(3), pyramid)
    planes: dict[Any, Any] = {}

    def tensor(a: Any, d: Any) -> Any:
        """This is several times quicker than `cv2.dnn.blobFromImage`."""
        d = np.empty((3, *a.shape[:2]), np.float32) if d is None else d
        planes[a.shape] = cv2.split(a, planes.get(a.shape))
        for plane, out, mean, std in zip(planes[a.shape], d, MEAN, STD, strict=True):
            cv2.LUT(plane, (np.arange(256, dtype="f4") / 255 - mean) / std, out)
        return d

    yield Work("tensor", rgb, vision.tensor(MEAN, STD), tensor, True, 1e-5)
    depth = random.integers(0, 5000, (h, w), np.uint16)

    def cloud(a: Any, d: Any) -> Any:
        return cv2.depthTo3d(a, camera(w, h).matrix.astype("f4"), d)[..., :3]

    if hasattr(cv2, "depthTo3d"):
        yield Work("cloud", depth, vision.cloud(camera(w, h)), cloud, True, 1e-4)
    between = [None] * 3

    def chain(a: Any, d: Any) -> Any:
        between[0] = cv2.cvtColor(a, cv2.COLOR_YUV2RGB_NV12, between[0])
        between[1] = undistort(between[0], between[1])
        between[2] = letterbox(between[1], between[2])
        return tensor(between[2], d)

    front = vision.convert("nv12", "rgb") | vision.undistort(camera(w, h)) | vision.letterbox(640, 640)
    yield Work(CHAIN, nv12, front | vision.tensor(MEAN, STD), chain, levels=2.01 / 255 / min(STD))
