"""Bags that other libraries read."""

import shutil
import signal
import struct
import subprocess
import sys

import cv2
import numpy as np
import pytest
import yaml
from patience import PATIENCE, wait_until
from ros import bags
from ros.bags import DELAY, INFO, PERIOD, START, image, play, record, steady, write

from yarpgpu import ArgumentError, ImageError, YarpgpuWarning, flow
from yarpgpu.ros import BagSink, BagSource
from yarpgpu.vision.calibration import Calibration

pytestmark = pytest.mark.needs("ros")

FILES = ["a.bag", "a.mcap", "a.db3"]
KINDS = [*((name, None) for name in FILES), ("a", None), ("a", "sqlite3"), ("what? #1 %41", "sqlite3")]
ARRAYS = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), np.uint8)
RAW = "/camera/image_raw"
RECORDER = """
import itertools, sys, numpy as np, yarpgpu
from yarpgpu import flow, ros
pipe = flow.Pipeline(yarpgpu.open("cpu"))
frames = (np.full((300, 300), n % 256, np.uint8) for n in itertools.count())
pipe.add(ros.BagSink(sys.argv[1]), pipe.source(frames))
pipe.run()
"""


def camera(tmp_path, encoding="bgr8"):
    images = steady("/cam/image", [image(each, encoding) for each in ARRAYS])
    return write(tmp_path / "in.mcap", [("/cam/camera_info", START, INFO), *images])


def copy(image, out):
    out.write(image)


@pytest.mark.parametrize(("name", "storage"), KINDS)
def test_all_is_kept_through_a_stage_and_back(gpu, tmp_path, name, storage):
    path = tmp_path / name
    record(gpu, BagSource(camera(tmp_path)), BagSink(path, type="bgr", storage=storage), copy)
    assert {each.name for each in tmp_path.iterdir()} == {name, "in.mcap"}
    record(gpu, BagSource(path), BagSink(tmp_path / "back.mcap"))
    for topics in map(bags.read, (path, tmp_path / "back.mcap")):
        assert [bytes(each.data) for each in topics["/cam/image"]] == [each.tobytes() for each in ARRAYS]
        assert {each.encoding for each in topics["/cam/image"]} == {"bgr8"}
        assert [list(each.p) for each in topics["/cam/camera_info"]] == [INFO["p"]] * 3
        for found in topics.values():
            stamps = [START + n * PERIOD for n in range(3)]
            assert [(each.stamp, each.recorded - DELAY) for each in found] == [(n, n) for n in stamps]
            assert {each.header.frame_id for each in found} == {"optique_é"}
    if path.is_dir():
        about = yaml.safe_load((path / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
        assert (about["storage_identifier"], about["message_count"]) == (storage or "mcap", 6)


def test_a_stamp_of_zero_stays_zero(gpu, tmp_path):
    path = write(tmp_path / "in.mcap", [("/cam", 0, image(ARRAYS[0], "rgb8"))])
    assert play(gpu, BagSource(path))[0].time == (START + DELAY) / 10**9
    record(gpu, BagSource(path), BagSink(tmp_path / "a.mcap"))
    assert [(each.stamp, each.recorded) for each in bags.read(tmp_path / "a.mcap")["/cam"]] == [
        (0, START + DELAY)
    ]


def test_frames_from_elsewhere(gpu, tmp_path):
    calibration = Calibration(INFO["k"], [0.1, 0.2, 0, 0])
    record(
        gpu,
        [flow.Item(ARRAYS[0], 1700000000.1)],
        BagSink(tmp_path / "a.bag", frame_id="eye", calibration=calibration),
    )
    topics = bags.read(tmp_path / "a.bag")
    (found,), (info,) = topics[RAW], topics["/camera/camera_info"]
    assert (found.stamp, found.header.frame_id, found.encoding) == (1700000000100000000, "eye", "rgb8")
    assert (list(info.k), list(info.d), info.width) == (INFO["k"], [0.1, 0.2, 0, 0, 0], 8)


def test_what_a_stage_may_have_changed_is_not_guessed(gpu, tmp_path):
    with pytest.raises(ArgumentError, match=r"may or may not be bgr;.*type="):
        record(gpu, BagSource(camera(tmp_path)), BagSink(tmp_path / "a"), copy)
    pipe = flow.Pipeline(gpu)
    small = pipe.stage(
        lambda *_: None, pipe.add(BagSource(tmp_path / "in.mcap")), out=flow.Buffer((3, 4), "u1")
    )
    pipe.add(BagSink(tmp_path / "a"), small)
    with pytest.warns(YarpgpuWarning, match="no CameraInfo"):
        pipe.run()
    assert {topic: found[0].encoding for topic, found in bags.read(tmp_path / "a").items()} == {
        "/cam/image": "mono8"
    }


def test_compressed_streams_in_one_bag(gpu, tmp_path):
    colour = np.full((8, 8, 3), (200, 90, 20), np.uint8)
    depth = np.array([[0.3, 1, 7.5, 40, np.nan, 0, np.inf]], np.float32)
    arrays = {"/j": colour, "/p": ARRAYS[0].astype(np.uint16) * 250, "/m": depth}
    pipe = flow.Pipeline(gpu)
    sink = BagSink(
        tmp_path / "a.mcap", list(arrays), ["bgr", None, None], format=["jpeg", "png", "compressedDepth"]
    )
    pipe.add(sink, *(pipe.source([each]) for each in arrays.values()))
    pipe.run()
    found = {topic: each[0] for topic, each in bags.read(tmp_path / "a.mcap").items()}
    assert [found[topic].format for topic in arrays] == [
        "bgr8; jpeg compressed bgr8",
        "rgb16; png compressed bgr16",
        "32FC1; compressedDepth png",
    ]
    jpeg, png, inverse = (
        cv2.imdecode(np.frombuffer(found[topic].data, "u1")[12 * (topic == "/m") :], -1) for topic in arrays
    )
    assert abs(jpeg.astype(int) - colour).max() <= 2 and np.array_equal(png[..., ::-1], arrays["/p"])
    _, a, b = struct.unpack_from("<iff", found["/m"].data)
    np.testing.assert_allclose(a / (inverse[0, :4] - b), depth[0, :4], 2e-3)
    assert not inverse[0, 4:].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topic": "a b"}, "not a topic's name"),
        ({"topic": ["/a", "/a"]}, "a name of its own"),
        ({"type": ["rgb", "rgb"]}, "type lists 2, for 1"),
        ({"storage": "sqlite3"}, "storage is 'sqlite3'"),
        ({"format": "compressedDepth"}, "not rgb8"),
        ({"type": "mono16"}, "uint16, not uint8"),
        ({"calibration": Calibration(INFO["k"], width=4, height=4)}, "calibration is for 4x4"),
    ],
)
def test_refusals_leave_no_file(gpu, tmp_path, options, message):
    with pytest.raises(ArgumentError, match=message):
        record(gpu, ARRAYS, BagSink(tmp_path / "a.mcap", **options))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", [*FILES, "a"])
def test_nothing_is_overwritten(gpu, tmp_path, name):
    late = BagSink(tmp_path / name)
    (tmp_path / name).write_text("earlier")
    with pytest.raises(ImageError, match="exists already"):
        BagSink(tmp_path / name)
    with pytest.raises(ImageError, match="exists already"):
        record(gpu, ARRAYS, late)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("name", FILES)
def test_a_source_that_fails_leaves_its_frames(gpu, tmp_path, name):
    def frames():
        yield from ARRAYS
        raise ImageError("the camera has gone")

    with pytest.raises(ImageError, match=r"has gone \(.* keeps the 3 frames so far\)"):
        record(gpu, frames(), BagSink(tmp_path / name))
    assert len(bags.read(tmp_path / name)[RAW]) == 3


@pytest.mark.ci_runs("mcap")
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_the_frames_so_far(gpu, tmp_path, name, how):
    path = tmp_path / name
    with subprocess.Popen(
        [sys.executable, "-c", RECORDER, path], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_until(lambda: path.exists() and path.stat().st_size > 3 << 20)
        finally:
            process.send_signal(how)
        said = process.communicate(timeout=PATIENCE)[1]
    values = [each.array[0, 0] for each in play(gpu, BagSource(path, on_error=print))]
    assert len(values) > 20 and values == [n % 256 for n in range(len(values))]
    if how == signal.SIGINT:
        assert f"keeps the {len(bags.read(path)[RAW])} frames" in said


@pytest.mark.ci_runs("db3")
@pytest.mark.parametrize("name", [*FILES, "folder"])
def test_a_full_disk_leaves_a_whole_bag(gpu, tmp_path, name):
    (tmp_path / "disk").mkdir()
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    script = "mount -t tmpfs -o size=6m none disk"
    if not shutil.which("unshare") or subprocess.run([*mount, script], cwd=tmp_path).returncode:
        pytest.skip("a small disk cannot be mounted here")
    script += '; "$0" -c "$1" "disk/$2"; cp -a disk/. .'
    command = [*mount, script, sys.executable, RECORDER, name]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE).stderr
    count = len(bags.read(tmp_path / name)[RAW])
    assert count > 30 and "No space left on device; make room" in said and f"keeps the {count} frames" in said
    assert len(play(gpu, BagSource(tmp_path / name))) == count
    assert {each.name for each in tmp_path.iterdir()} == {"disk", name}
