"""Chains, and the kit in every place where a program goes."""

import copy
import functools
import gc
import operator
import os
import pickle
import random
import weakref

import cv2
import numpy as np
import pytest
from PIL import Image
from vision.kit_cases import (
    AFFINE,
    assert_close,
    camera,
    letterboxed,
    noise,
    normalised,
    tiled_as,
    undistorted,
)
from yarpgpu.progs import build

import yarpgpu
from yarpgpu import ArgumentError, vision
from yarpgpu.compute.launch.plan import Layout
from yarpgpu.flow import Pipeline
from yarpgpu.program import compilers
from yarpgpu.vision import operation, tuning

INVERT = """
__global__ void invert(const unsigned char* in, unsigned char* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 255 - in[i];
}"""
FRAME = noise("u1x3", 48, 32)


@pytest.fixture(scope="module")
def precompiled():
    return set(build.sources())


def front_end(width, height, side):
    return [
        vision.convert("nv12", "rgb"),
        vision.undistort(camera(width, height)),
        vision.letterbox(side, side),
        vision.tensor(mean=(0.5, 0.4, 0.3), std=(0.2, 0.3, 0.4)),
    ]


def chained(steps):
    return functools.reduce(operator.or_, steps)


def one_by_one(gpu, steps, frame):
    return functools.reduce(lambda array, step: gpu.execute(step, array), steps, frame)


def test_the_front_end_is_one_kernel_with_the_bytes_of_its_steps(gpu):
    frame, steps = noise("u1x1", 192, 108, "nv12"), front_end(192, 108, 50)
    result = gpu.execute(chained(steps), frame)
    np.testing.assert_array_equal(result, one_by_one(gpu, steps, frame))
    assert chained(steps).explain(frame).count(": convert | undistort | letterbox | tensor") == 2
    if cv2.__version__ >= "5":
        expected = letterboxed(undistorted(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12)), 50, 50)
        np.testing.assert_allclose(result, normalised(expected, (0.5, 0.4, 0.3), (0.2, 0.3, 0.4)), atol=0.04)


def test_steps_stay_apart_where_fusing_would_repeat_much_work():
    text = (vision.median(5) | vision.resize(3840, 2160)).explain(np.empty((1080, 1920, 3), np.uint8))
    assert text.count(": median; resize") == 2


def random_step(choose, layout):
    h, w, *channels = layout[0]
    steps = [
        *(vision.flip(0), vision.flip(1), vision.rotate(90), vision.rotate(-90), vision.threshold(60, 200)),
        *(vision.gaussian(3), vision.gaussian(5), vision.box(4), vision.erode(3), vision.median(3)),
        *(vision.warp(AFFINE, 48, 32), vision.letterbox(w + 32, h), vision.letterbox(32, 24)),
        vision.crop(w // 3, h // 4, w // 2 + 1, h // 2 + 1) if min(w, h) > 8 else vision.resize(48, 32),
        *(
            vision.resize(-(-w // 2), -(-h // 2)),
            vision.resize(48, 30, choose(["linear", "nearest", "area"])),
        ),
    ]
    if channels:
        steps += [vision.convert("rgb", "bgr"), vision.convert("rgb", "mono")]
        steps += [vision.convert("rgb", "yuyv") | vision.convert("yuyv", "bgr")] * (w % 2 == 0)
    else:
        steps += [vision.convert("bayer_grbg", "rgb")] * 4 * (min(w, h) > 2)
        steps += [vision.convert("nv21", "rgb")] * 4 * (w % 2 == h % 3 == 0)
    return choose(steps)


@pytest.mark.ci_runs("-1$")
@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_CHAINS", "8"))))
def test_random_steps_give_the_same_bytes_fused_as_apart(gpu, monkeypatch, seed):
    choose, steps = random.Random(seed).choice, []
    frame = noise(choose(["u1x1", "u1x3"]), *choose([(96, 48), (64, 30), (50, 33)]))
    while len(steps) < 3:
        layout = chained(steps).result_for(frame.shape, frame.dtype) if steps else (frame.shape,)
        steps.append(random_step(choose, layout))
    eager = choose([tuning.GPU, tuning.CPU])._replace(launch=1e15)
    monkeypatch.setattr(operation, "machine_of", lambda _: eager)
    fused = gpu.execute(chained(steps), frame)
    tiled_as(monkeypatch, "plain")
    np.testing.assert_array_equal(fused, one_by_one(gpu, steps, frame))


def test_with_no_compiler_a_chain_runs_from_precompiled_kernels(gpu, monkeypatch):
    frame = noise("u1x1", 192, 108, "nv12")
    expected = gpu.execute(chained(front_end(192, 108, 50)), frame)
    monkeypatch.setattr(compilers, "available", lambda *_, **__: iter(()))
    with yarpgpu.open(f"(device {gpu.name})") as bare:
        np.testing.assert_array_equal(bare.execute(chained(front_end(192, 108, 50)), frame), expected)
        with pytest.raises(yarpgpu.ProgramError, match=r"resize: .* with 2 x float32; install a compiler"):
            bare.execute(vision.resize(5, 5), np.zeros((9, 9, 2), np.float32))


@pytest.mark.parametrize("machine", [tuning.CPU, tuning.GPU], ids=["cpu", "gpu"])
def test_the_precompiled_kernels_cover_filters_of_one_pixel_and_counts_after_steps(machine, precompiled):
    layouts, makers = [Layout(FRAME.shape, FRAME.dtype)], (vision.box, vision.erode, vision.median)
    for step in vision.gaussian(1), *(make(1) for make in makers):
        assert len(step.plan(layouts, machine, (), precompiled.__contains__)[2]) == 1
    kernels = (vision.convert("rgb", "mono") | vision.histogram()).plan(
        layouts, machine, (), precompiled.__contains__
    )[2]
    assert [kernel.note for kernel in kernels] == ["convert", "histogram"]


def test_counting_apart_gives_the_same_counts(gpu, monkeypatch):
    tiled_as(monkeypatch, "plain")
    counts = gpu.execute(vision.box(1) | vision.convert("rgb", "mono") | vision.histogram(), FRAME)
    np.testing.assert_array_equal(
        counts, np.bincount(cv2.cvtColor(FRAME, cv2.COLOR_RGB2GRAY).flat, minlength=256)
    )


def test_sobel_clips_any_float_alike(gpu):
    rows = np.float32([[0, 0, each] * 4 for each in (-4e6, 4e6, np.nan, -np.nan, np.inf, -np.inf, 2)]).repeat(
        3, 0
    )
    result = gpu.execute(vision.sobel(1, 0, "int16"), rows)
    assert result[1::3, 1].tolist() == [-32768, 32767, -32768, -32768, 32767, -32768, 8]


def test_an_operation_keeps_its_own_values():
    fill = np.array([1, 2, 3])
    box = copy.deepcopy(vision.letterbox(64, 64))
    ((_, maker),) = vision.letterbox(64, 64, fill).steps()
    fill[:] = 0
    assert box.transform(32, 16) == (2, 0, 16, 32, 16)
    assert maker.keywords["fill"].tolist() == [1, 2, 3]


def test_users_kernels_chain_with_the_kit_and_with_each_other(gpu):
    invert = gpu.compile(INVERT)
    chain = vision.flip(0) | invert | vision.threshold(99) | invert
    expected = np.where(255 - FRAME[::-1] > 99, 0, 255)
    np.testing.assert_array_equal(gpu.execute(chain, FRAME), expected)
    np.testing.assert_array_equal(gpu.execute(chain, gpu.array(FRAME)).numpy(), expected)
    out = np.empty_like(FRAME)
    assert gpu.execute(invert | invert, FRAME, out) is out
    np.testing.assert_array_equal(out, FRAME)
    assert "invert(" in chain.explain(FRAME)


def test_a_later_step_takes_its_further_inputs_from_the_call(gpu):
    chain = vision.flip(0) | gpu.load("motion")
    np.testing.assert_array_equal(gpu.execute(chain, FRAME, FRAME), cv2.absdiff(FRAME[::-1].copy(), FRAME))
    with pytest.raises(ArgumentError, match="takes 2 inputs, and got 1"):
        gpu.execute(chain, FRAME)
    with pytest.raises(ArgumentError, match="flip takes 1 of the 3 results of pyramid"):
        vision.pyramid(3) | vision.flip(0)


def test_the_devices_size_describes_only_the_input_of_a_chain(device_config):
    with yarpgpu.open(f"{device_config} (w 48) (h 32)") as gpu:
        chain = vision.crop(0, 0, 16, 8) | gpu.load("bgr")
        assert gpu.execute(chain, FRAME.tobytes()) == FRAME[:8, :16, ::-1].tobytes()
        with pytest.raises(ArgumentError, match="the frame is 40x32, but the device is set to 48x32"):
            gpu.execute(chain, FRAME[:, :40])


def test_a_flat_frame_keeps_its_byte_order(device_config):
    deep = noise("u2x1", 48, 32)
    with yarpgpu.open(f"{device_config} (w 48) (h 32) (type mono16)") as gpu:
        np.testing.assert_array_equal(gpu.execute(vision.flip(0), deep.astype(">u2").ravel()), deep[::-1])


def test_streams_and_pipelines_take_operations(gpu):
    frames = [noise("u1x3", 48, 32, seed=seed) for seed in range(12)]
    chain, seen = vision.flip(0) | gpu.load("bgr") | vision.threshold(99), []
    expected = [np.where(frame[::-1, :, ::-1] > 99, 255, 0) for frame in frames]
    np.testing.assert_array_equal(list(gpu.stream(chain, frames)), expected)
    pipeline = Pipeline(gpu)
    pipeline.sink(
        lambda frame: seen.append(np.array(frame.data)), pipeline.stage(chain, pipeline.source(frames))
    )
    pipeline.run()
    np.testing.assert_array_equal(seen, expected)


def test_a_first_call_can_be_recorded(gpu):
    frame, maps = gpu.zeros(FRAME.shape, np.uint8), np.indices(FRAME.shape[:2])[::-1, ::-1]
    with gpu.record() as graph:
        result = gpu.execute(vision.remap(*maps), frame)
    frame.write(FRAME)
    graph.replay()
    np.testing.assert_array_equal(result.numpy(), FRAME[::-1])


def test_tables_go_to_the_device_once_and_never_go_stale(gpu):
    maps = np.indices(FRAME.shape[:2], np.float32)[::-1].copy()
    remap, frame = vision.remap(*maps), gpu.array(FRAME)
    maps[:] = 0
    gpu.execute(remap, frame)
    with yarpgpu.Meter() as meter:
        result = gpu.execute(remap, frame)
    assert meter.uploaded == 0
    np.testing.assert_array_equal(result.numpy(), FRAME)


def test_a_pickled_chain_needs_none_of_its_files(gpu, tmp_path):
    path, own = tmp_path / "camera.yaml", camera(48, 32)
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    file.write("camera_matrix", own.matrix)
    file.write("distortion_coefficients", own.distortion)
    file.release()
    packed = pickle.dumps(vision.undistort(path) | vision.flip(0))
    path.unlink()
    expected = gpu.execute(vision.undistort(own), FRAME)[::-1]
    np.testing.assert_array_equal(gpu.execute(pickle.loads(packed), FRAME), expected)


def test_an_operation_keeps_no_device_alive():
    flip, gpu = vision.flip(0), yarpgpu.open("(device cpu)")
    gpu.execute(flip, FRAME)
    driver = weakref.ref(gpu._session)
    del gpu
    gc.collect()
    assert driver() is None


def test_regions_are_read_in_place_and_written_within_their_bounds(gpu):
    wide = noise("u1x3", 80, 40)
    for index in np.s_[3:35, 16:64], np.s_[3:35, 5:53], np.s_[::2, :48]:
        source, canvas, expected = gpu.array(wide), gpu.zeros(wide.shape, np.uint8), np.zeros_like(wide)
        expected[index] = wide[index][::-1]
        np.testing.assert_array_equal(gpu.execute(vision.flip(0), wide[index]), expected[index])
        gpu.execute(vision.flip(0), source[index], out=canvas[index])
        np.testing.assert_array_equal(canvas.numpy(), expected)
    flip, region = vision.flip(0), source[3:35, 5:53]
    out = gpu.execute(flip, region)
    with yarpgpu.Meter() as meter:
        gpu.execute(flip, region, out=out)
    assert meter.allocations == 0


def test_other_strides_byte_orders_and_overlaps(gpu):
    flip, deep = vision.flip(0), noise("u2x1", 48, 32)
    for frame in (
        FRAME[:, ::-1],
        FRAME[..., ::-1],
        np.broadcast_to(FRAME[:1], FRAME.shape),
        deep.astype(">u2"),
    ):
        np.testing.assert_array_equal(gpu.execute(flip, frame), frame[::-1])
    swapped = gpu.execute(flip, np.stack([deep, deep]), out=np.empty((2, *deep.shape), ">u2"))
    np.testing.assert_array_equal(swapped[1], deep[::-1])
    for frame in FRAME.copy(), gpu.array(FRAME):
        gpu.execute(flip, frame, out=frame)
        np.testing.assert_array_equal(frame, FRAME[::-1])
    odd = gpu.array(np.append(np.uint8(0), FRAME))[1:].reshape(FRAME.shape)
    out = gpu.empty(FRAME.size + 3, np.uint8)[3:].reshape(FRAME.shape)
    np.testing.assert_array_equal(gpu.execute(flip, odd, out=out).numpy(), FRAME[::-1])


def test_a_result_has_its_own_shape_after_a_call_with_another_out(gpu):
    for frame in FRAME, gpu.array(FRAME):
        for shape in (1, *FRAME.shape), (FRAME.size,):
            flip, out = vision.flip(0), frame.copy().reshape(shape)
            gpu.execute(flip, frame, out=out)
            assert gpu.execute(flip, frame, out=out) is out
            assert gpu.execute(flip, frame).shape == FRAME.shape


def test_no_launch_overwrites_what_a_later_one_reads(gpu):
    frames = np.stack([noise("u1x3", 48, 32, seed=seed) for seed in range(4)])
    for make in np.copy, gpu.array:
        ring = make(frames)
        gpu.execute(vision.flip(0), ring[:-1], out=ring[1:])
        np.testing.assert_array_equal(ring[1:], frames[:-1, ::-1])
        frame, whole = make(FRAME), make(0 * FRAME)
        gpu.execute(vision.pyramid(2), frame, out=(whole, frame[:16, :24]))
        np.testing.assert_array_equal(whole, FRAME)
        np.testing.assert_array_equal(frame[:16, :24], cv2.pyrDown(FRAME))
        with pytest.raises(ArgumentError, match="the arrays overlap"):
            gpu.execute(vision.pyramid(2), frame, out=(whole, whole[:16, :24]))


def test_explain_takes_what_execute_does():
    assert "(48, 32, 3)" in vision.rotate(90).explain(Image.fromarray(FRAME))
    for images in (), (FRAME, FRAME):
        with pytest.raises(ArgumentError, match=f"takes 1 input, and got {len(images)}"):
            vision.rotate(90).explain(*images)


def test_a_batch_gives_a_batch(gpu):
    batch = np.stack([FRAME, 255 - FRAME])
    for given in batch, gpu.array(batch):
        assert_close(np.asarray(gpu.execute(vision.tensor(), given)), np.stack([*map(normalised, batch)]))
    np.testing.assert_array_equal(gpu.execute(vision.flip(0), batch[..., 0]), batch[:, ::-1, :, 0])
    out = gpu.empty((1, 3, 32, 48), np.float32)
    assert_close(gpu.execute(vision.tensor(), FRAME, out=out).numpy()[0], normalised(FRAME))


def test_a_picture_gives_a_picture_with_its_own_pixels_and_colours(gpu):
    deep = noise("u2x1", 48, 32)
    np.testing.assert_array_equal(gpu.execute(vision.flip(0), Image.fromarray(deep)), deep[::-1])
    np.testing.assert_array_equal(gpu.execute(vision.convert("rgb", "bgr"), Image.fromarray(FRAME)), FRAME)


def test_yuv_keeps_its_bytes_between_layouts(gpu):
    i420 = noise("u1x1", 48, 32, "i420")
    nv12 = np.vstack([i420[:32], i420[32:].reshape(2, -1).T.reshape(16, 48)])
    np.testing.assert_array_equal(gpu.execute(vision.convert("i420", "nv12"), i420), nv12)
    yuyv = noise("u1x2", 48, 32)
    np.testing.assert_array_equal(gpu.execute(vision.convert("yuv422_yuy2", "uyvy"), yuyv), yuyv[..., ::-1])


@pytest.mark.ci_runs("bt709-True")
@pytest.mark.parametrize(("matrix", "full"), [("bt709", False), ("bt709", True), ("bt601", True)])
def test_other_matrices_and_ranges_follow_the_standards(gpu, matrix, full):
    red, blue = (0.2126, 0.0722) if matrix == "bt709" else (0.299, 0.114)
    luma = np.array([red, 1 - red - blue, blue])
    forward = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    forward *= 1 if full else np.array([[219], [224], [224]]) / 255
    rgb, offset = FRAME[::2, ::2].repeat(2, 0).repeat(2, 1), [0 if full else 16, 128, 128]
    nv21 = gpu.execute(vision.convert("rgb", "nv21", matrix=matrix, full_range=full), rgb)
    chroma = nv21[32:].reshape(16, 24, 2)[..., ::-1].repeat(2, 0).repeat(2, 1)
    yuv = np.dstack([nv21[:32], chroma])
    np.testing.assert_allclose(yuv, rgb @ forward.T + offset, atol=0.52)
    back = gpu.execute(vision.convert("nv21", "rgb", matrix=matrix, full_range=full), nv21)
    np.testing.assert_allclose(back, ((yuv - offset) @ np.linalg.inv(forward).T).clip(0, 255), atol=0.55)


def test_maps_that_point_nowhere_give_black(gpu):
    x = np.float32([[np.nan, np.inf, -np.inf, 1e30, -1, 48, 2]])
    result = gpu.execute(vision.remap(x, np.zeros_like(x)), FRAME)
    np.testing.assert_array_equal(result[0], [[0, 0, 0]] * 6 + [FRAME[0, 2]])


def test_a_users_kernel_can_include_the_header(gpu):
    shift = gpu.compile("""
    #include <yarpgpu/vision.cuh>
    using namespace yarpgpu::vision;
    __global__ void shift(int w, int h, const u8* in, u8* out) {
        Image<u8, 3> image{w, h, in};
        each_pixel(w, h, [&](int x, int y) {
            put(Packed<u8>{w, h, out}, x, y, Gray<>()(sample(image, x + 2.f, y + 0.f)));
        });
    }""")
    expected = np.pad(cv2.cvtColor(FRAME, cv2.COLOR_RGB2GRAY)[:, 2:], [(0, 0), (0, 2)])
    np.testing.assert_array_equal(gpu.execute(shift, FRAME), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: vision.resize(0, 5), "resize: width is int 0; pass a whole number from 1"),
        (lambda: vision.resize(5.5, 5), "width is float 5.5"),
        (lambda: vision.resize(5, 5, "cubic"), "'linear' or 'nearest' or 'area'"),
        (lambda: vision.gaussian(4), "pass an odd number"),
        (lambda: vision.gaussian(0), "pass a sigma"),
        (lambda: vision.median(10**9), "from 1 to 31"),
        (lambda: vision.convert("nv13", "rgb"), "the nearest: nv"),
        (lambda: vision.convert("rgb", "nv12") | vision.flip(0), "flip would mix up the colours of nv12"),
        (
            lambda: vision.convert("nv12", "rgb") | vision.flip(0) | vision.convert("bgr", "mono"),
            "convert: the input is rgb, which it does not take",
        ),
        (lambda: vision.convert("nv12", "rgb", full_range="false"), "pass True or False"),
        (lambda: vision.nms(by_class="no"), "pass True or False"),
        (lambda: vision.draw_boxes(np.zeros((0, 3))), "colours is empty"),
        (lambda: vision.remap(*np.broadcast_to(0.0, (2, 32768, 32768))), "remap in strips"),
        (lambda: vision.rotate(45), "multiple of 90"),
        (lambda: vision.flip(-1), "flip: axis is int -1"),
        (lambda: vision.warp([[1, 1, 0], [1, 1, 0]], 5, 5), "has no inverse"),
        (lambda: vision.warp(np.eye(4), 5, 5), r"shape \(4, 4\)"),
        (lambda: vision.remap(np.zeros((2, 3)), np.zeros((3, 2))), r"\(2, 3\) and \(3, 2\)"),
        (lambda: vision.tensor(std=(1, 0, 1)), "divided by 0"),
        (lambda: vision.tensor(mean="imagenet"), "pass finite numbers"),
        (lambda: vision.threshold(float("nan")), "level is float nan"),
        (lambda: vision.undistort("missing.yaml"), "missing.yaml"),
    ],
)
def test_a_wrong_parameter_is_refused_at_once(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


@pytest.mark.parametrize(
    ("step", "frame", "message"),
    [
        (
            vision.undistort(camera(640, 480)),
            FRAME,
            "undistort: the frame is 48x32, but the calibration is for 640x480",
        ),
        (vision.cloud(camera(640, 480)), noise("u2x1", 48, 32), "48x32, but the calibration is for 640x480"),
        (vision.cloud(camera(48, 32)), FRAME, "pass depth"),
        (vision.crop(40, 0, 9, 9), FRAME, r"9x9 at \(40, 0\) is not inside the 48x32 frame"),
        (vision.convert("nv12", "rgb"), FRAME, r"height \* 3 // 2, width\), not \(32, 48, 3\)"),
        (vision.convert("rgb", "nv12"), FRAME[:31], "even width and height, not 48x31"),
        (vision.convert("mono16", "rgb8"), noise("u2x1", 4, 4), "rgb8 is uint8"),
        (
            vision.convert("rgb", "mono") | vision.tensor((0, 0, 0)),
            FRAME,
            "tensor: mean has 3 values, .* 1 x uint8",
        ),
        (vision.tensor() | vision.gaussian(3), FRAME, r"gaussian: got float32 with shape \(3, 32, 48\)"),
        (vision.letterbox(9, 9, 300), FRAME, "fill is 300, which a pixel of uint8 cannot hold"),
        (vision.gaussian(3), FRAME / 255, "got float64 .* pass uint8, uint16, int16 or float32"),
        (vision.gaussian(3), np.dstack([FRAME, FRAME]), r"\(32, 48, 6\); .* with up to 4"),
        (vision.gaussian(3), FRAME[:0], "each side must be from 1"),
        (vision.resize(65535, 65535), FRAME, "2 GiB or more"),
        (vision.nms(), np.float32([]), r"shape \(0,\); pass float32 rows"),
        (vision.histogram(), np.float32(FRAME), "pass uint8 or uint16"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_frame_that_does_not_suit_is_refused(gpu, step, frame, message):
    with pytest.raises(ArgumentError, match=message):
        gpu.execute(step, frame)


def test_an_out_of_another_shape_is_refused(gpu):
    with pytest.raises(ArgumentError, match=r"out is uint8 with shape \(32, 48, 3\), but .* \(48, 32, 3\)"):
        gpu.execute(vision.rotate(90), FRAME, out=FRAME.copy())


def test_the_kit_compiles_only_with_the_devices_compiler(monkeypatch):
    asked, available = [], compilers.available
    monkeypatch.setattr(compilers, "available", lambda *a, **k: asked.append(a) or available(*a, **k))
    with yarpgpu.open("(device cpu) (compiler nvrtc)") as gpu:
        np.testing.assert_array_equal(gpu.execute(vision.flip(1), FRAME[..., :2]), FRAME[:, ::-1, :2])
    assert set(asked) == {("nvrtc",)}
