"""YARP's images and Property, which need no server. Pixels are set and read by YARP's own accessors."""

import gc

import numpy as np
import pytest
import yarp
from compute.pictures import MIRROR, declare

import yarpgpu
from yarpgpu import ArgumentError, IGPUDevice, PolyDriver, flow, vision
from yarpgpu.media.yarp_images import view

WIDTHS = [5, 219, 321]
DOUBLE = """
extern "C" __global__ void FragmentProgram(int w, int h, const IN* in, OUT* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < w * h) out[i] = in[i] * 2;
}
"""


def noise(width, height=4):
    return np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)


def gray(pixels):
    return np.dstack([(pixels.sum(axis=2) // 3).astype(np.uint8)] * 3)


def rgb_image(pixels):
    image = yarp.ImageRgb()
    image.resize(pixels.shape[1], pixels.shape[0])
    for y, x in np.ndindex(pixels.shape[:2]):
        pixel = image.pixel(x, y)
        pixel.r, pixel.g, pixel.b = pixels[y, x].tolist()
    return image


def rgb_pixels(image):
    rows = [[image.pixel(x, y) for x in range(image.width())] for y in range(image.height())]
    return np.array([[(pixel.r, pixel.g, pixel.b) for pixel in row] for row in rows], np.uint8)


def floats(image):
    """The pixels of any image with one channel, through YARP's conversion."""
    copy = yarp.ImageFloat()
    copy.copy(image)
    return np.array([[copy.getPixel(x, y) for x in range(copy.width())] for y in range(copy.height())])


def mono_image(cls, values):
    source, image = yarp.ImageFloat(), cls()
    source.resize(values.shape[1], values.shape[0])
    for (y, x), value in np.ndenumerate(values):
        source.setPixel(x, y, float(value))
    image.copy(source)
    return image


@pytest.mark.parametrize("width", WIDTHS)
def test_rgb_in_out_new_and_in_place(cpu, width):
    pixels, bw = noise(width), cpu.load("bw")
    image, out, empty = rgb_image(pixels), rgb_image(pixels * 0), yarp.ImageRgb()
    assert image.getPadding()
    address = int(out.getRawImage())
    assert cpu.execute(bw, image, out) is out
    assert int(out.getRawImage()) == address
    assert cpu.execute(bw, pixels, out=empty) is empty
    new = cpu.execute(bw, image)
    assert type(new) is yarp.ImageRgb
    assert (rgb_pixels(image) == pixels).all()
    cpu.execute(bw, image, image)
    for result in (out, empty, new, image):
        assert np.array_equal(rgb_pixels(result), gray(pixels))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    ("name", "ctype", "made", "made_ctype"),
    [
        ("mono", "unsigned char", "ImageMono", "unsigned char"),
        ("mono_float", "float", "ImageFloat", "float"),
        ("mono16", "unsigned short", "ImageInt", "int"),
    ],
)
def test_one_channel(cpu, compile_on, width, name, ctype, made, made_ctype):
    cls = {"mono": yarp.ImageMono, "mono_float": yarp.ImageFloat, "mono16": yarp.ImageMono16}[name]
    cpu.changetype(name)
    program = compile_on(cpu, DOUBLE, defines={"IN": ctype, "OUT": made_ctype})
    values = noise(width)[..., 0] // 2
    image, out = mono_image(cls, values), mono_image(getattr(yarp, made), values * 0)
    new = cpu.execute(program, image)
    cpu.execute(program, image, out)
    assert type(new).__name__ == made
    assert np.array_equal(floats(new), values * 2)
    assert np.array_equal(floats(out), values * 2)


@pytest.mark.parametrize("cls", [yarp.ImageRgba, yarp.ImageRgbFloat])
def test_other_colour_images(cls):
    pixels, image = noise(5), cls()
    image.copy(rgb_image(pixels))
    assert np.array_equal(view(image, "")[..., :3], pixels)


def test_a_view_shares_the_pixels_and_keeps_them():
    image = rgb_image(noise(219))
    pixels = view(image, "")
    pixels[3, 218] = 1, 2, 3
    assert image.pixel(218, 3).b == 3
    expected = rgb_pixels(image)
    del image
    gc.collect()
    others = [rgb_image(noise(219) * 0) for _ in range(3)]
    assert others and np.array_equal(pixels, expected)


def test_external_memory_and_flex_images(cpu):
    pixels, bw = noise(5), cpu.load("bw")
    memory, unpadded, flex = pixels.copy(), yarp.ImageRgb(), yarp.FlexImage()
    unpadded.setExternal(memory.data, 5, 4)
    cpu.execute(bw, unpadded, unpadded)
    assert np.array_equal(memory, gray(pixels))
    flex.copy(rgb_image(pixels))
    for result in (cpu.execute(bw, flex), cpu.execute(bw, flex, yarp.FlexImage())):
        assert type(result) is yarp.FlexImage
        typed = yarp.ImageRgb()
        typed.copy(result)
        assert np.array_equal(rgb_pixels(typed), gray(pixels))


def test_results_of_another_size(cpu):
    pixels = noise(219)
    for name, kind in (("resize", yarp.ImageRgb), ("letterbox", np.ndarray)):
        result = cpu.execute(cpu.load(name), rgb_image(pixels), args=(21, 7))
        assert type(result) is kind
        expected = cpu.execute(cpu.load(name), pixels, args=(21, 7))
        assert np.array_equal(rgb_pixels(result) if name == "resize" else result, expected)


def test_refusals_leave_out_alone(cpu):
    bw, image, small = cpu.load("bw"), rgb_image(noise(219)), rgb_image(noise(5))
    bgr, wrong = yarp.FlexImage(), yarp.ImageFloat()
    bgr.setPixelCode(yarp.VOCAB_PIXEL_BGR)
    bgr.resize(5, 4)
    for images, message in [
        ([yarp.ImageRgb()], "the input is an empty yarp.ImageRgb"),
        ([mono_image(yarp.ImageMono, noise(5)[..., 0])], "bw declares rgb"),
        ([image, small], r"out is uint8 with shape \(4, 5, 3\)"),
        ([image, wrong], "out is a yarp.ImageFloat.*pass a yarp.ImageRgb"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            cpu.execute(bw, *images)
    assert np.array_equal(rgb_pixels(small), noise(5))
    assert wrong.width() == 0
    with pytest.raises(ArgumentError, match="YARP image of bgr pixels, but pass-red declares rgb"):
        cpu.execute(cpu.load("pass-red"), bgr)


def test_the_kit_keeps_an_images_order_and_refuses_a_mosaic(cpu):
    bgr, rgb, mosaic = yarp.FlexImage(), yarp.ImageRgb(), yarp.FlexImage()
    bgr.setPixelCode(yarp.VOCAB_PIXEL_BGR)
    bgr.copy(rgb_image(noise(7)))
    rgb.copy(cpu.execute(vision.flip(0) | cpu.load("copy"), bgr))
    assert np.array_equal(rgb_pixels(rgb), noise(7)[::-1])
    mosaic.setPixelCode(yarp.VOCAB_PIXEL_ENCODING_BAYER_RGGB8)
    mosaic.resize(8, 4)
    with pytest.raises(ArgumentError, match="is bayer_rggb, which it does not take"):
        cpu.execute(vision.flip(0), mosaic)


def test_a_bgr_image_gives_a_bgr_result(cpu, tmp_path):
    (tmp_path / "mirror.cu").write_text(declare(input="bgr") + MIRROR)
    mirror, bgr, rgb = cpu.load(tmp_path / "mirror.cu"), yarp.FlexImage(), yarp.ImageRgb()
    bgr.setPixelCode(yarp.VOCAB_PIXEL_BGR)
    bgr.copy(rgb_image(noise(7)))
    rgb.copy(cpu.execute(mirror, bgr))
    assert np.array_equal(rgb_pixels(rgb), noise(7)[::-1, ::-1])
    with pytest.raises(ArgumentError, match=r"of rgb pixels, but .* declares bgr"):
        cpu.execute(mirror, rgb)


def test_configs():
    flat, ini, command = yarp.Property(), yarp.Property(), yarp.ResourceFinder()
    flat.fromString('(device cpu) (h 48) (note "a (b \\" c")')
    flat.put("w", 64)
    ini.fromConfig("[GPU]\ndevice cpu\nw 64\nh 48\n")
    command.configure(["module", "--device", "cpu", "--w", "64", "--h", "48"])
    for config in (flat, ini.findGroup("GPU"), command):
        with PolyDriver(config) as driver, yarpgpu.open(config) as opened:
            for gpu in (driver.view(IGPUDevice), opened):
                assert (gpu.name, gpu.width(), gpu.height()) == ("cpu", 64, 48)
    assert "not found" in str(PolyDriver(ini.findGroup("gpu")).error)


def test_a_pixel_code_as_the_type():
    config = yarp.Property("(device cpu)")
    config.put("type", yarp.VOCAB_PIXEL_MONO_FLOAT)
    with yarpgpu.open(config) as gpu, pytest.raises(ArgumentError, match="mono_float"):
        gpu.execute(gpu.load("bw"), noise(5))


def test_streams_and_sources_are_done_with_an_image_before_it_is_reused(cpu):
    image, seen = yarp.ImageRgb(), []

    def camera(widths):
        for count, width in enumerate(widths):
            image.copy(rgb_image(noise(width) + count))
            yield image

    for count, result in enumerate(cpu.stream(cpu.load("copy"), camera(WIDTHS))):
        assert np.array_equal(result, noise(WIDTHS[count]) + count)
    assert count == 2
    pipe = flow.Pipeline(cpu)
    pipe.sink(lambda frame: seen.append(frame.numpy()), pipe.source(camera([5] * 3)))
    pipe.run()
    assert np.array_equal(seen, [noise(5) + count for count in range(3)])
