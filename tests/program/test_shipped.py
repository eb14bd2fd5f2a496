"""The shipped programs, against NumPy, on every device."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from loading import load_program
from PIL import Image
from program.samples import CPU

import yarpgpu
from yarpgpu import ArgumentError, progs
from yarpgpu.program import build
from yarpgpu.program.containers import portable
from yarpgpu.program.containers.cubin import Cubin
from yarpgpu.program.sources.source import decode, gather

FOLDER = Path(progs.__file__).parent
NAMES = sorted({path.stem for pattern in ("*.cu", "*.cubin") for path in FOLDER.glob(pattern)})
SIZES = [(width, 1 + width % 7) for width in range(1, 34)] + [(219, 67), (1920, 35)]


@pytest.fixture(params=["some", pytest.param("all", marks=pytest.mark.thorough)])
def sizes(request):
    return SIZES if request.param == "all" else [SIZES[index] for index in (0, 2, 15, 32, 33)]


def noise(width, height, seed=0):
    return np.random.default_rng([width, seed]).integers(0, 256, (height, width, 3), np.uint8)


def gray(image):
    return image.sum(axis=2, dtype=int) // 3


def as_rgb(plane):
    return np.dstack([plane] * 3)


def correlate(plane, weights):
    padded = np.pad(plane.astype(int), len(weights) // 2, mode="edge")
    return (np.lib.stride_tricks.sliding_window_view(padded, weights.shape) * weights).sum(axis=(2, 3))


def gaussian(image):
    weights = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])
    return np.floor(np.dstack([correlate(image[..., c], weights) for c in range(3)]) / 256 + 0.5)


def sobel(image):
    weights = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    strength = abs(correlate(gray(image), weights)) + abs(correlate(gray(image), weights.T))
    return as_rgb(np.minimum(strength // 2, 255))


def bilinear(image, width, height):
    """In floating point, not rounded."""
    for axis, size in ((0, height), (1, width)):
        known = np.arange(image.shape[axis])
        wanted = (np.arange(size) + 0.5) * len(known) / size - 0.5
        image = np.apply_along_axis(lambda line, x=wanted, xp=known: np.interp(x, xp, line), axis, image)
    return image


def letterbox(image, width, height):
    h, w, _ = image.shape
    scale = min(Fraction(width, w), Fraction(height, h))
    fit_w, fit_h = (max(1, round(size * scale)) for size in (w, h))
    left, top = (width - fit_w) // 2, (height - fit_h) // 2
    canvas = np.full((height, width, 3), 114.0)
    canvas[top : top + fit_h, left : left + fit_w] = bilinear(image, fit_w, fit_h)
    return canvas.transpose(2, 0, 1) / 255


REFERENCES = {
    "bgr": lambda image: image[..., ::-1],
    "bw": lambda image: as_rgb(gray(image)),
    "copy": lambda image: image,
    "gaussian": gaussian,
    "pass-red": lambda image: image * (image[..., :1] >= 200),
    "sobel": sobel,
    "threshold": lambda image: as_rgb(255 * (gray(image) >= 128)),
}
# Rounding to a byte, and two weights that are rounded to 11 bits.
BILINEAR_ERROR = 0.5 + 2 * 255 / 2**12


def test_every_program_has_a_reference():
    assert sorted([*REFERENCES, "letterbox", "motion", "resize"]) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_the_cubin_was_built_from_the_source(name):
    source = FOLDER / f"{name}.cu"
    section = portable.extract(Cubin(source.with_suffix(".cubin").read_bytes(), name))
    assert section.source == gather(decode(source.read_bytes()), source, {}, False, ()), "run `make progs`"
    assert section.compiler.startswith("NVRTC 12.6"), "JetPack 6 takes no newer PTX"
    assert {"input", "output"} <= section.interface.declarations.keys()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.ci_runs("bw|sobel|resize")
def test_a_new_build_matches_the_cubin(name, compiler, tmp_path):
    shipped, rebuilt = FOLDER / f"{name}.cubin", build(FOLDER / f"{name}.cu", tmp_path, fmad=False)
    old, new = (portable.extract(Cubin(path.read_bytes(), name)) for path in (shipped, rebuilt))
    assert old.interface == new.interface
    assert old.compiler != new.compiler or old.ptx == new.ptx


@pytest.mark.parametrize("name", REFERENCES)
def test_one_image_in(gpu, sizes, name):
    program = gpu.load(name)
    for size in sizes:
        image = noise(*size)
        np.testing.assert_array_equal(gpu.execute(program, image), REFERENCES[name](image), f"at {size}")


@pytest.mark.parametrize("name", REFERENCES)
def test_the_embedded_ptx_that_other_gpus_run(gpu, name):
    program, image = gpu.compile(load_program(name, CPU).code.data.decode()), noise(219, 67)
    args = (np.int32(128),) if name == "threshold" else ()
    np.testing.assert_array_equal(gpu.execute(program, image, args=args), REFERENCES[name](image))


@pytest.mark.parametrize("level", [0, 100, 255, 256])
def test_threshold_takes_its_level(gpu, level):
    ramp = as_rgb(np.arange(256, dtype=np.uint8)[None])
    result = gpu.execute(gpu.load("threshold"), ramp, args=(level,))
    np.testing.assert_array_equal(result, 255 * (ramp >= level))


def test_motion(gpu, sizes):
    program = gpu.load("motion")
    for size in sizes:
        before, after = noise(*size), noise(*size, seed=1)
        expected = abs(after.astype(int) - before)
        np.testing.assert_array_equal(gpu.execute(program, before, after), expected, f"at {size}")


def test_resize(gpu, sizes):
    program = gpu.load("resize")
    for size, (width, height) in zip(sizes * 2, sizes[::-1] + sizes[5:] + sizes[:5], strict=True):
        image = noise(*size)
        result = gpu.execute(program.bind(args=(width, height), out_shape=(height, width, 3)), image)
        np.testing.assert_allclose(result, bilinear(image, width, height), rtol=0, atol=BILINEAR_ERROR)


def test_resize_to_the_same_size_copies(gpu):
    image = noise(219, 67)
    np.testing.assert_array_equal(gpu.execute(gpu.load("resize"), image, args=(219, 67)), image)


@pytest.mark.parametrize(
    ("width", "height"), [(32, 32), pytest.param(9, 40, marks=pytest.mark.thorough), (219, 5)]
)
def test_letterbox(gpu, sizes, width, height):
    program = gpu.load("letterbox").bind(
        args=(width, height), out_shape=(3, height, width), out_dtype=np.float32
    )
    for size in sizes:
        image = noise(*size)
        result = gpu.execute(program, image)
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, letterbox(image, width, height), rtol=0, atol=BILINEAR_ERROR / 255)


def test_letterbox_rounds_a_half_as_ultralytics_does(gpu):
    planes = gpu.execute(gpu.load("letterbox"), np.zeros((721, 1280, 3), np.uint8), args=(640, 640))
    assert np.flatnonzero(planes[0, :, 0] == 0)[[0, -1]].tolist() == [140, 499]


def test_only_a_program_that_tells_red_from_blue_refuses_bgr(device_config):
    with yarpgpu.open(f"{device_config} (type bgr)") as gpu:
        picture = Image.fromarray(noise(9, 5))
        np.testing.assert_array_equal(gpu.execute(gpu.load("copy"), picture), picture)
        with pytest.raises(ArgumentError, match=r"declares rgb pixels, but the device has \(type bgr\)"):
            gpu.execute(gpu.load("pass-red"), noise(9, 5))


@pytest.mark.parametrize(("name", "shape"), [("resize", (10, 20, 3)), ("letterbox", (3, 10, 20))])
def test_a_size_that_disagrees_with_the_output_is_refused(gpu, name, shape):
    with pytest.raises(ArgumentError):
        gpu.execute(gpu.load(name).bind(args=(10, 20), out_shape=shape), noise(8, 8))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.ci_runs("bw|resize|motion")
def test_any_launch_shape_gives_the_same_bytes(gpu, name):
    program, (w, h) = gpu.load(name), (37, 11)
    extra = {"threshold": (90,), "resize": (50, 9), "letterbox": (24, 24)}.get(name, ())
    images = [noise(w, h, seed) for seed in range(program.input_count)]
    expected = gpu.execute(program, *images, args=extra)
    for grid, block in [(1, 1), (3, 50), ((2, 3), (8, 2))]:
        out = np.full_like(expected, 7)
        program["FragmentProgram"](*extra, w, h, *images, out, grid=grid, block=block)
        np.testing.assert_array_equal(out, expected, f"with grid {grid} and block {block}")
