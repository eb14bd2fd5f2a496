"""The detector's front end and its drawing, against OpenCV and NumPy."""

import numpy as np
import pytest

import detect
from yarpgpu import vision

cv2 = pytest.importorskip("cv2")
MATRIX, LENS = np.array([[500, 0, 320], [0, 500, 180], [0, 0, 1.0]]), np.array([-0.2, 0, 0, 0, 0])
BAR = 140  # Above and below a 640x360 frame.


def by_opencv(recording):
    """Each undistorted frame, and the network's input for it."""
    maps = cv2.initUndistortRectifyMap(MATRIX, LENS, None, MATRIX, (640, 360), cv2.CV_32FC1)
    for nv12 in np.fromfile(recording, np.uint8).reshape(-1, 540, 640):
        frame = cv2.remap(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12), *maps, cv2.INTER_LINEAR)
        boxed = np.pad(frame, ((BAR, BAR), (0, 0), (0, 0)), constant_values=114)
        yield frame, np.ascontiguousarray(((boxed / 255 - detect.MEAN) / detect.STD).transpose(2, 0, 1), "f4")


def levels_between(tensor, other):
    return abs((tensor - other) * 255 * np.reshape(detect.STD, (3, 1, 1))).max()


def filmed(gpu, scene, folder):
    detect.film(gpu, scene, folder / "clip.nv12", folder / "camera.yaml", frames=2)
    return folder / "clip.nv12", vision.Calibration.read(folder / "camera.yaml")


def test_the_box_of_a_red_patch_comes_back_to_where_the_scene_has_it(gpu, tmp_path):
    scene = np.full((360, 660, 3), (30, 60, 120), np.uint8)
    scene[40:140, 60:200] = 230, 20, 20  # Near a corner, where the lens moves it by 20 pixels.
    recording, camera = filmed(gpu, scene, tmp_path)
    seen = []

    def network(tensor):
        seen.append(tensor.numpy())
        rows, columns = np.nonzero(seen[-1][0] > 0.6)
        box = np.array([columns.min(), rows.min(), columns.max(), rows.max()])
        return np.array([[*box + 3, 0.92, 0], [*box, 0.99, 0], [400, 200, 500, 300, 0.5, 1]], np.float32)

    found = list(detect.detect(gpu, recording, camera, network))
    for (drawn, boxes), tensor, (frame, expected), pan in zip(
        found, seen, by_opencv(recording), (0, 20), strict=True
    ):
        assert levels_between(tensor, expected) < 2.01
        np.testing.assert_allclose(boxes, [[60 - pan, 40, 199 - pan, 139, 0.99, 0]], atol=1.01)
        left, top, right, bottom = boxes[0, :4].astype(int)
        outline = np.zeros((360, 640), bool)
        outline[top : bottom + 1, left : right + 1] = True
        outline[top + 3 : bottom - 2, left + 3 : right - 2] = False
        assert (drawn[outline] == (255, 0, 0)).all()
        assert abs(drawn - frame.astype(int))[~outline].max() <= 2


@pytest.mark.thorough
def test_detr_finds_the_same_as_from_opencvs_input(gpu, tmp_path):
    for name in ("torch", "transformers", "timm", "skimage"):
        pytest.importorskip(name)
    network, names = detect.load_detr(gpu)
    recording, camera = filmed(gpu, detect.photographs(), tmp_path)
    found = detect.detect(gpu, recording, camera, network)
    for (_, boxes), (_, tensor), name in zip(found, by_opencv(recording), ("person", "cat"), strict=True):
        assert name in [names[int(kind)] for kind in boxes[:, 5]]
        theirs = network(gpu.array(tensor))
        theirs[:, :4] = (theirs[:, :4] - [0, BAR, 0, BAR]).clip(0, [640, 360, 640, 360])
        for box in boxes:
            assert (abs(theirs - box) <= [2, 2, 2, 2, 0.02, 0]).all(1).any()
