"""Faults among frames that are under way."""

import itertools
import os
import signal
import time
import warnings

import numpy as np
import pytest
from isolated.helpers import frame, poison, workers
from patience import wait_until

import yarpgpu
from yarpgpu import DeviceError, KernelFault, YarpgpuWarning, flow


@pytest.fixture(scope="module")
def device(awkward):
    """Its copies go on after the call, as a GPU's do."""
    with yarpgpu.open(f"{awkward} (remote)") as gpu:
        yield gpu


def test_a_read_that_a_fault_overtook_says_so(device, program):
    values = np.arange(4, dtype=np.int32)
    array = device.array(values)
    early = array.numpy_async()
    assert (early.result() == values).all()
    program["store"](None, grid=1, block=6)  # It faults after a while.
    with pytest.raises(KernelFault):
        late = array.numpy_async()
        device.synchronize()
    with pytest.raises(DeviceError, match="lost"):
        late.result()
    assert (early.result() == values).all()


def test_a_stream_raises_and_the_next_one_works(device, program):
    shape = (200, 200, 3)
    results = []
    with pytest.raises(KernelFault):
        results.extend(device.stream(program, [frame(0, shape), poison(shape), frame(2, shape)]))
    assert len(results) <= 1
    assert all((result == frame(0, shape) + 1).all() for result in results)
    frames = [frame(seed, shape) for seed in range(20)]
    for given, result in zip(frames, device.stream(program, frames), strict=True):
        assert (result == given + 1).all()


def test_a_pipeline_drops_the_frame_and_goes_on(device, program):
    count, bad, arrived = 60, 10, {}
    pipe = flow.Pipeline(device, slots=4, on_fault="drop")
    frames = (flow.Item(poison() if n == bad else frame(n), meta=n) for n in range(count))
    stage = pipe.stage(program, pipe.source(frames))
    pipe.sink(lambda result: arrived.update({result.meta: result.numpy()}), stage)
    pipe.run()

    assert all((result == frame(n) + 1).all() for n, result in arrived.items())
    assert bad not in arrived
    assert count - 1 in arrived
    assert len(arrived) + sum(row.dropped for row in pipe.stats().stages.values()) == count


def test_a_worker_that_died_before_the_start_costs_no_frame(device, program):
    device.execute(program, frame(0))
    (worker,) = workers()
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not workers())
    pipe, arrived = flow.Pipeline(device, on_fault="drop"), []
    pipe.sink(lambda result: arrived.append(result.numpy()), pipe.stage(program, pipe.source([frame(1)] * 3)))
    with pytest.warns(YarpgpuWarning, match="no frame under way.*signal 9"):
        pipe.run()
    assert np.array_equal(arrived, [frame(1) + 1] * 3)


def test_a_worker_that_dies_after_the_last_frame_fails_nothing(device):
    class Killer(flow.Component):
        def process(self):
            self.gpu.zeros(4)
            self.end()

        def stop(self):
            os.kill(*workers(), signal.SIGKILL)

    pipe = flow.Pipeline(device, on_fault="drop")
    pipe.add(Killer())
    with pytest.warns(YarpgpuWarning, match="no frame under way"):
        pipe.run()
    assert device.zeros(2).numpy().tolist() == [0, 0]


@pytest.mark.parametrize("place", ["before", "start", "stop"])
def test_a_fault_that_belongs_to_no_frame_is_not_dropped(device, program, place):
    def fault_if(now):
        if now == place:
            program["store"](None, threads=1)

    class Faulty(flow.Component):
        def start(self):
            fault_if("start")

        def process(self):
            self.end()

        def stop(self):
            fault_if("stop")

    pipe = flow.Pipeline(device, on_fault="drop")
    pipe.add(Faulty())
    fault_if("before")
    with pytest.raises(KernelFault, match=r"store.*null pointer"):
        pipe.run()
    assert device.zeros(2).numpy().tolist() == [0, 0]


class Mask(flow.Component):
    """Sends one frame, and then stays."""

    def __init__(self):
        self.outputs, self.is_due = {"out": flow.Buffer()}, True

    def process(self):
        if self.is_due:
            self.send(frame(7))
            self.is_due = False
        time.sleep(0.01)


class Resent(Mask):
    def recover(self):
        self.send(frame(8))


class ResendingStage(Resent):
    inputs = ("in",)

    def process(self, _):
        self.send(frame(7))


def masked(device, program, mask, is_over):
    """Frames 2 and later come once frame 1 has faulted. Returns the pipeline, and the masks that arrive."""
    pipe, masks = flow.Pipeline(device, on_fault="drop", patience=0.2), []

    def camera():
        yield frame(0)
        wait_until(lambda: masks)
        yield poison()
        wait_until(lambda: any(row.faults for row in pipe.stats().stages.values()))
        deadline = time.monotonic() + 60
        while not is_over(masks) and time.monotonic() < deadline:
            yield frame(2)
        pipe.stop()

    inputs = pipe.stage(program, pipe.source(camera())), mask(pipe)
    pipe.sink(lambda _, mask: masks.append(mask.numpy()), *inputs, join="latest")
    return pipe, masks


def test_a_kept_frame_that_is_lost_for_good_is_an_error(device, program):
    pipe, _ = masked(device, program, lambda pipe: pipe.source([frame(7)], name="mask"), lambda _: False)
    with pytest.raises(DeviceError, match=r"newest frame of mask\.out .* has ended"):
        pipe.run()


def lose_the_first(device, program):
    """A stage."""
    calls = itertools.count()

    def copy(image, out):
        if not next(calls):
            program["store"](None, threads=1)
            device.synchronize()
        out.write(image)

    return copy


@pytest.mark.parametrize("sender", ["ends", "stays"])
def test_a_kept_frame_that_is_lost_on_its_way_is_a_warning(device, program, sender):
    pipe = flow.Pipeline(device, on_fault="drop", patience=0.2)
    mask = pipe.source([frame(7)], name="mask") if sender == "ends" else pipe.add(Mask())
    mask = pipe.stage(program, pipe.stage(lose_the_first(device, program), mask))
    pipe.sink(lambda *_: None, pipe.source([frame(0)]), mask, join="latest")
    with pytest.warns(YarpgpuWarning, match="can process nothing .* a fault took one in copy") as heard, pipe:
        wait_until(lambda: heard)
    assert len(heard) == 1


def test_a_kept_frame_that_is_lost_fails_no_stop(device, program):
    def camera():
        yield frame(0)
        wait_until(lambda: arrived)
        with pytest.raises(KernelFault):
            device.execute(program, poison())
        yield frame(1)

    def stop_at_the_last(image, out):
        if arrived:
            pipe.stop()
            wait_until(lambda: mask.done)
        out.write(image)

    pipe, arrived = flow.Pipeline(device, on_fault="drop"), []
    mask, images = pipe.add(Mask()), pipe.stage(stop_at_the_last, pipe.source(camera()), inline=False)
    pipe.sink(lambda image, _: arrived.append(image.numpy()), images, mask, join="latest", name="join")
    pipe.run()
    assert (len(arrived), pipe.stats()["join"].faults) == (1, 1)


def test_a_kept_frame_that_stays_lost_is_one_warning(device, program):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", YarpgpuWarning)
        masked(device, program, lambda pipe: pipe.add(Mask()), lambda _: heard)[0].run()
    assert ["drops all frames" in str(warning.message) for warning in heard] == [True]


@pytest.mark.filterwarnings("ignore:a fault took")
@pytest.mark.parametrize("sender", ["source", "idle stage"])
def test_a_kept_frame_can_be_sent_again_from_recover(device, program, sender):
    def mask(pipe):
        return pipe.add(Resent()) if sender == "source" else pipe.add(ResendingStage(), pipe.add(Mask()))

    pipe, masks = masked(device, program, mask, lambda masks: len(masks) > 3)
    pipe.run()
    assert np.array_equal(masks[:4], [frame(7), *[frame(8)] * 3])


@pytest.mark.filterwarnings("ignore:.*a fault took")
def test_a_kept_frame_that_is_lost_on_its_way_can_be_sent_again(device, program):
    def camera():
        while not masks:
            yield frame(0)

    pipe, masks = flow.Pipeline(device, on_fault="drop"), []
    mask = pipe.stage(lose_the_first(device, program), pipe.add(ResendingStage(), pipe.add(Mask())))
    pipe.sink(lambda _, mask: masks.append(mask.numpy()), pipe.source(camera()), mask, join="latest")
    with pipe:
        wait_until(lambda: masks)
    assert (masks[0] == frame(8)).all()
