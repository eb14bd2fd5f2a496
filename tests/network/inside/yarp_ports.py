"""`yarpgpu serve` and the port components, against a real yarpserver and YARP's own typed ports."""

import contextlib
import ctypes
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import yarp
from manual import pages
from network.inside.yarp_objects import WIDTHS, floats, gray, mono_image, noise, rgb_image, rgb_pixels
from patience import wait_until
from PIL import Image

from yarpgpu import ArgumentError, DeviceError, flow
from yarpgpu.errors import SetupError
from yarpgpu.media import yarp_bindings
from yarpgpu.media.yarp_images import kind_named
from yarpgpu.yarp import PortSink, PortSource
from yarpgpu.yarp.ports import Receiver, Sender

SERVE = [sys.executable, "-m", "yarpgpu", "serve", "--device", "cpu"]
NUMBERS = itertools.count()


@pytest.fixture(scope="module", autouse=True)
def name_server():
    os.environ["YARP_DATA_DIRS"] = str(Path(shutil.which("yarpserver")).resolve().parents[1] / "share/yarp")
    with subprocess.Popen(
        ["yarpserver", "--write", "--ip", "127.0.0.1"], stdout=subprocess.DEVNULL
    ) as server:
        try:
            where = ["yarp", "where"]
            wait_until(lambda: b"is available at" in subprocess.run(where, capture_output=True).stdout)
            yarp.Network.init()
            yield
        finally:
            server.kill()


@pytest.fixture
def port():
    """Opens a strict port of YARP's own, and connects it."""
    ports = []

    def make(kind="ImageRgb", to=None, of=None):
        ports.append(made := getattr(yarp, f"BufferedPort{kind}")())
        made.setStrict()
        assert made.open(f"/test/{next(NUMBERS)}")
        if to or of:
            wait_until(lambda: yarp.Network.connect(of or made.getName(), to or made.getName()))
        return made

    yield make
    for made in ports:
        made.close()


@pytest.fixture
def serve(tmp_path):
    modules = []

    def start(*arguments, command=SERVE):
        log = tmp_path / f"{len(modules)}.log"
        with log.open("w") as file:
            # A shell's background job, as CI may be, starts with SIGINT ignored.
            module = subprocess.Popen(
                [*command, *arguments],
                stderr=file,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        modules.append(module)
        module.said = log.read_text
        wait_until(lambda: command != SERVE or "Serving" in module.said() or module.poll() is not None)
        return module

    yield start
    for module in modules:
        module.kill()
        module.wait()


def write(port, image, envelope=None):
    port.prepare().copy(image)
    if envelope is not None:
        port.setEnvelope(envelope)
    port.writeStrict()
    port.waitForWrite()


def read(port):
    wait_until(port.getPendingReads)
    image, envelope = port.read(), yarp.Bottle()
    port.getEnvelope(envelope)
    return image, envelope


def test_serve_through_all_that_a_network_sends(serve, port):
    module = serve("bw", "--name", "/bw")
    camera, viewer = port(to="/bw/in"), port(of="/bw/out")
    for count, width in enumerate([*WIDTHS, 321, 5]):
        write(camera, rgb_image(noise(width)), yarp.Stamp(count + 70, 1766000000.125))
        image, envelope = read(viewer)
        assert np.array_equal(rgb_pixels(image), gray(noise(width)))
        assert (envelope.get(0).asInt32(), envelope.get(1).asFloat64()) == (count + 70, 1766000000.125)

    header = yarp.Bottle('3 4.5 "left camera" (1 2)')
    write(camera, rgb_image(noise(5)), header)
    assert read(viewer)[1].toString() == header.toString()

    # No image, and pixels that cannot be converted: said once, and nothing comes out.
    talker, depth = port("Bottle", to="/bw/in"), port("ImageFloat", to="/bw/in")
    for _ in range(2):
        write(talker, yarp.Bottle("hello " * 30))
        write(depth, mono_image(yarp.ImageFloat, noise(5)[..., 0]))
    # Mono is converted. It has no envelope, and must not get that of the last sender.
    write(port("ImageMono", to="/bw/in"), mono_image(yarp.ImageMono, noise(219)[..., 0]))
    image, envelope = read(viewer)
    assert np.array_equal(rgb_pixels(image), np.dstack([noise(219)[..., 0]] * 3))
    assert envelope.get(1).asFloat64() > time.time() - 3600
    for message in (
        "are not images",
        "sends mono_float images, and /bw/in takes rgb; they are dropped",
        "converted",
    ):
        assert module.said().count(message) == 1

    rival = serve("bw")
    assert rival.wait(60) == 1
    assert "the port /bw/in is in use" in rival.said()
    assert yarp.Network.exists("/bw/in")

    module.send_signal(signal.SIGINT)
    assert module.wait(60) == 0
    assert "Served 7 images" in module.said()
    assert not yarp.Network.queryName("/bw/in").isValid()
    assert not yarp.Network.queryName("/bw/out").isValid()


def test_strict_serve_of_a_chain_with_two_inputs(serve, port, cpu):
    module = serve("bgr,motion", "--name", "m/", "--strict", "--device", "(device cpu) (h 4)")
    camera, viewer = port(to="/m/in"), port(of="/m/out")
    frames = np.random.default_rng(0).integers(0, 256, (30, 4, 5, 3), np.uint8)
    for pixels in (noise(5, 3), noise(5, 3), *frames):
        write(camera, rgb_image(pixels))
    motion = cpu.load("motion")
    for before, after in itertools.pairwise(frames[..., ::-1]):
        assert np.array_equal(rgb_pixels(read(viewer)[0]), cpu.execute(motion, before, after))
    assert "/m/in drops images" in module.said()
    module.terminate()
    assert module.wait(60) == 0


def test_serve_takes_a_mosaic_and_labels_its_result(serve, port):
    module = serve("convert(bayer_rggb, bgr)", "--name", "/kit")
    assert "/kit/in takes bayer_rggb, and /kit/out gives bgr" in module.said()
    viewer = port(of="/kit/out")
    with contextlib.closing(Sender("/eye", kind_named("bayer_rggb", ""), strict=True, stopping=bool)) as eye:
        wait_until(lambda: yarp.Network.connect("/eye", "/kit/in"))
        eye.prepare((6, 8), np.dtype("u1"))[:] = np.tile([[200, 90], [90, 10]], (3, 4))
        eye.write(None, 0, 1.0)
        # YARP puts an image that is labelled BGR into the viewer's order.
        assert np.array_equal(rgb_pixels(read(viewer)[0]), np.full((6, 8, 3), (200, 90, 10)))


def test_a_pipeline_file_with_ports(serve, port, tmp_path):
    (tmp_path / "p.ini").write_text(
        "[source a]\nport /p/in\n[stage g]\nfrom a\nprogram bw\n[sink b]\nfrom g\nport /p/out\n"
    )
    module = serve(tmp_path / "p.ini", "--device", "cpu", command=[sys.executable, "-m", "yarpgpu", "run"])
    wait_until(lambda: module.poll() is not None or yarp.Network.exists("/p/out"))
    assert module.poll() is None, module.said()
    camera, viewer = port(to="/p/in"), port(of="/p/out")
    write(camera, rgb_image(noise(219)), yarp.Stamp(8, 2.5))
    image, envelope = read(viewer)
    assert np.array_equal(rgb_pixels(image), gray(noise(219)))
    assert envelope.toString() == "8 2.5"
    module.send_signal(signal.SIGINT)
    assert module.wait(60) == 0, module.said()


def test_a_frozen_reader_does_not_keep_serve_from_ending(serve, port):
    module = serve("bw", "--name", "/f", "--strict")
    camera, large = port(to="/f/in"), yarp.ImageRgb()
    large.resize(4000, 3000)
    with subprocess.Popen(["yarp", "read", "/frozen"], stdout=subprocess.DEVNULL) as reader:
        try:
            wait_until(lambda: yarp.Network.connect("/f/out", "/frozen"))
            reader.send_signal(signal.SIGSTOP)
            for _ in range(3):
                write(camera, large)
            module.terminate()
            assert module.wait(60) == 0
        finally:
            reader.kill()


@pytest.mark.parametrize("config", ["", "127.0.0.1 10999 yarp\n"], ids=["never set up", "gone"])
def test_no_name_server(tmp_path, config):
    if config:
        (tmp_path / "yarp.conf").write_text(config)
    env = os.environ | {"YARP_CONFIG_HOME": str(tmp_path), "YARP_CONFIG_DIRS": str(tmp_path)}
    done = subprocess.run([*SERVE, "bw"], env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "name server /root does not answer; start `yarpserver`" in done.stderr


@pytest.mark.parametrize("width", WIDTHS)
def test_a_pipeline_keeps_envelopes(cpu, port, width):
    camera, viewer, seen = port(), port(), []
    pipe = flow.Pipeline(cpu)
    source = pipe.add(PortSource("/pipe/in", remote=camera.getName(), strict=True))
    result = pipe.stage(cpu.load("bw"), source)
    pipe.add(PortSink("/pipe/out", remote=viewer.getName(), strict=True), result)
    pipe.sink(lambda frame: seen.append(frame.timestamp), result)
    pipe.start()
    try:
        wait_until(camera.getOutputCount)
        for count in range(20):
            write(camera, rgb_image(noise(width, 2) + count), yarp.Stamp(100 + count, count / 4))
        for count in range(20):
            image, envelope = read(viewer)
            assert np.array_equal(rgb_pixels(image), gray(noise(width, 2) + count))
            assert (envelope.get(0).asInt32(), envelope.get(1).asFloat64()) == (100 + count, count / 4)
    finally:
        pipe.stop()
        pipe.wait()
    assert seen == [count / 4 for count in range(20)]
    assert not yarp.Network.exists("/pipe/in")


def test_a_sink_stamps_other_frames_and_sends_all_before_it_closes(cpu, port):
    viewer, depths = port("ImageFloat"), np.random.default_rng(0).random((5, 3, 219), np.float32)
    pipe = flow.Pipeline(cpu)
    source = pipe.source(flow.Item(depth, timestamp=9.5 + n, meta="ours") for n, depth in enumerate(depths))
    pipe.add(PortSink("/depth", "mono_float", remote=viewer.getName(), strict=True), source)
    pipe.run()
    for count, depth in enumerate(depths):
        image, envelope = read(viewer)
        assert np.array_equal(floats(image), depth)
        assert (envelope.get(0).asInt32(), envelope.get(1).asFloat64()) == (count, 9.5 + count)


def test_a_stopped_source_passes_on_the_images_that_have_arrived(cpu, port):
    source, seen, go = PortSource("/rest", strict=True), [], threading.Event()
    pipe, taken, pass_on = flow.Pipeline(cpu, slots=1), [], source._pass_on
    source._pass_on = lambda received: (taken.append(received), pass_on(received))
    pipe.sink(lambda frame: seen.append(go.wait() and frame.sequence), pipe.add(source))
    with pipe:
        camera = port(to="/rest")
        for _ in range(5):
            camera.prepare().resize(8, 8)
            camera.write(True)
        # One is in the slot, and one waits for that.
        wait_until(lambda: (len(taken), len(source._port._waiting)) == (2, 3))
        pipe.stop()
        go.set()
    assert seen == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("carrier", ["udp", "mjpeg"])
def test_each_image_has_its_own_envelope_over_other_carriers(port, carrier):
    camera = port()
    with contextlib.closing(Receiver("/other", kind_named("rgb", ""), strict=True)) as receiver:
        receiver.connect(camera.getName(), carrier)
        wait_until(camera.getOutputCount)
        for count in range(3):
            write(
                camera, rgb_image(np.full((8, 16, 3), 50 * count, np.uint8)), yarp.Stamp(count, count + 0.5)
            )
            received = receiver.read(60)
            assert received.timestamp == count + 0.5
            assert np.allclose(received.pixels, 50 * count, atol=2)


@pytest.mark.parametrize("carrier", ["tcp", "fast_tcp", "udp", "text", "unix_stream"])
def test_what_only_resembles_an_image_is_ignored(carrier, caplog):
    pixels = "{" + " 1" * 32 + "}"
    messages = [
        f'"{"x" * 80}"',  # As many bytes as the image before it.
        "",
        "1 a 2 b",
        "[mat] 1.5 (a (2 3) () {4}) 9000000000",
        f"[mat] [dec] (4 32 8 4 2) {pixels} more (items 1)",
        "word " * 9000,
        f"[mat] [what] (3 32 8 5 2) {pixels}",
        f"[mat] [rgb] (3 32 8 50 2) {pixels}",
        f"[mat] [rgb] (3 32 8 -5 2) {pixels}",
        f"[mat] [rgb] (3 32 8 5 0) {pixels}",
        f"[mat] [rgb] (3 32 7 5 2) {pixels}",
        f"[mat] [rgb] (3 32 8 2000000000 2000000000) {pixels}",
        "[mat] [rgb] (3 32 8 5 2) {1 2 3}",
    ]
    with (
        contextlib.closing(Receiver("/wary", kind_named("rgb", ""), strict=True)) as receiver,
        contextlib.closing(yarp.Port()) as sender,
    ):
        assert sender.open("/mixed")
        receiver.connect("/mixed", carrier)
        wait_until(sender.getOutputCount)
        for count, message in enumerate(["", *messages]):
            sender.write(yarp.Bottle(message))
            image = yarp.Bottle()  # YARP 3.12 crashes when it writes an Image as text.
            yarp.Portable.copyPortable(rgb_image(noise(5, 2) + count), image)
            sender.write(image)
            assert np.array_equal(receiver.read(60).pixels, noise(5, 2) + count), message
    assert [record.getMessage() for record in caplog.records] == [
        "/wary ignores messages from /mixed that are not images",
        "/mixed sends mono_float images, and /wary takes rgb; they are dropped. "
        "Connect a port that sends rgb",
        "/mixed sends what images, and /wary takes rgb; they are dropped. Connect a port that sends rgb",
    ]


@pytest.mark.parametrize("carrier", ["tcp", "unix_stream"])
@pytest.mark.parametrize("kind", ["rgb", None])
def test_other_messages_of_an_images_very_size_cost_only_themselves(carrier, kind):
    size = 60 + 2 * 16  # The header, and two padded rows.
    others = [yarp.Bottle(" ".join([str(word)] * ((size - 8) // 4))) for word in (0, 1, -1, 2**31 - 1)] + [
        yarp.Bottle("{" + " 255" * (size - 12) + "}"),
        yarp.Vector(size // 8, 1.5),
        yarp.Matrix(2, 3),
    ]
    sound = yarp.Sound()
    sound.resize(16, 1)
    with (
        contextlib.closing(Receiver("/sized", kind and kind_named(kind, ""), strict=True)) as receiver,
        contextlib.closing(yarp.Port()) as sender,
    ):
        assert sender.open("/any")
        receiver.connect("/any", carrier)
        wait_until(sender.getOutputCount)
        for count, other in enumerate([*others, *[sound] * (carrier == "tcp")]):
            for message in (rgb_image(noise(5, 2) + count), other):
                sender.write(message)
            assert np.array_equal(receiver.read(60).pixels, noise(5, 2) + count)


def test_an_unknown_version_is_checked_before_its_virtual_table_is_used(monkeypatch):
    monkeypatch.setattr(yarp, "YARP_VERSION_MAJOR", 9)
    Receiver("/later", None, strict=False).close()
    monkeypatch.setattr(yarp_bindings, "_EXPECT_BLOCK", 3)
    with pytest.raises(SetupError, match="another layout"):
        Receiver("/later", None, strict=False)


@pytest.mark.parametrize("quantum", [1, 4, 16])
def test_rows_of_any_padding_arrive(quantum):
    image = yarp.FlexImage()
    image.setPixelCode(yarp.VOCAB_PIXEL_RGB)
    image.setQuantum(quantum)
    image.copy(rgb_image(noise(7)))
    with (
        contextlib.closing(Receiver("/rows", kind_named("rgb", ""), strict=True)) as receiver,
        contextlib.closing(yarp.Port()) as sender,
    ):
        assert sender.open("/padded")
        receiver.connect("/padded", "tcp")
        wait_until(sender.getOutputCount)
        memory = np.zeros(image.getRawImageSize(), np.uint8)
        receiver.allocate = memory.reshape
        sender.write(image)
        pixels = receiver.read(60).pixels
        assert np.array_equal(pixels, noise(7)) and np.shares_memory(pixels, memory)


@pytest.mark.parametrize(
    ("name", "code", "shape", "order"),
    [
        ("bgr8", "BGR", (4, 6, 3), None),
        ("bgra", "BGRA", (4, 6, 4), None),
        ("bayer_grbg", "ENCODING_BAYER_GRBG8", (4, 6), None),
        ("bayer_rggb16", "ENCODING_BAYER_RGGB16", (4, 6), None),
        ("uyvy", "YUV_422", (4, 6, 2), None),
        ("yuyv", "YUV_422", (4, 6, 2), np.arange(48) ^ 1),
        ("i420", "YUV_420", (6, 6), None),
        ("nv12", "YUV_420", (6, 6), np.r_[:24, 24:36:2, 25:36:2]),
    ],
)
def test_camera_encodings_travel_under_yarps_codes(name, code, shape, order):
    pixels = np.arange(np.prod(shape), dtype=np.uint16 if "16" in name else np.uint8).reshape(shape)
    carried = pixels if order is None else pixels.flat[order].reshape(shape)
    with (
        contextlib.closing(Sender("/eye", kind_named(name, ""), strict=True, stopping=bool)) as sender,
        contextlib.closing(Receiver("/same", kind_named(name, ""), strict=True)) as same,
        contextlib.closing(Receiver("/any", None, strict=True)) as anything,
        contextlib.closing(yarp.Port()) as theirs,
    ):
        assert theirs.open("/theirs")
        for reader in ("/same", "/any", "/theirs"):
            sender.connect(reader, "tcp")
        for count in range(3):
            sender.prepare(shape, pixels.dtype)[...] = pixels + count
            sender.write(None, count, count + 0.5)
            image = yarp.FlexImage()
            assert theirs.read(image)
            assert image.getPixelCode() == getattr(yarp, f"VOCAB_PIXEL_{code}")
            data = ctypes.string_at(int(image.getRawImage()), image.getRawImageSize())
            rows = np.frombuffer(data, pixels.dtype).reshape(len(pixels), -1)
            assert np.array_equal(rows[:, : pixels[0].size].reshape(shape), carried + count)
            received, untyped = same.read(60), anything.read(60)
            assert np.array_equal(received.pixels, pixels + count) and received.timestamp == count + 0.5
            assert np.array_equal(untyped.pixels, carried + count)
            assert untyped.type == {"yuyv": "uyvy", "nv12": "i420", "bgr8": "bgr"}.get(name, name)


def test_a_bgr_pipeline_between_rgb_ports(cpu, port):
    camera, viewer, seen = port(), port(), []
    pipe = flow.Pipeline(cpu)
    frames = pipe.add(PortSource("/bgr/in", "bgr", remote=camera.getName()))
    pipe.add(PortSink("/bgr/out", "bgr", remote=viewer.getName()), frames)
    pipe.sink(lambda frame: seen.append(frame.numpy().copy()), frames)
    with pipe:
        wait_until(camera.getOutputCount)
        write(camera, rgb_image(noise(7)))
        wait_until(lambda: seen and viewer.getPendingReads())
        assert np.array_equal(rgb_pixels(viewer.read()), noise(7))
    assert np.array_equal(seen[0], noise(7)[..., ::-1])


def test_senders_at_once_keep_their_own_envelopes(port):
    def send(camera, number):
        for count in range(300):
            write(camera, rgb_image(np.full((1, 1, 3), number, np.uint8)), yarp.Stamp(count, float(number)))

    with contextlib.closing(Receiver("/shared", kind_named("rgb", ""), strict=True)) as receiver:
        senders = [threading.Thread(target=send, args=(port(to="/shared"), n)) for n in range(3)]
        for sender in senders:
            sender.start()
        received = [receiver.read(60) for _ in range(900)]
        for sender in senders:
            sender.join()
    assert [one.timestamp for one in received] == [one.pixels[0, 0, 0] for one in received]


def test_a_port_prefix_is_followed(port, monkeypatch):
    camera = port()
    monkeypatch.setenv("YARP_PORT_PREFIX", "/robot")
    with contextlib.closing(Receiver("/eye", kind_named("rgb", ""), strict=True)) as receiver:
        assert receiver.name == "/robot/eye"
        receiver.connect(camera.getName(), "tcp")
        wait_until(camera.getOutputCount)
        write(camera, rgb_image(noise(5)))
        assert np.array_equal(receiver.read(60).pixels, noise(5))


@pytest.mark.parametrize("recovers", [False, True])
def test_a_fault_ends_serve_unless_the_device_recovers(serve, port, tmp_path, compile_on, recovers):
    (tmp_path / "k.cu").write_text(
        'extern "C" __global__ void FragmentProgram(int w, int h, const uchar3* in, uchar3* out) {\n'
        "    for (int i = 0; i < 20; i++) out[i] = in[i]; }"
    )
    device, name = ("(device isolated) (subdevice cpu)", "/k1") if recovers else ("cpu", "/k0")
    module = serve(tmp_path / "k.cu", "--name", name, "--strict", "--device", device)
    camera, viewer = port(to=f"{name}/in"), port(of=f"{name}/out")
    write(camera, rgb_image(noise(5, 3)))
    if recovers:
        write(camera, rgb_image(noise(5)))
        assert np.array_equal(rgb_pixels(read(viewer)[0]), noise(5))
        module.terminate()
    assert module.wait(60) == (0 if recovers else 1)
    assert "k.cu:2" in module.said()


def test_mistakes_with_components(cpu):
    with pytest.raises(ArgumentError, match="'/a b' is not a port's name"):
        PortSource("/a b")
    for sink, error, message in [
        (PortSink("/s"), ArgumentError, "/s sends rgb images.*type='mono'"),
        (PortSink("/s", "mono", remote="/nobody"), DeviceError, "cannot connect /s to /nobody"),
    ]:
        pipe = flow.Pipeline(cpu)
        pipe.add(sink, pipe.source([np.zeros((4, 5), np.uint8)]))
        with pytest.raises(error, match=message):
            pipe.run()
        assert not yarp.Network.exists("/s")


def test_the_manual(tmp_path, capfd):
    command = [sys.executable, pages.__file__, pages.ROOT / "docs/yarp.md", "yarp"]
    subprocess.run(command, cwd=tmp_path, timeout=300, check=True)
    assert "\n0 1.5\n" in capfd.readouterr().out


def rpc(name, *commands):
    """The replies that the real `yarp rpc` prints."""
    text = "".join(f"{each}\n" for each in commands)
    done = subprocess.run(["yarp", "rpc", name], input=text, capture_output=True, text=True, timeout=60)
    return [each.strip() for each in re.split("Responses?:", done.stdout.replace(">>", ""))[1:]]


@pytest.mark.ci_runs("cpu")
@pytest.mark.parametrize("device", ["cpu", "(device isolated) (subdevice cpu)"], ids=["cpu", "isolated"])
def test_yarp_rpc_tunes_a_chain_while_it_serves(serve, port, tmp_path, device):
    options = "--name", "/t", "--trace", tmp_path / "t.json", "--device", device
    module = serve("flip(1) | gaussian(1) | threshold", *options)
    camera, viewer, picture = port(to="/t/in"), port(of="/t/out"), noise(7)

    def check(axis, level, picture=picture):
        write(camera, rgb_image(picture))
        wanted = np.flip(picture, axis).sum(2) // 3 >= level
        assert np.array_equal(rgb_pixels(read(viewer)[0])[..., 0], wanted * 255)

    listed, level, helped = rpc("/t/rpc", "list", "get level", "help")
    assert "(threshold (level int 128))" in listed and "(size int 1)" in listed
    assert level == "[ok] 128" and all(f"{verb}" in helped for verb in ("set [STAGE]", "reload", "quit"))
    check(1, 128)
    assert rpc("/t/rpc", "set level 90", "set flip axis 0", "get flip") == ["[ok]", "[ok]", "[ok] (axis 0)"]
    check(0, 90)
    mistakes = {
        "set level high": "level",
        "set level 1.5": "level",
        "set axis 1 size 4": "size",
        "set nothing 1": "threshold has level",
        "set level": "write set",
        "get blur size": "no stage",
        "set flip calibration /c.yaml": "cannot name files",
        "(1 2) 3": "no command",
    }
    for reply, part in zip(rpc("/t/rpc", *mistakes), mistakes.values(), strict=True):
        assert reply.startswith("[fail]") and part in reply
    sound = yarp.Sound()
    sound.resize(16, 1)
    for stray in (rgb_image(noise(5)), rgb_image(noise(900, 90)), sound, yarp.Matrix(2, 3), yarp.Bottle()):
        with contextlib.closing(yarp.Port()) as sender:  # Connected to the wrong port.
            assert sender.open(f"/test/{next(NUMBERS)}") and yarp.Network.connect(sender.getName(), "/t/rpc")
            sender.write(stray)
    check(0, 90, noise(33))
    stats, ended = rpc("/t/rpc", "stats", "quit")
    assert "(threshold (frames 3) (rate " in stats and "(device_time " in stats and ended == "[ok]"
    assert module.wait(30) == 0 and "Served 3 images" in module.said()
    spans = [each for each in json.loads((tmp_path / "t.json").read_text()) if each["name"] == "threshold"]
    assert sorted(each["args"]["frame"] for each in spans) == [0, 0, 1, 1, 2, 2]


@pytest.mark.thorough
def test_serve_reloads_and_shows_its_page(serve, port, tmp_path, compile_on):
    kernel = tmp_path / "k.cu"
    text = """__global__ void paint(int add, int w, int h, const uchar3* in, uchar3* out) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < w * h) out[i] = make_uchar3(%s, 0, 0); }"""
    kernel.write_text(text % "add")
    module = serve(kernel, "--add", "50", "--preview")
    camera, viewer = port(to="/k/in"), port(of="/k/out")

    def red():
        write(camera, rgb_image(noise(16)))
        return rgb_pixels(read(viewer)[0])[0, 0, 0]

    assert red() == 50
    kernel.write_text(text % "oops")
    (reply,) = rpc("/k/rpc", "reload")
    assert reply.startswith("[fail]") and "oops" in reply and red() == 50
    kernel.write_text(text % "4 * add")
    assert rpc("/k/rpc", "reload k") == ["[ok]"] and red() == 200
    url = re.search(r"Preview: (\S+)", module.said())[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url + "picture?stage=k") as shown:
        assert np.abs(np.asarray(Image.open(shown)) - np.array([200, 0, 0])).max() < 4
    with opener.open(url + "state") as state:
        assert [each["frames"] for each in json.load(state)["stages"]] == [3, 3]
    module.send_signal(signal.SIGINT)
    assert module.wait(30) == 0
