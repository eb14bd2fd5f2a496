"""Behind "drop_oldest", the source is never held up and no frame waits where it cannot be dropped."""

import itertools
import threading
import time

import numpy as np
import pytest
from compute.pictures import fragment
from flow.helpers import check_accounts, copy, numbered
from patience import PATIENCE

import yarpgpu
from yarpgpu import flow

SLOW = fragment(
    "unsigned x = in[0]; for (int n = 0; n < in[1] * 100000; n++) x = x * x + n;"
    "out[3 * i] = in[0]; out[3 * i + 1] = x;"
)


def behind_a_slow_kernel(gpu, compile_on, *, drops_first):
    """For each result: how long ago it was sent. And the kernel's time, and the pipeline."""
    program, frame, ages = compile_on(gpu, SLOW), np.full((1, 1, 3), 200, np.uint8), []
    gpu.execute(program, frame)

    def camera():
        for number in itertools.count():
            frame[0, 0, 0] = number % 256
            yield frame
            time.sleep(0.001)

    def sink(result):
        assert result.numpy()[0, 0, 0] == result.sequence % 256
        ages.append((result.timestamp, time.time()))
        if len(ages) == 12:
            pipe.stop()

    pipe, dropping = flow.Pipeline(gpu), {"policy": "drop_oldest"}
    slow = pipe.stage(
        program, pipe.source(camera()), name="slow", **dropping if drops_first else {"inline": True}
    )
    pipe.sink(sink, slow, **{} if drops_first else {**dropping, "capacity": 1})
    pipe.run()
    check_accounts(pipe)
    return ages, pipe.stats()


def check_fresh(gpu, compile_on):
    """Counts the results that came out while a frame was under way, which no slow machine changes."""
    times, stats = behind_a_slow_kernel(gpu, compile_on, drops_first=True)
    assert max(sum(sent < other < came for _, other in times) for sent, came in times[2:12]) <= 2
    assert stats["slow"].dropped == stats["source"].frames - len(times) > len(times)
    assert stats["source"].uploaded == 3 * len(times)
    assert stats["slow"].device_time > 0.002
    times, stats = behind_a_slow_kernel(gpu, compile_on, drops_first=False)
    assert max(sum(sent < other < came for _, other in times) for sent, came in times[2:12]) <= 4


def test_results_behind_a_slow_kernel_are_fresh(gpu, compile_on):
    check_fresh(gpu, compile_on)


def test_results_from_a_worker_process_are_fresh(compile_on):
    with yarpgpu.open("(device isolated) (subdevice cpu)") as gpu:
        check_fresh(gpu, compile_on)


def test_a_source_goes_on_while_a_stage_has_the_device(gpu):
    taken, sent, seen = threading.Event(), threading.Event(), []

    def camera():
        frames = numbered(100)
        yield next(frames)
        assert taken.wait(PATIENCE)
        yield from frames
        sent.set()

    def long_kernel(data, out):
        with gpu._session.lock:
            taken.set()
            assert sent.wait(PATIENCE)
            out.write(data)

    pipe = flow.Pipeline(gpu, slots=3)
    stage = pipe.stage(long_kernel, pipe.source(camera()), policy="drop_oldest")
    pipe.sink(lambda frame: seen.append(int(frame.numpy()[0])), stage)
    pipe.run()
    assert (seen, pipe.stats()["long_kernel"].dropped) == ([0, 99], 98)


@pytest.mark.parametrize("inline", [False, True])
def test_frames_do_not_queue_before_a_slow_sink_further_on(device, inline):
    leads, seen = [], []

    def sink(frame):
        time.sleep(0.005)
        seen.append(int(frame.numpy()[0]) - frame.sequence)
        leads.append(pipe.stats()["copy"].frames - len(leads))
        if len(leads) == 15:
            pipe.stop()

    pipe = flow.Pipeline(device)
    first = pipe.stage(
        copy, pipe.source(time.sleep(1e-4) or each for each in numbered(2**30)), policy="drop_oldest"
    )
    pipe.sink(sink, pipe.stage(copy, first, inline=inline))
    pipe.run()
    assert max(leads) <= 2 and set(seen) == {0}
    check_accounts(pipe)


def test_a_ring_that_stays_held_behind_a_dropping_link_is_an_error(gpu):
    pipe = flow.Pipeline(gpu, slots=3, patience=0.05)
    first = pipe.stage(
        copy, pipe.source(time.sleep(1e-3) or each for each in numbered(2**30)), policy="drop_oldest"
    )
    pipe.sink(lambda frame: frame.hold(), pipe.stage(copy, first, inline=False), name="hoarder")
    with pytest.raises(yarpgpu.ArgumentError, match="hoarder holds 3"):
        pipe.run()
