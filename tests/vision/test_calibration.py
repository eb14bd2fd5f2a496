"""Calibration files as ROS and OpenCV save them, and maps against OpenCV's."""

import array
import pickle
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from yarpgpu import ArgumentError
from yarpgpu.vision.calibration import Calibration

K = np.array([[210.5, 0, 161.25], [0, 208, 118.5], [0, 0, 1]])
P = np.array([[180, 0, 158.5, -20], [0, 181, 121, 0], [0, 0, 1, 0]])
R = cv2.Rodrigues(np.array([0.02, -0.03, 0.01]))[0]
D = np.array([-0.28, 0.07, 1e-3, -2e-5, 0.01, 0.02, -0.01, 0.003, 1e-3, -2e-3, 3e-3, 1e-3, 0.02, -0.03])
PLAIN = Calibration(K, D[:5], width=320, height=240)
RECTIFIED = Calibration(K, D[:5], width=320, height=240, rotation=R, projection=P)

OST = f"""image_width: 320
image_height: 240
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: [210.5    ,   0.     , 161.25   ,
           0.     , 208.     , 118.5    ,
           0.     ,   0.     ,   1.     ]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.28, 0.07, 1.e-03, -2e-05, 0.010000]
rectification_matrix:
  rows: 3
  cols: 3
  data: {R.ravel().tolist()}
projection_matrix:
  rows: 3
  cols: 4
  data: {P.ravel().tolist()}
"""


def echo(names, spell):
    lists = "".join(
        f"{name}:{spell(each.ravel().tolist())}\n" for name, each in zip(names, (D[:5], K, R, P), strict=True)
    )
    return (
        'header: \n  stamp: \n    secs: 17\n    nsecs:  08\n  frame_id: "eye"\nheight: 240\nwidth: 320\n'
        f'distortion_model: "plumb_bob"\n{lists}binning_x: 0\nbinning_y: 0\n'
        "roi: \n  x_offset: 0\n  y_offset: 0\n  height: 0\n  width: 0\n  do_rectify: False\n---\n"
    )


ROS_1 = echo("DKRP", lambda values: f" {values}")
ROS_2 = echo("dkrp", lambda values: "".join(f"\n- {value}" for value in values))


def stored(path, **entries):
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    file.writeComment("flags: +fix_k4")
    for key, value in entries.items():
        file.write(key, value)
    file.release()
    return path


@pytest.mark.parametrize("count", [0, 4, 5, 8, 12, 14])
@pytest.mark.parametrize("rotation", [None, R])
def test_maps_are_opencvs(count, rotation):
    ours = Calibration(K, D[:count], rotation=rotation, projection=P).maps((320, 240))
    theirs = cv2.initUndistortRectifyMap(K, D[:count] if count else None, rotation, P, (320, 240), cv2.CV_32F)
    assert {each.dtype.name for each in ours} == {"float32"}
    assert_allclose(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("turn", [0, 0.03, 1.2])
def test_fisheye_maps_are_opencvs(turn):
    rotation, wide = (
        cv2.Rodrigues(np.array([0, turn, 0.0]))[0],
        np.array([[40, 0, 160], [0, 40, 120], [0, 0, 1.0]]),
    )
    ours = Calibration(K, D[:4], "equidistant", rotation=rotation, projection=wide).maps((320, 240))
    theirs = cv2.fisheye.initUndistortRectifyMap(K, D[:4], rotation, wide, (320, 240), cv2.CV_32F)
    assert_allclose(ours, theirs, atol=1e-4, rtol=0)


def test_a_size_is_needed_and_must_agree():
    assert PLAIN.maps()[0].shape == (240, 320)
    with pytest.raises(ArgumentError, match=r"640x480.*320x240"):
        PLAIN.maps((640, 480))
    with pytest.raises(ArgumentError, match="no image size"):
        Calibration(K).maps()


@pytest.mark.parametrize("text", [OST, ROS_1, ROS_2 * 2 + ROS_2[:50]], ids=["ost", "ros1", "ros2"])
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_ros_files(tmp_path, text, encoding, newline):
    (tmp_path / "eye.yaml").write_text(text, encoding, newline=newline)
    assert Calibration.of(tmp_path / "eye.yaml") == RECTIFIED != PLAIN


@pytest.mark.parametrize("suffix", ["yml", "xml", "yml.gz", "xml.gz"])
def test_opencv_files_in_base64_and_gzip(tmp_path, suffix):
    file = cv2.FileStorage(str(path := tmp_path / f"eye.{suffix}"), cv2.FILE_STORAGE_WRITE_BASE64)
    file.write("K", K)
    file.write("D", D[None, :5].astype("f4"))
    file.release()
    assert Calibration.read(path) == Calibration(K, D[:5].astype("f4"))
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(ArgumentError, match="cannot read the calibration"):
        Calibration.read(path)


@pytest.mark.parametrize("suffix", ["yml", "xml"])
def test_opencv_files(tmp_path, suffix):
    path, size = tmp_path / f"eye.{suffix}", {"image_width": 320, "image_height": 240}
    others = {
        "calibration_time": "Thu Jan  1 10:00:00 2026",
        "error": np.nan,
        "points": np.ones((2, 9, 2), "f4"),
    }
    stored(path, **others, **size, camera_matrix=K, distortion_coefficients=D[:5, None])
    assert Calibration.read(path) == PLAIN
    stored(path, fisheye_model=1, cameraMatrix=K, dist_coeffs=D[None, :4])
    assert Calibration.read(path) == Calibration(K, D[:4], "equidistant")
    stored(path, K=K, D=D[None, :4])
    assert Calibration.read(path, model="equidistant") == Calibration(K, D[:4], "equidistant")
    with pytest.raises(ArgumentError, match="may be a fisheye"):
        Calibration.read(path)
    stored(path, **size, M1=K * [[2], [2], [1]], D1=D[None], M2=K, D2=D[None, :5], R=R.T, R2=R, P2=P)
    assert Calibration.read(path, camera=2) == RECTIFIED
    assert Calibration.read(path, camera=1).model == "rational_polynomial"
    with pytest.raises(ArgumentError, match="two cameras"):
        Calibration.read(path)


def test_the_header_of_opencv_3_and_4(tmp_path):
    matrices = OST.replace("matrix:", "matrix: !!opencv-matrix").replace("  data", "  dt: d\n  data")
    for header in ("%YAML:1.0\n", "%YAML:1.0\n---\n"):
        (tmp_path / "eye.yml").write_text(f"{header}error: .Nan\n{matrices}")
        assert Calibration.read(tmp_path / "eye.yml") == RECTIFIED


def test_messages_dicts_and_copies():
    common = {"width": 320, "height": 240, "distortion_model": "plumb_bob"}
    one = SimpleNamespace(**common, K=tuple(K.flat), D=[*D[:5], 0, 0, 0], R=[0] * 9, P=[0] * 12)
    two = SimpleNamespace(**common, k=K.ravel(), d=array.array("d", D[:5]), r=R.ravel(), p=P.ravel())
    assert Calibration.of(one) == Calibration.of(vars(one)) == PLAIN
    assert len({Calibration.of(two), pickle.loads(pickle.dumps(RECTIFIED)), Calibration.of(RECTIFIED)}) == 1
    with pytest.raises(ValueError, match="read-only"):
        PLAIN.matrix[0, 0] = 1

    two.binning_x, two.binning_y = 2, 4
    two.roi = SimpleNamespace(x_offset=40, y_offset=20, width=200, height=120)
    whole, part = (each.maps() for each in (RECTIFIED, Calibration.of(two)))
    assert_allclose(part[0], (whole[0][20:140:4, 40:240:2] - 40) / 2, atol=1e-4)
    assert_allclose(part[1], (whole[1][20:140:4, 40:240:2] - 20) / 4, atol=1e-4)
    assert_array_equal(two.k, K.ravel())
    two.roi.width = 300
    with pytest.raises(ArgumentError, match=r"300x120.*320x240"):
        Calibration.of(two)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROS_1.replace(str(K.ravel().tolist()), str([0.0] * 9)), "not calibrated"),
        (ROS_1.replace(str(K.ravel().tolist()), str(K.T.ravel().tolist())), "fx, 0, cx"),
        (OST.replace("plumb_bob", "double_sphere"), "'double_sphere' is unknown"),
        (OST.replace("plumb_bob", "equidistant"), "has 4 distortion coefficients, not 5"),
        (OST.replace("camera_matrix", "other"), "no camera_matrix"),
        (OST.replace("distortion_coefficients", "other"), "no distortion_coefficients"),
        (OST.replace("0.07, ", ""), "4 numbers, but its rows and cols make 5"),
        (OST.replace("0.07", ".Nan"), "'.Nan', which is not a finite number"),
        (OST.replace("image_height: 240", ""), "image size"),
        (OST[:150], r"not valid YAML \(line 8"),
        ("K: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a: &a [1]\nK: [" + "*a, " * 20 + "]", "aliases"),
        ("K: &a [*a, *a]\nD: []", "not a finite number"),
        ("- " * 2000, "nested too deeply"),
        ("#" * (3 << 20), "2 MiB"),
        ("", "holds no keys"),
        ("<opencv_storage><K>", "not valid XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a/>', "DOCTYPE"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "eye.yaml").write_text(text)
    with pytest.raises(ArgumentError, match=f"eye.yaml: .*{cause}"):
        Calibration.read(tmp_path / "eye.yaml")
