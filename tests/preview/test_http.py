import http.client
import io
import json
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import cv2
import numpy as np
import pytest
from cli.footage import COMMAND
from patience import PATIENCE, wait_until
from PIL import Image

from yarpgpu import ArgumentError, flow, vision
from yarpgpu.errors import SetupError
from yarpgpu.preview import Preview

pytestmark = pytest.mark.needs("preview")


def ask(url, path, form=None, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=PATIENCE)
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    target = path if path.startswith("/") else parts.path + path
    connection.request("GET" if form is None else "POST", target, form and urlencode(form), headers)
    with connection.getresponse() as response:
        response.body = response.read()
    connection.close()
    return response


def stages(url):
    return {each["name"]: each for each in json.loads(ask(url, "state").body)["stages"]}


def picture(url, stage):
    while (response := ask(url, "picture?" + urlencode({"stage": stage}))).status == 204:
        pass
    assert response.status == 200, response.body
    return np.asarray(Image.open(io.BytesIO(response.body)).convert("RGB")).astype(int)


def test_the_page_sees_and_tunes_a_stage(live):
    _, name, preview = live
    url = preview.url
    assert picture(url, "source").mean() == 100 and picture(url, name).max() == 0
    assert ask(url, "set", {"stage": name, "name": "level", "value": "90"}).status == 204
    wait_until(lambda: picture(url, name).min() == 255)
    refusal = ask(url, "set", {"stage": name, "name": "level", "value": "<b>"})
    assert (refusal.status, refusal.headers.get_content_type()) == (400, "text/plain")
    assert ask(url, "picture?stage=none").status == ask(url, "set", {"stage": "sink"}).status == 400
    wait_until(lambda: stages(url)[name]["device_time"])
    assert stages(url)[name]["parameters"] == [{"name": "level", "type": "int", "kind": "int", "value": "90"}]


def test_only_the_printed_address_is_answered(live):
    pipe, name, preview = live
    url, form = preview.url, {"stage": name, "name": "level", "value": "1"}
    port, token = urlsplit(url).port, urlsplit(url).path.strip("/")
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]{24}/", url)
    assert f"0100007F:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
    for headers in (
        {"Host": f"example.test:{port}"},
        {"Host": f"127.0.0.1.example.test:{port}"},
        {"Host": f"example.test:{port}", "Origin": f"http://example.test:{port}"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert ask(url, "set", form, **headers).status == ask(url, "state", **headers).status == 403
    for path in ("/", "/set", f"/{token[:-1]}/set", "/%C3%A9/set"):
        assert (refusal := ask(url, path, form)).status == 403 and token.encode() not in refusal.body
    assert ask(url, "view.py").status == 404 and ask(url, "set", {"value": "1" * 70_000}).status == 413
    assert pipe.get(name) == {"level": 128}
    assert ask(url, "state", Host="localhost:9000", Origin="http://localhost:9000").status == 200
    for file in ("", "page.js", "page.css"):
        page = ask(url, file)
        assert "default-src 'none'" in page.headers["Content-Security-Policy"] and b"://" not in page.body


def test_nothing_is_copied_unasked_and_a_stalled_browser_holds_nothing_up(live):
    pipe, name, preview = live
    wait_until(lambda: pipe.stats()[name].frames > 5)
    calls, peek = [], pipe.peek
    pipe.peek = lambda stage: calls.append(stage) or peek(stage)
    before = pipe.stats()[name].frames
    wait_until(lambda: pipe.stats()[name].frames > before + 10)
    assert not calls
    parts = urlsplit(preview.url)
    with socket.create_connection((parts.hostname, parts.port)) as stalled:
        stalled.sendall(
            f"GET {parts.path}picture?stage=source HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() * 20
        )
        stalled.sendall(b"GET /")
        before = pipe.stats()[name].frames
        wait_until(lambda: calls and pipe.stats()[name].frames > before + 20)
        preview.close()
    with pytest.raises(ConnectionRefusedError):
        ask(preview.url, "state")


def test_each_kind_of_array_is_shown(gpu):
    rgb = np.zeros((32, 48, 3), np.uint8)
    rgb[:, :24], rgb[:, 24:] = (200, 40, 40), (20, 60, 220)
    depth = np.repeat(np.uint16([0, 500, 4000]), 16)[None].repeat(32, 0)
    arrays = {
        "rgb": rgb,
        "i420": cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420),
        "floats": np.float32(rgb / 255),
        "deep": rgb * np.uint16(257),
        "depth": depth,
        "signed": np.int16(depth) - 500,
        "unknown": np.full((8, 8), np.nan, np.float32),
        "clear": np.zeros((32, 32, 4), np.uint8),
        "features": np.ones((1, 9, 10, 20), np.float16),
        "records": np.zeros(5, [("x", "f4"), ("n", "i2")]),
        "wide": np.zeros((6, 4000), np.uint8),
    }
    pipe = flow.Pipeline(gpu)
    nodes = {name: pipe.source([array], name=name) for name, array in arrays.items()}
    nodes["bgr"] = pipe.stage(vision.convert("rgb", "bgr"), nodes["rgb"], name="bgr")
    nodes["tensor"] = pipe.stage(vision.tensor(), nodes["rgb"], name="tensor")
    nodes["histogram"] = pipe.stage(vision.histogram(), nodes["rgb"], name="histogram")
    pipe.sink(lambda message: None, pipe.source(iter(lambda: time.sleep(0.05), 0), out=flow.Message()))
    with Preview(pipe, types={"i420": "i420"}, quiet=True) as preview, pipe:
        shown = {name: picture(preview.url, name) for name in nodes}
        assert ask(preview.url, "picture?stage=source").status == 204
    for name in ("rgb", "i420", "floats", "deep", "bgr", "tensor"):
        assert np.abs(shown[name] - rgb).max() < 6, name
    none, near, far = shown["depth"][16, 8::16]
    assert none.sum() < 10 < near.sum() < far.sum()
    below, zero, above = shown["signed"][16, 8::16]
    assert below[2] > below[0] and zero.sum() < 15 and above[0] > above[2]
    assert shown["unknown"].max() == 0 and shown["clear"].std() > 20
    assert shown["features"].shape == (30, 60, 3) and shown["wide"].shape == (2, 1000, 3)
    assert [shown["histogram"][20, 2 * level].argmax() for level in (200, 60, 220)] == [0, 1, 2]


def test_mistakes(live, monkeypatch):
    pipe, _, preview = live
    with pytest.raises(ArgumentError, match="cannot listen on port"):
        Preview(pipe, port=urlsplit(preview.url).port)
    with pytest.raises(ArgumentError, match="types names 'eye'"):
        Preview(pipe, types={"eye": "bgr"})
    monkeypatch.delitem(sys.modules, "yarpgpu.preview.site")
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(SetupError, match=r"\[preview\]"):
        Preview(pipe)


KERNEL = """__global__ void paint(int level, int w, int h, const uchar3* in, uchar3* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < w * h) out[i] = make_uchar3(%s, 0, 0);
}"""


@pytest.mark.thorough
def test_the_command_is_a_kernel_editor(tmp_path, compile_on):
    pytest.importorskip("aiohttp")
    kernel, log = tmp_path / "paint.cu", tmp_path / "log"
    kernel.write_text(KERNEL % "level")
    Image.new("RGB", (64, 48), (30, 0, 0)).save(tmp_path / "in.png")
    with (
        log.open("w") as file,
        subprocess.Popen(
            [*COMMAND, kernel, tmp_path / "in.png", "--level", "50", "--preview"], stderr=file
        ) as process,
    ):
        try:
            wait_until(lambda: "/\n" in log.read_text() or process.poll() is not None)
            url = re.match(r"Preview: (\S+)", log.read_text())[1]

            def is_red(level):
                return abs(picture(url, "paint")[9, 9, 0] - level) < 3

            assert is_red(50) and picture(url, "input")[9, 9, 0] == pytest.approx(30, abs=2)
            kernel.write_text(KERNEL % "lvel")
            wait_until(lambda: re.search(r"paint.cu.3\b.*lvel", stages(url)["paint"]["error"]))
            frames = stages(url)["paint"]["frames"]
            wait_until(lambda: stages(url)["paint"]["frames"] > frames and "lvel" in log.read_text())
            assert is_red(50)
            kernel.write_text(KERNEL % "in[i + (in[i].x == 30) * 9999].x")
            wait_until(lambda: "paint.cu:3" in stages(url)["paint"]["fault"])
            kernel.write_text(KERNEL % "level + in[i].x")
            wait_until(lambda: is_red(80))
            assert not stages(url)["paint"]["error"]
            process.send_signal(signal.SIGTERM)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            print(log.read_text())
