"""NPP's way to each operation of vision_work.py, through ctypes: `pip install nvidia-npp`, or a CUDA toolkit.

Where NPP has only a near relative, such as a filter that repeats the border, that stands in.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_double, c_float, c_int, c_size_t, c_void_p
from typing import Any

import cupy
import cv2
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from vision_work import CHAIN, MEAN, STD, camera, turned

_NEAREST, _LINEAR, _AREA, _REPEAT, _MIRROR, _THREE, _FIVE = 1, 2, 8, 2, 4, 200, 201
_LIBRARIES = "nppc", "nppial", "nppicc", "nppidei", "nppif", "nppig", "nppim", "nppist", "nppitc"


def _struct(*kinds: Any) -> Any:
    return type(
        "Struct", (ctypes.Structure,), {"_fields_": [(f"f{n}", each) for n, each in enumerate(kinds)]}
    )


_Pair, _Rect = _struct(c_int, c_int), _struct(*[c_int] * 4)
_Context = _struct(c_void_p, *[c_int] * 4, c_size_t, *[c_int] * 4)


def _list(kind: Any, values: Any) -> Any:
    return (kind * len(values))(*values)


def _at(array: Any) -> c_void_p:
    return c_void_p(array.data.ptr)


def _image(array: Any) -> tuple[c_void_p, int]:
    return _at(array), array.strides[0]


def _size(array: Any) -> Any:
    return _Pair(*array.shape[1::-1])


def _rect(array: Any) -> Any:
    return _Rect(0, 0, *array.shape[1::-1])


def _planes(frame: Any) -> tuple[Any, Any]:
    (rows, w), start = frame.shape[:2], frame.data.ptr
    luma = rows * 2 // 3 * w
    return _list(c_void_p, [start, start + luma, start + luma * 5 // 4]), _list(c_int, [w, w // 2, w // 2])


class Npp:
    def __init__(self, stream: Any) -> None:
        self._libraries = [ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path) for name in _LIBRARIES]
        self.kept: list[Any] = []
        """The tables and scratch memory of the calls."""
        facts = cupy.cuda.Device().attributes
        names = (
            "MultiProcessorCount",
            "MaxThreadsPerMultiProcessor",
            "MaxThreadsPerBlock",
            "MaxSharedMemoryPerBlock",
        )
        capability = divmod(int(cupy.cuda.Device().compute_capability), 10)
        self._context = _Context(stream.ptr, 0, *map(facts.get, names), *capability, 1, 0)

    def call(self, name: str, *arguments: Any) -> Callable[[], None]:
        function = next(filter(None, (getattr(each, f"nppi{name}_Ctx", None) for each in self._libraries)))

        def run() -> None:
            if (status := function(*arguments, self._context)) < 0:
                raise RuntimeError(f"nppi{name} gave {status}")

        return run

    def _keep(self, values: Any) -> Any:
        self.kept.append(cupy.asarray(values))
        return self.kept[-1]

    def steps(self, name: str, a: Any, out: Any) -> list[Callable[[], None]]:
        """The calls that turn `a` into `out`. There are none for an operation that NPP lacks."""
        call, (h, w) = self.call, a.shape[:2]
        if name == "pyramid":
            taps = _at(self._keep(np.float32([1, 4, 6, 4, 1]) / 16))
            return [call("Copy_8u_C3R", *_image(a), *_image(out[0]), _size(a))] + [
                call(
                    "FilterGaussPyramidLayerDownBorder_8u_C3R",
                    *(*_image(big), _size(big), _Pair(0, 0), *_image(small), _size(small)),
                    *(c_float(2), 5, taps, _MIRROR),
                )
                for big, small in ((a, out[1]), out[1:])
            ]
        if name == "tensor":
            planes = self._keep(np.empty((3, h, w), np.uint8))
            split = call("Copy_8u_C3P3R", *_image(a), _list(c_void_p, [*map(_at, planes)]), w, _size(a))
            ends = [
                (c_float(-mean / std), c_float((1 - mean) / std)) for mean, std in zip(MEAN, STD, strict=True)
            ]
            return [split] + [
                call("Scale_8u32f_C1R", *_image(planes[c]), *_image(out[c]), _size(a), *ends[c])
                for c in range(3)
            ]
        if name == CHAIN:
            rgb, straight, boxed = (
                self._keep(np.empty((*size, 3), np.uint8))
                for size in ((h * 2 // 3, w), (h * 2 // 3, w), (640, 640))
            )
            frames = a, rgb, straight, boxed, out
            parts = enumerate(("nv12 to rgb", "undistort", "letterbox", "tensor"))
            return [step for n, part in parts for step in self.steps(part, frames[n], frames[n + 1])]
        if name == "letterbox":
            bars = [call("Set_8u_C1R", 114, *_image(out[top:]), _Pair(1920, 140)) for top in (0, 500)]
            return bars + self.steps("resize linear", a, out[140:500])
        if name.startswith("resize"):
            how = {"linear": _LINEAR, "nearest": _NEAREST, "area": _AREA}[name.split()[1]]
            return [
                call(
                    "Resize_8u_C3R", *_image(a), _size(a), _rect(a), *_image(out), _size(out), _rect(out), how
                )
            ]
        if name == "histogram":
            room = c_size_t()
            call("HistogramEvenGetBufferSize_8u_C1R", _size(a), 257, ctypes.byref(room))()
            scratch = _at(self._keep(np.empty(room.value, np.uint8)))
            return [call("HistogramEven_8u_C1R", *_image(a), _size(a), _at(out), 257, 0, 256, scratch)]
        if name == "undistort":
            maps = [part for each in camera(w, h).maps() for part in _image(self._keep(each))]
            source = _at(a), _size(a), a.strides[0], _rect(a)
            return [call("Remap_8u_C3R", *source, *maps, *_image(out), _size(out), _LINEAR)]
        return [call(*row) for row in [self._single(name, a, out)] if row]

    def _single(self, name: str, a: Any, out: Any) -> Any:
        (h, w), both = a.shape[:2], (*_image(a), *_image(out), _size(out))
        bordered = *_image(a), _size(a), _Pair(0, 0), *_image(out), _size(out)
        warped = _at(a), _size(a), a.strides[0], _rect(a), *_image(out), _rect(out)
        if name.startswith("median"):
            side, room = int(name[-1]), c_size_t()
            mask = _Pair(side, side), _Pair(side // 2, side // 2)
            self.call(
                "FilterMedianBorderGetBufferSize_8u_C3R", _size(a), mask[0], ctypes.byref(room), _REPEAT
            )()
            scratch = _at(self._keep(np.empty(room.value + 1, np.uint8)))
            return "FilterMedianBorder_8u_C3R", *bordered, *mask, scratch, _REPEAT
        if name == "gaussian 7":
            taps = _at(self._keep(cv2.getGaussianKernel(7, 1.5).astype("f4")))
            return "FilterGaussAdvancedBorder_8u_C3R", *bordered, 7, taps, _REPEAT
        return {
            "rgb to bgr": ("SwapChannels_8u_C3R", *both, _list(c_int, [2, 1, 0])),
            "rgb to rgba": ("SwapChannels_8u_C3C4R", *both, _list(c_int, [0, 1, 2, 3]), 255),
            "rgb to mono": ("RGBToGray_8u_C3C1R", *both),
            "nv12 to rgb": ("NV12ToRGB_8u_P2C3R", _planes(a)[0], w, *both[2:]),
            "i420 to rgb": ("YCbCr420ToRGB_8u_P3C3R", *_planes(a), *both[2:]),
            "yuyv to rgb": ("YCbCr422ToRGB_8u_C2C3R", *both),
            "bayer_rggb to rgb": ("CFAToRGB_8u_C1C3R", *_image(a), _size(a), _rect(a), *_image(out), 1, 0),
            "rgb to i420": ("RGBToYCbCr420_8u_C3P3R", *_image(a), *_planes(out), _size(a)),
            "crop": ("Copy_8u_C3R", *_image(a[h // 9 :, w // 12 :]), *both[2:]),
            "flip": ("Mirror_8u_C3R", *both, 1),
            "rotate": ("Rotate_8u_C3R", *warped, c_double(90), c_double(0), c_double(w - 1), _NEAREST),
            "warp": ("WarpAffine_8u_C3R", *warped, _list(c_double, turned(w, h).ravel()), _LINEAR),
            "gaussian 5": ("FilterGaussBorder_8u_C3R", *bordered, _FIVE, _REPEAT),
            "box 5": ("FilterBoxBorder_8u_C3R", *bordered, _Pair(5, 5), _Pair(2, 2), _REPEAT),
            "erode 3": ("Erode3x3Border_8u_C3R", *bordered, _REPEAT),
            "dilate 3": ("Dilate3x3Border_8u_C1R", *bordered, _REPEAT),
            "sobel": ("FilterSobelVertBorder_8u16s_C1R", *bordered, _THREE, _REPEAT),
            "threshold": ("CompareC_8u_C1R", *_image(a), 99, *both[2:], 4),
        }.get(name)
