"""Camera encodings in buffers and files, against OpenCV."""

import array
import mmap

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import yarpgpu
from yarpgpu import ArgumentError, ImageError, read_image, write_image
from yarpgpu.base.pixels import PIXEL_TYPES, pixel_type

TO_RGB = {
    **{
        name: getattr(cv2, f"COLOR_YUV2RGB_{name.upper()}")
        for name in ("nv12", "nv21", "i420", "yuyv", "uyvy")
    },
    **{
        f"bayer_{order}{depth}": getattr(cv2, f"COLOR_Bayer{order.upper()}2RGB")
        for order in ("rggb", "bggr", "gbrg", "grbg")
        for depth in ("", "16")
    },
    **dict.fromkeys(("bgr", "bgr16"), cv2.COLOR_BGR2RGB),
    **dict.fromkeys(("bgra", "bgra16"), cv2.COLOR_BGRA2RGBA),
}


def noise(name, width=22, height=14):
    pixel = PIXEL_TYPES[name]
    values = np.random.default_rng(1).integers(0, 65536, pixel.shape(width, height))
    return values.astype(pixel.dtype)


def assert_near(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert abs(ours.astype(int) - theirs).max() <= 1


def padded(image, name, step):
    """The bytes of each row, and then 255s."""
    rows = [(row.tobytes(), step) for row in image]
    if name == "i420":
        height = len(image) * 2 // 3
        rows[height:] = [(row.tobytes(), step // 2) for row in image[height:].reshape(height, -1)]
    return [data.ljust(length, b"\xff") for data, length in rows], len(rows[-1][0])


def test_names():
    spellings = {"BGR8": "bgr", "16UC1": "mono16", "32FC1": "mono_float", "yuv422": "uyvy", "8UC3": "bgr"}
    spellings |= {"yuv422_yuy2": "yuyv", "bayer_grbg8": "bayer_grbg", "VOCAB_PIXEL_YUV_420": "i420"}
    assert {given: pixel_type(given).name for given in spellings} == spellings
    with pytest.raises(ArgumentError, match=r"nearest: bayer_rggb\b"):
        pixel_type("bayer-rggb")
    for pixel in PIXEL_TYPES.values():
        assert pixel.size(pixel.shape(6, 10)) == (6, 10)


@pytest.mark.parametrize("name", PIXEL_TYPES)
def test_padded_rows_are_viewed(name):
    image, step = noise(name), 22 * PIXEL_TYPES[name].bpp + 10
    rows, last = padded(image, name, step)
    data = bytearray(b"".join(rows[:-1]) + rows[-1][:last])
    view = yarpgpu.frame(data, name, 22, 14, step)
    assert_array_equal(view, image, strict=True)
    assert np.shares_memory(view, np.frombuffer(data, np.uint8)) == (name != "i420")
    with pytest.raises(ArgumentError, match=f"has {len(data) - 1} bytes.*needs {len(data)}"):
        yarpgpu.frame(data[:-1], name, 22, 14, step)


def test_kinds_of_buffer():
    depth = noise("mono16")
    data = depth.astype(">u2").tobytes()
    mapped = mmap.mmap(-1, 4096)
    mapped.write(data)
    for buffer in (data, memoryview(data), array.array("B", data), mapped, np.frombuffer(data, np.uint8)):
        assert_array_equal(yarpgpu.frame(buffer, "16UC1", 22, 14, big_endian=True), depth)
    for arguments, cause in [
        ((data, "nv12", 5, 4), "even width and height, not 5x4"),
        ((data, "bgr", 5, 4, 14), "step is 14.*has 15 bytes"),
        ((data, "i420", 4, 4, 5), "even one"),
        ((data, "rgb", 4.5, 4), "width is 4.5"),
        (([1, 2], "mono", 2, 1), "pass bytes"),
        ((depth.T[::2], "mono", 2, 1), "contiguous"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            yarpgpu.frame(*arguments)


@pytest.mark.parametrize("name", TO_RGB)
def test_a_png_has_opencvs_colours(tmp_path, name):
    image = noise(name)
    write_image(tmp_path / "a.png", image, type=name)
    assert_near(read_image(tmp_path / "a.png", None), cv2.cvtColor(image, TO_RGB[name]))


def test_a_picture_is_read_as_opencv_converts_it(tmp_path):
    rgb, path = noise("rgb"), tmp_path / "a.png"
    Image.fromarray(rgb).save(path)
    for name in ("bgr", "bgra", "YUV_I420", "YUV_YUYV", "YUV_UYVY"):
        code = getattr(cv2, f"COLOR_RGB2{name.upper()}")
        assert_near(read_image(path, name.removeprefix("YUV_")), cv2.cvtColor(rgb, code))
    as_i420 = cv2.cvtColor(read_image(path, "i420"), TO_RGB["i420"])
    for name in ("nv12", "nv21"):
        assert_array_equal(cv2.cvtColor(read_image(path, name), TO_RGB[name]), as_i420)
    assert_array_equal(
        read_image(path, "bayer_grbg")[:2, :2].flat, rgb[[0, 0, 1, 1], [0, 1, 0, 1], [1, 0, 2, 1]]
    )
    assert_array_equal(read_image(path, "bgra16"), cv2.cvtColor(rgb * np.uint16(257), cv2.COLOR_RGB2BGRA))
    write_image(path, mosaic := noise("bayer_rggb16") >> 4)
    assert_array_equal(read_image(path, "bayer_rggb16"), mosaic)
    write_image(path, rgb[1:])
    with pytest.raises(ImageError, match=r"a.png: nv12 needs an even width and height, not 22x13"):
        read_image(path, "nv12")
    with pytest.raises(ImageError, match=r"a.png: yuyv images have the shape \(height, width, 2\)"):
        write_image(path, rgb, "yuyv")


@pytest.mark.parametrize("name", ["nv12", "i420", "uyvy", "bayer_rggb16"])
def test_raw_files(tmp_path, name):
    image, path = noise(name), tmp_path / "a.raw"
    path.write_bytes(b"".join(padded(image, name, 64)[0]) * 2)
    assert_array_equal(read_image(path, name, size=(22, 14), step=64), image, strict=True)
    with pytest.raises(ImageError, match=f"has {path.stat().st_size} bytes.*22x14.*has {image.nbytes}"):
        read_image(path, name, size=(22, 14))
    with pytest.raises(ImageError, match="needs its pixel type and size"):
        read_image(path, name)
    write_image(path, image)
    assert path.read_bytes() == image.tobytes()


def test_a_suffix_names_a_raw_files_type(tmp_path):
    bgr, path = noise("bgr"), tmp_path / "a.i420"
    write_image(path, bgr, "bgr")
    stored = read_image(path, None, size=(22, 14))
    assert_near(stored, cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420))
    assert_near(read_image(path, "rgb", size=(22, 14)), cv2.cvtColor(stored, TO_RGB["i420"]))
    with pytest.raises(ImageError, match="give the array's type"):
        write_image(path, bgr)


ODD = np.float32([np.nan, -3.5, np.inf, 1e9, 0.25])


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 2), (5, 7, 3), (5, 7, 4)])
def test_float_tiffs_come_back_whole(tmp_path, shape):
    write_image(tmp_path / "a.tiff", values := np.resize(ODD, shape))
    assert_array_equal(read_image(tmp_path / "a.tiff", "native"), values, strict=True)
    if name := {(): "mono_float", (3,): "rgb_float", (4,): "rgba_float"}.get(shape[2:]):
        assert_array_equal(read_image(tmp_path / "a.tiff", name), values, strict=True)


def test_a_files_own_pixels(tmp_path):
    for name, suffix in [
        ("mono16", "png"),
        ("mono16", "pgm"),
        ("mono", "bmp"),
        ("rgba", "png"),
        ("mono_float", "pfm"),
    ]:
        write_image(tmp_path / f"a.{suffix}", noise(name))
        assert_array_equal(read_image(tmp_path / f"a.{suffix}", None), noise(name), strict=True)
    tifffile.imwrite(tmp_path / "a.tif", signed := np.int16([[-16, 300]]))
    assert_array_equal(read_image(tmp_path / "a.tif", None), signed, strict=True)


def test_npy_files(tmp_path):
    path, planes = tmp_path / "a.npy", np.resize(ODD, (3, 6, 8))
    for values in (
        planes,
        planes[None],
        planes[0].T,
        np.arange(256),
        np.zeros((0, 6)),
        noise("mono"),
        ODD.view("i2,u2"),
    ):
        write_image(path, values)
        assert_array_equal(read_image(path, None), values, strict=True)
        if values.ndim != 2:
            assert_array_equal(read_image(path), values, strict=True)
    with pytest.raises(ImageError, match="no picture; read it with type=None"):
        read_image(path, "mono")
    write_image(path, planes)
    assert_array_equal(read_image(path, "rgb_float"), np.moveaxis(planes, 0, -1))
    write_image(path, noise("nv12"), "nv12")
    assert_array_equal(read_image(path, "nv12"), noise("nv12"))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ImageError, match="cut off"):
        read_image(path)
    np.save(path, np.array([{}]))
    with pytest.raises(ImageError, match="Python objects"):
        read_image(path)
