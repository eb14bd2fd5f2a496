"""Stages in a row run as one piece of work, and downloads start early. No result may show either."""

import json
from unittest import mock

import numpy as np
import pytest
from compute.pictures import gray, noise
from flow.helpers import check_accounts, copy, device_bytes, numbered

from yarpgpu import ArgumentError, flow
from yarpgpu.compute.interface import session_of


def in_a_row(pipe, node, *works):
    for work in works:
        node = pipe.stage(work, node, inline=True)
    return node


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("locked", [False, True])
@pytest.mark.parametrize("between", [(), (copy, copy)])
def test_every_frame_is_its_own_whichever_are_read(device, slots, locked, between):
    given, results = [noise(60, 401, 3) for _ in range(40)], {}
    buffer = (device.host_array if locked else np.empty)(given[0].shape, np.uint8)

    def camera():
        for frame in given:
            buffer[...] = frame
            yield buffer

    def read(frame):
        if frame.sequence % 10 < 7:  # The downloads that were started for the rest go unread.
            results[frame.sequence] = frame.numpy()

    pipe = flow.Pipeline(device, slots=slots)
    pipe.sink(read, in_a_row(pipe, pipe.source(camera()), device.load("bgr"), *between, device.load("bw")))
    pipe.run()
    assert len(results) == 28
    for number, result in results.items():
        assert np.array_equal(result, gray(given[number][..., ::-1]))
    assert {stage.frames for stage in pipe.stats().stages.values()} == {40}
    assert {link.delivered for link in pipe.stats().links.values()} == {40}
    assert device_bytes(device) == 0


def test_stamps_and_errors_of_a_source_that_feeds_a_run(device):
    def first(data, out):
        out.write(data)
        if len(seen) == 6:
            raise ZeroDivisionError

    stamps = [0.5, 1.5, 2, 3.5, 4, 5.5, 6.5]
    pipe, seen = flow.Pipeline(device, slots=2), []
    camera = pipe.source(
        flow.Item(frame, stamp, str(stamp)) for frame, stamp in zip(numbered(9), stamps, strict=False)
    )
    last = in_a_row(pipe, camera, first, copy)
    pipe.sink(lambda f: seen.append((f.sequence, f.numpy()[0], f.timestamp, f.meta)), last, inline=True)
    with pytest.raises(ZeroDivisionError) as caught:
        pipe.run()
    assert caught.value.__notes__ == ["in the pipeline's component 'first', at frame 6"]
    assert seen == [(n, n, stamp, str(stamp)) for n, stamp in enumerate(stamps[:6])]
    assert device_bytes(device) == 0


def test_a_stream_of_page_locked_frames_raises_after_its_earlier_results(device):
    given, results = [device.host_array((60, 401, 3), np.uint8) for _ in range(14)], []
    for frame in given:
        frame[...] = noise(*frame.shape)
    with pytest.raises(ArgumentError):
        results.extend(device.stream([device.load("bgr"), device.load("bw")], [*given, "no frame"]))
    assert np.array_equal(results, [gray(frame[..., ::-1]) for frame in given])


def test_an_error_names_its_own_stage_and_a_kept_array_is_revoked(gpu):
    kept = []

    def third(data, out):
        kept.extend([data, out])
        if len(kept) == 6:
            raise ZeroDivisionError

    pipe = flow.Pipeline(gpu)
    in_a_row(pipe, pipe.source(numbered(9)), copy, copy, third, copy)
    with pytest.raises(ZeroDivisionError) as caught:
        pipe.run()
    assert caught.value.__notes__ == ["in the pipeline's component 'third', at frame 2"]
    check_accounts(pipe)
    for array in kept:
        with pytest.raises(ArgumentError, match="was released"):
            array.numpy()


def test_peek_gives_the_last_frame_of_any_stage(device):
    given, seen = [noise(9, 14, 3) for _ in range(12)], []

    def camera():
        seen.append(pipe.peek("bw"))
        for frame in given:
            yield frame
            seen.append([pipe.peek(name) for name in ("source", "bgr", "bw")])

    pipe = flow.Pipeline(device, slots=2)
    in_a_row(pipe, pipe.source(camera()), device.load("bgr"), device.load("bw"))
    pipe.run()
    assert seen[0] is pipe.peek("bgr") is pipe.peek("bw") is None
    assert np.array_equal(seen[1:], [[each, each[..., ::-1], gray(each[..., ::-1])] for each in given])


def test_a_trace_has_each_frame_on_the_host_and_on_the_device(gpu, tmp_path):
    pipe = flow.Pipeline(gpu, trace=tmp_path / "trace.json")
    last = in_a_row(pipe, pipe.source([noise(9, 14, 3)] * 5), gpu.load("bgr"), gpu.load("bw"))
    pipe.sink(flow.Frame.numpy, last, name='a "sink"')
    pipe.run()
    events = json.loads((tmp_path / "trace.json").read_text())
    sides = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}

    def spans(side, name):
        return [
            each for each in events if (each["ph"], sides[each["pid"]], each["name"]) == ("X", side, name)
        ]

    rows = spans("device", "bgr"), spans("device", "bw"), spans("host", 'a "sink"')
    assert [[each["args"]["frame"] for each in row] for row in rows] == [[0, 1, 2, 3, 4]] * 3
    assert all(each["ts"] > 0 and each["dur"] > 0 for each in rows[0] + rows[2])
    assert pipe.stats()["bw"].device_time > 0 and pipe.stats()["source"].device_time is None
    with pytest.raises(ArgumentError, match="trace cannot be written"):
        pipe = flow.Pipeline(gpu, trace=tmp_path / "no" / "trace.json")
        pipe.source([])
        pipe.run()


def test_small_events_keep_their_stamps_through_an_inline_sink_that_ends_early(gpu):
    class Fifty(flow.Component):
        inputs = ("in",)

        def process(self, frame):
            seen.append((frame.sequence, frame.meta, frame.data[1].tolist(), frame))
            if len(seen) == 50:
                self.end()

    events, seen = (flow.Item([n], meta=n) if n % 2 else [n] for n in range(2**30)), []
    pipe = flow.Pipeline(gpu)
    batches = pipe.add(flow.SubEvents(copy, "i4", "i4", batch=16), pipe.source(events, out=flow.Message()))
    pipe.add(Fifty(), batches, inline=True)
    pipe.run()
    assert [each[:3] for each in seen] == [(n, n if n % 2 else None, [n]) for n in range(50)]
    assert pipe.stats()["Fifty"].frames == 50
    check_accounts(pipe)
    with pytest.raises(ArgumentError, match="was released"):
        seen[0][3].hold()


@pytest.mark.parametrize("type", ["nv12", "mono16"])
def test_raw_frames_are_read_into_the_memory_that_is_uploaded(device, tmp_path, type):
    shape, dtype = ((450, 400), np.uint8) if type == "nv12" else ((300, 400), np.uint16)
    given, results = np.random.default_rng(0).integers(0, 256, (12, *shape), dtype), []
    given.tofile(tmp_path / "eye.raw")
    staged, copier = [], session_of(device).copier

    def counted(to, source, copy=copier.copy):
        staged.append(to.nbytes)
        copy(to, source)

    pipe = flow.Pipeline(device, slots=2)
    source = pipe.add(flow.VideoSource(tmp_path / "eye.raw", type, size=(400, 300)))
    pipe.sink(lambda frame: results.append(frame.numpy()), source)
    with mock.patch.object(copier, "copy", counted):
        pipe.run()
    assert np.array_equal(results, given)
    assert len(staged) <= 1  # The first frame shows the ring's size.
