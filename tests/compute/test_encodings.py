"""Users' kernels on camera encodings."""

import cv2
import numpy as np
import pytest
from compute.pictures import declare, fragment, noise
from numpy.testing import assert_array_equal
from PIL import Image

import yarpgpu
from yarpgpu import ArgumentError

CHROMA = "w * h + i / w / 2 * w + (i % w & ~1)"
UNPACK = fragment(f"out[3 * i] = in[i]; out[3 * i + 1] = in[{CHROMA}]; out[3 * i + 2] = in[{CHROMA} + 1];")
PACK = fragment(
    f"out[i] = in[3 * i]; if (i % 2 == 0 && i / w % 2 == 0) {{ out[{CHROMA}] = in[3 * i + 1]; "
    f"out[{CHROMA} + 1] = in[3 * i + 2]; }}"
)
HALVE_FIRST = fragment(
    "out[3 * i] = in[3 * i] / 2; out[3 * i + 1] = in[3 * i + 1]; out[3 * i + 2] = in[3 * i + 2];"
)


def unpacked(nv12):
    height = len(nv12) * 2 // 3
    return np.dstack([nv12[:height], nv12[height:].reshape(height // 2, -1, 2).repeat(2, 0).repeat(2, 1)])


def test_an_nv12_kernel_gets_the_pictures_size(gpu, build):
    unpack, nv12 = build(declare(input="NV12", output="rgb") + UNPACK), noise(51, 70)
    assert unpack.input_type == "nv12"
    for _ in range(2):
        assert_array_equal(gpu.execute(unpack, nv12), unpacked(nv12))
    assert_array_equal(gpu.execute(unpack, gpu.array(nv12)).numpy(), unpacked(nv12))
    for wrong, cause in [
        (nv12[1:], r"height \* 3 // 2"),
        (nv12[:, 1:], "even width"),
        (nv12.tobytes(), "98304"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            gpu.execute(unpack, wrong)


def test_an_nv12_result_has_its_colour_rows(gpu, build):
    pack, nv12 = build(declare(input="rgb8", output="nv12") + PACK), noise(51, 70)
    assert_array_equal(gpu.execute(pack, unpacked(nv12)), nv12)
    with pytest.raises(ArgumentError, match="the output: nv12 needs an even width and height, not 70x33"):
        gpu.execute(pack, unpacked(nv12)[1:])


def test_two_nv12_frames(gpu, build):
    images = "const unsigned char* a, const unsigned char* b, unsigned char* out"
    body = "out[i] = a[i] ^ b[i]; if (i < w * h / 2) out[w * h + i] = a[w * h + i] ^ b[w * h + i];"
    differ, a = build(declare(input="nv12", output="nv12") + fragment(body, images)), noise(51, 70)
    assert_array_equal(gpu.execute(differ, a, a[::-1]), a ^ a[::-1])
    with pytest.raises(ArgumentError, match="51 rows"):
        gpu.execute(differ, a, a[:34])


def test_the_configs_type_describes_only_a_chains_first_program(device_config):
    nv12 = noise(51, 70)
    with yarpgpu.open(f"{device_config} (type nv12)") as gpu:
        unpack, copy = gpu.compile(UNPACK), gpu.load("copy")
        assert_array_equal(gpu.execute(unpack | copy, nv12), unpacked(nv12))


def test_the_config_names_the_type_and_the_step(device_config, tmp_path):
    (tmp_path / "unpack.cu").write_text(UNPACK)
    rows = noise(51, 80)
    nv12 = rows[:, :70]
    for extra, data in [("", nv12.tobytes()), ("(step 80)", rows.tobytes()[:-10])]:
        with yarpgpu.open(f"{device_config} (type nv12) (w 70) (h 34) {extra}") as gpu:
            unpack = gpu.load(tmp_path / "unpack.cu")
            for _ in range(2):
                assert gpu.execute(unpack, data) == unpacked(nv12).tobytes()
            assert_array_equal(gpu.execute(unpack, yarpgpu.frame(rows, "nv12", 70, 34, 80)), unpacked(nv12))
            gpu.changetype(int.from_bytes(b"bgr", "little"))
            with pytest.raises(ArgumentError, match=r"declares rgb pixels, but the device has \(type bgr\)"):
                gpu.execute(gpu.load("pass-red"), noise(34, 70, 3))


def test_pillow_images_are_converted_both_ways(gpu, build):
    rgb = noise(6, 8, 3)
    result = gpu.execute(build(declare(input="bgr") + HALVE_FIRST), Image.fromarray(rgb))
    assert_array_equal(result, rgb // [1, 1, 2])
    luma = gpu.execute(
        build(declare(input="uyvy", output="mono") + fragment("out[i] = in[2 * i + 1];")),
        Image.fromarray(rgb),
    )
    np.testing.assert_allclose(luma, cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_UYVY)[..., 1].astype(int), atol=1)
