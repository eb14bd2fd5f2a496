"""Parameters and code change while frames flow."""

import contextlib
import queue
import threading
import time

import numpy as np
import pytest
from compute.pictures import noise
from patience import PATIENCE

from yarpgpu import ArgumentError, ProgramError, flow, vision

FRAME = noise(9, 14, 3)
GRAY = np.repeat(np.arange(252, dtype=np.uint8).reshape(9, 28, 1), 3, axis=2)
SOURCE = """
__constant__ int bias;
__global__ void k({}, int w, int h, const unsigned char* in, unsigned char* out) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < w * h * 3) out[i] = {};
}}"""
LINE = SOURCE.format("int gain, int shift", "in[i] * gain + shift + bias")


@contextlib.contextmanager
def running(gpu, *works, frame=FRAME, **options):
    """Gives the pipeline, and a function that sends some frames and returns the result that all have."""
    inbox, results = queue.Queue(), queue.Queue()
    pipe = flow.Pipeline(gpu, slots=2, **options)
    node = pipe.source(frame for _ in iter(inbox.get, None))
    for work in works:
        node = pipe.stage(work, node, name="k" if work.name == "<source>" else None)
    pipe.sink(lambda frame: results.put(frame.numpy()), node)

    def step(count=6):  # Enough for each slot to get its graph.
        for _ in range(count):
            inbox.put(True)
        first, *others = (results.get(timeout=PATIENCE) for _ in range(count))
        assert all(np.array_equal(first, other) for other in others)
        return first

    with pipe:
        try:
            yield pipe, step
        finally:
            inbox.put(None)


def test_values_are_set_by_name_and_a_bad_one_changes_nothing(device, compile_on):
    program = compile_on(device, LINE).bind(args=(1, 0))
    with running(device, program, device.load("bgr")) as (pipe, step):
        assert np.array_equal(step(), FRAME[..., ::-1])
        pipe.set("k", gain=3, bias=5)
        for bad, says in [
            ({"gain": 2, "shift": 0.5}, "shift"),
            ({"bias": 9, "gain": "x"}, "gain"),
            ({"gain": 2, "bias": [1, 2]}, "bias"),
            ({"gain": 2, "level": 1}, "no parameter 'level'; it has bias, gain, shift"),
        ]:
            with pytest.raises(ArgumentError, match=says):
                pipe.set("k", **bad)
        for stage, says in [("source", "runs no program"), ("blur", "no stage 'blur'")]:
            with pytest.raises(ArgumentError, match=says):
                pipe.set(stage, gain=1)
        assert np.array_equal(step(), (FRAME * 3 + 5)[..., ::-1])
        assert pipe.get("k") == {"gain": 3, "shift": 0, "bias": 5}
        listed = pipe.parameters()
        assert list(listed) == ["source", "k", "bgr", "sink"] and ("gain", "int", 3) in listed["k"]


def test_each_frame_sees_one_set(device, compile_on):
    program, seen, stop = compile_on(device, LINE).bind(args=(0, 0)), [], threading.Event()

    def tune(first):
        while not stop.is_set():
            first = (first + 2) % 50
            pipe.set(stage, gain=first, shift=first, bias=-2 * first)
            time.sleep(1e-4)

    pipe = flow.Pipeline(device, slots=2)
    stage = pipe.stage(program, pipe.source([np.ones_like(FRAME)] * 150))
    pipe.sink(lambda frame: seen.append(frame.numpy().max()), pipe.stage(device.load("bgr"), stage))
    tuners = [threading.Thread(target=tune, args=(first,)) for first in (0, 1)]
    try:
        for tuner in tuners:
            tuner.start()
        pipe.run()
    finally:
        stop.set()
        for tuner in tuners:
            tuner.join()
    assert seen == [0] * 150 and pipe.get(stage)["bias"] == -2 * pipe.get(stage)["gain"]


def test_setargument_while_frames_flow(device, compile_on):
    program = compile_on(device, LINE)
    device.setargument(program, 1)
    device.setargument(program, 0)
    with running(device, program, device.load("copy")) as (pipe, step):
        device.setargument(program, "shift", 9)
        assert np.array_equal(step(), FRAME + 9)
        for value in (2, 2, 3, 4):
            device.setargument(program, value)
        assert np.array_equal(step(), FRAME * 3 + 4)
        device.setargument(program, 5)
        assert np.array_equal(step(), FRAME * 3 + 4)
        device.setargument(program, 6)
        assert np.array_equal(step(), FRAME * 5 + 6)
        pipe.set("k", gain=7, shift=1)
        device.setargument(program, "shift", 8)
        assert np.array_equal(step(), FRAME * 7 + 8)


def test_a_stream_runs_on_between_two_values_of_a_series(gpu, compile_on):
    program = compile_on(gpu, LINE)
    for value in (1, 0):
        gpu.setargument(program, value)

    def camera():
        for value in (2, 3):
            yield FRAME
            gpu.setargument(program, value)
        yield FRAME

    assert np.array_equal(list(gpu.stream(program, camera())), [FRAME, FRAME, FRAME * 2 + 3])


@pytest.mark.parametrize("kind", ["program", "operation", "chain"])
def test_a_threshold_of_either_kind(device, kind):
    work = device.load("threshold").bind(args=(100,)) if kind == "program" else vision.threshold(100)
    work = device.load("bgr") | work | vision.flip(1) | vision.flip(1) if kind == "chain" else work
    with running(device, work, frame=GRAY) as (pipe, step):
        for level in (100, 90):
            assert pipe.get("threshold")["level"] == level
            assert np.array_equal(step()[level != GRAY] == 255, GRAY[level != GRAY] > level)
            pipe.set("threshold", level=90)


def test_the_parts_of_a_chain_and_the_size_of_its_ring(gpu):
    with running(gpu, vision.flip(0) | vision.flip(1) | vision.crop(0, 0, 5, 4)) as (pipe, step):
        name = "flip|flip|crop"
        assert np.array_equal(step(), FRAME[::-1, ::-1][:4, :5])
        with pytest.raises(ArgumentError, match=r"name flip.axis or flip2.axis"):
            pipe.set(name, axis=0)
        with pytest.raises(ArgumentError, match="keeps its sizes"):
            pipe.set(name, x=1, width=6)
        pipe.set(name, x=2, **{"flip2.axis": 0})
        assert np.array_equal(step(), FRAME[:4, 2:7])


def test_a_value_that_would_resize_a_result_is_refused_either_way(gpu):
    resize = gpu.load("resize")
    for value in (14, 9):
        gpu.setargument(resize, value)
    with running(gpu, resize) as (pipe, step):
        before, name = step(), next(iter(pipe.get("resize")))
        with pytest.raises(ArgumentError, match="keeps its sizes"):
            pipe.set("resize", **{name: 7})
        gpu.setargument(resize, name, 7)
        assert np.array_equal(step(), before) and "keeps its sizes" in str(pipe.errors()["resize"])
        gpu.setargument(resize, name, 14)
        assert np.array_equal(step(), before) and not pipe.errors()


def test_reload_keeps_values_by_name_and_old_code_after_a_bad_edit(device, compile_on, tmp_path):
    compile_on(device, LINE)
    (path := tmp_path / "line.cu").write_text(LINE)
    with running(device, device.load(path).bind(args=(1, 2)), device.load("copy")) as (pipe, step):
        pipe.set("line", gain=3, bias=1)
        step()
        for text, says in [
            ("not code", "line.cu"),
            (SOURCE.format("int gain, int shift, int more", "more"), "old code"),
        ]:
            path.write_text(text)
            with pytest.raises(ProgramError, match=says):
                pipe.reload()
            assert np.array_equal(step(), FRAME * 3 + 3) and says in str(pipe.errors()["line"])
        path.write_text(SOURCE.format("int shift, int gain", "in[i] * gain - shift - bias"))
        pipe.reload("line")
        assert np.array_equal(step(), FRAME * 3 - 3) and not pipe.errors()


def test_a_saved_file_is_taken_up(gpu, compile_on, tmp_path):
    def until(is_so):
        deadline = time.monotonic() + PATIENCE
        while not is_so():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    compile_on(gpu, LINE)
    (path := tmp_path / "line.cu").write_text(LINE)
    with running(gpu, gpu.load(path).bind(args=(1, 0)), watch=True) as (pipe, step):
        path.write_text("not code")
        until(pipe.errors)
        assert np.array_equal(step(), FRAME)
        path.write_text(LINE.replace("+ bias", "+ 7"))
        until(lambda: np.array_equal(step(1), FRAME + 7))
        assert not pipe.errors()
    assert not any(thread.name.startswith("yarpgpu watch") for thread in threading.enumerate())
