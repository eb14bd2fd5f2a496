"""Each operation of the kit, beside OpenCV's or NumPy's way to the same result."""

from typing import NamedTuple

import cv2
import numpy as np

from yarpgpu import vision
from yarpgpu.vision import operation, tuning

EVERY = ("u1x1", "u1x3", "u1x4", "u2x1", "u2x3", "u2x4", "f4x1", "f4x3", "f4x4")


class Case(NamedTuple):
    make: object
    """From the frame's width and height to the operation."""
    expect: object
    levels: int = 1
    kinds: tuple = EVERY
    encoding: str = ""


def noise(kind, width, height, encoding="", seed=0):
    dtype, channels = np.dtype(kind[:2]), int(kind[3])
    rows = height * 3 // 2 if encoding in ("nv12", "nv21", "i420") else height
    shape = (rows, width, channels)[: 2 + (channels > 1)]
    random = np.random.default_rng(seed)
    if dtype.kind == "f":
        return random.random(shape, np.float32)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_close(result, expected, levels=1):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if result.dtype.kind == "f":
        tolerance = levels * (2e-3 if result.dtype == np.float16 else 2e-5)
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
    else:
        assert abs(result.astype(int) - expected).max() <= levels


def camera(width, height):
    matrix = [[width * 0.8, 0, width / 2 + 0.7], [0, width * 0.81, height / 2 - 1.2], [0, 0, 1]]
    return vision.Calibration(matrix, [0.2, -0.1, 0.003, -0.002, 0.01], width=width, height=height)


def undistorted(frame):
    size = frame.shape[1::-1]
    own = camera(*size)
    maps = cv2.initUndistortRectifyMap(own.matrix, own.distortion, None, own.matrix, size, cv2.CV_32FC1)
    return cv2.remap(frame, *maps, cv2.INTER_LINEAR)


def letterboxed(frame, width, height, fill=114):
    """The steps that Ultralytics documents for its LetterBox."""
    rows, columns = frame.shape[:2]
    ratio = min(height / rows, width / columns)
    inner = max(round(columns * ratio), 1), max(round(rows * ratio), 1)
    across, down = (width - inner[0]) / 2, (height - inner[1]) / 2
    sides = [round(each) for each in (down - 0.1, down + 0.1, across - 0.1, across + 0.1)]
    return cv2.copyMakeBorder(cv2.resize(frame, inner), *sides, cv2.BORDER_CONSTANT, value=(fill,) * 4)


def normalised(frame, mean=0.0, std=1.0, dtype="f4"):
    white = 1 if frame.dtype.kind == "f" else np.iinfo(frame.dtype).max
    return ((np.atleast_3d(frame) / white - mean) / std).transpose(2, 0, 1).astype(dtype)


def _maps(width, height):
    x, y = np.meshgrid(np.arange(width + 3.0), np.arange(height + 2.0))
    return (x * 1.1 + y % 5 * 1.3 - 6).astype("f4"), (y * 1.07 + x % 3 * 1.1 - 3).astype("f4")


def _histogram(frame):
    levels = np.iinfo(frame.dtype).max + 1
    rows = [np.bincount(each.ravel(), minlength=levels) for each in np.atleast_3d(frame).transpose(2, 0, 1)]
    return np.squeeze(rows).astype("u4")


def _equalized(frame):
    if frame.ndim == 3:
        return np.dstack([_equalized(frame[..., c].copy()) for c in range(frame.shape[2])])
    if frame.dtype == np.uint8:
        return cv2.equalizeHist(frame)
    below = np.cumsum(_histogram(frame))[frame] - (frame == frame.min()).sum()
    return np.rint(below * 65535.0 / below.max()).astype("u2") if below.any() else frame


def _cloud(depth):
    (fx, _, cx), (_, fy, cy), _ = camera(*depth.shape[::-1]).matrix
    z = np.where(depth == 0, np.nan, depth * (0.001 if depth.dtype == np.uint16 else 1.0))
    y, x = np.indices(depth.shape)
    return np.dstack([(x - cx) * z / fx, (y - cy) * z / fy, z]).astype("f4")


def _median(frame, size):
    if frame.dtype == np.uint8 or size <= 5:
        return cv2.medianBlur(frame, size)
    wide = np.pad(frame, [(size // 2,) * 2] * 2 + [(0, 0)] * (frame.ndim - 2), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(wide, (size, size), (0, 1))
    return np.median(windows, (-1, -2)).astype(frame.dtype)


def _pyramid(frame):
    return frame, cv2.pyrDown(frame), cv2.pyrDown(cv2.pyrDown(frame))


def _threshold(frame, level):
    white = 1 if frame.dtype.kind == "f" else np.iinfo(frame.dtype).max
    return cv2.threshold(frame, level, white, cv2.THRESH_BINARY)[1]


AFFINE = np.array([[0.9, 0.3, -4.2], [-0.25, 1.1, 6.6]])
PERSPECTIVE = np.vstack([AFFINE, [0.001, -0.002, 1]])
_INTERPOLATIONS = {"linear": cv2.INTER_LINEAR, "nearest": cv2.INTER_NEAREST, "area": cv2.INTER_AREA}
_INTEGERS = EVERY[:6]

CASES = {
    "crop": Case(
        lambda w, h: vision.crop(w // 6, h // 5, w - w // 3, h - h // 4),
        lambda a: a[len(a) // 5 :, a.shape[1] // 6 :][: len(a) - len(a) // 4, : a.shape[1] - a.shape[1] // 3],
        0,
    ),
    "letterbox-wide": Case(lambda *_: vision.letterbox(64, 20), lambda a: letterboxed(a, 64, 20)),
    "letterbox-tall": Case(lambda *_: vision.letterbox(32, 45, 7), lambda a: letterboxed(a, 32, 45, 7)),
    "affine": Case(lambda *_: vision.warp(AFFINE, 70, 44), lambda a: cv2.warpAffine(a, AFFINE, (70, 44))),
    "perspective": Case(
        lambda *_: vision.warp(PERSPECTIVE, 70, 44), lambda a: cv2.warpPerspective(a, PERSPECTIVE, (70, 44))
    ),
    "remap": Case(
        lambda w, h: vision.remap(*_maps(w, h)),
        lambda a: cv2.remap(a, *_maps(*a.shape[1::-1]), cv2.INTER_LINEAR),
    ),
    "undistort": Case(lambda w, h: vision.undistort(camera(w, h)), undistorted),
    "threshold": Case(lambda *_: vision.threshold(100), lambda a: _threshold(a, 100), 0, _INTEGERS),
    "threshold-half": Case(
        lambda *_: vision.threshold(0.5), lambda a: _threshold(a, 0.5), 0, ("f4x1", "u1x3")
    ),
    "histogram": Case(lambda *_: vision.histogram(), _histogram, 0, _INTEGERS),
    "equalize": Case(lambda *_: vision.equalize(), _equalized, 1, _INTEGERS),
    "pyramid": Case(lambda *_: vision.pyramid(3), _pyramid, 1),
    "tensor": Case(lambda *_: vision.tensor(0.4, 0.25), lambda a: normalised(a, 0.4, 0.25)),
    "tensor-half": Case(
        lambda *_: vision.tensor((0.5, 0.4, 0.3), (0.2, 0.3, 0.4), "float16"),
        lambda a: normalised(a, np.array((0.5, 0.4, 0.3)), np.array((0.2, 0.3, 0.4)), "f2"),
        kinds=("u1x3", "u2x3", "f4x3"),
    ),
    "cloud": Case(lambda w, h: vision.cloud(camera(w, h)), _cloud, 1, ("u2x1", "f4x1")),
    "sobel-bytes": Case(lambda *_: vision.sobel(1, 0, "u1"), lambda a: cv2.Sobel(a, -1, 1, 0), 0, EVERY[:3]),
}
for how, flag in _INTERPOLATIONS.items():
    for name, scale in {"down": 1.7, "half": 2, "third": 3, "sixth": 6, "up": 0.6}.items():

        def size(w, h, scale=scale):
            return max(int(w / scale), 1), max(int(h / scale), 1)

        CASES[f"resize-{how}-{name}"] = Case(
            lambda w, h, how=how, size=size: vision.resize(*size(w, h), how),
            lambda a, flag=flag, size=size: cv2.resize(a, size(*a.shape[1::-1]), interpolation=flag),
            int(how != "nearest"),
        )
for axis in (0, 1, (0, 1)):
    CASES[f"flip-{axis}"] = Case(lambda *_, n=axis: vision.flip(n), lambda a, n=axis: np.flip(a, n), 0)
for turns in (1, -1):
    CASES[f"rotate-{turns}"] = Case(
        lambda *_, n=turns: vision.rotate(90 * n), lambda a, n=turns: np.rot90(a, n), 0
    )
for pair in ((3, 0), (5, 0), (7, 1.5), (9, 0), (21, 0), (0, 2.2)):
    CASES[f"gaussian-{pair[0]}"] = Case(
        lambda *_, n=pair: vision.gaussian(*n), lambda a, n=pair: cv2.GaussianBlur(a, (n[0], n[0]), n[1])
    )
for side in (3, 4, 5, 15):
    square = np.ones((side, side), np.uint8)
    CASES[f"box-{side}"] = Case(lambda *_, n=side: vision.box(n), lambda a, n=side: cv2.blur(a, (n, n)))
    CASES[f"erode-{side}"] = Case(lambda *_, n=side: vision.erode(n), lambda a, k=square: cv2.erode(a, k), 0)
    CASES[f"dilate-{side}"] = Case(
        lambda *_, n=side: vision.dilate(n), lambda a, k=square: cv2.dilate(a, k), 0
    )
for side in (3, 5, 7):
    CASES[f"median-{side}"] = Case(lambda *_, n=side: vision.median(n), lambda a, n=side: _median(a, n), 0)
for pair in ((1, 0), (0, 1), (1, 1), (2, 0)):
    CASES[f"sobel-{pair[0]}{pair[1]}"] = Case(
        lambda *_, n=pair: vision.sobel(*n),
        lambda a, n=pair: cv2.Sobel(a, cv2.CV_16S if a.dtype == np.uint8 else cv2.CV_32F, *n),
    )

COLOURS = {"mono": "GRAY", "rgb": "RGB", "bgr": "BGR", "rgba": "RGBA", "bgra": "BGRA"}
YUV = {"nv12": "NV12", "nv21": "NV21", "i420": "I420", "yuyv": "YUY2", "uyvy": "UYVY"}
BAYER = ("bayer_rggb", "bayer_bggr", "bayer_gbrg", "bayer_grbg")


def _conversion(source, target, code, depths):
    channels = {"mono": 1, "yuyv": 2, "uyvy": 2}.get(source, len(source) if source in COLOURS else 1)
    CASES[f"{source}-{target}"] = Case(
        lambda *_: vision.convert(source, target),
        lambda a: cv2.cvtColor(a, getattr(cv2, f"COLOR_{code}")),
        1,
        tuple(f"{depth}x{channels}" for depth in depths),
        source if source not in COLOURS else target if target not in COLOURS else "",
    )


for target, name in COLOURS.items():
    for source, other in COLOURS.items():
        if source != target:
            _conversion(source, target, f"{other}2{name}", ("u1", "u2", "f4"))
    for source, other in YUV.items():
        _conversion(source, target, f"YUV2{name}_{other}", ("u1",))
        if target != "mono" and not source.startswith("nv"):
            _conversion(target, source, f"{name}2YUV_{other}", ("u1",))
    for source in BAYER:
        _conversion(source, target, f"Bayer{source[-4:].upper()}2{name}", ("u1", "u2"))


def frame_for(name, kind, width, height):
    """Noise of about this size that the case takes, and its true size."""
    encoding = CASES[name].encoding
    if encoding in YUV:
        width, height = width + width % 2, height + height % 2
    if encoding in BAYER:
        width, height = max(width, 3), max(height, 3)
    return noise(kind, width, height, encoding if name.startswith(encoding) else ""), (width, height)


def tiled_as(monkeypatch, tiling):
    """Makes any device run the kernels that a "gpu" or a "cpu" would get, or the "plain" ones."""
    plain = tuning.CPU._replace(tiles=lambda *_: [tuning.Tile(1, 1, (32, 8), is_tuned=False)], launch=-1e12)
    machine = {"gpu": tuning.GPU, "cpu": tuning.CPU, "plain": plain}[tiling]
    monkeypatch.setattr(operation, "machine_of", lambda _: machine)
