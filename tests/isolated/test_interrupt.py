"""Stopping a kernel that the main thread is not running itself."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from isolated.helpers import CPU, frame, when
from patience import wait_until

import yarpgpu
from yarpgpu import KernelFault, flow

CONFIGS = {"cpu": "(device cpu) (threads 1)", "isolated": CPU}


@pytest.fixture(scope="module", params=CONFIGS)
def device(request):
    # The timeout only ends a test that has failed.
    with yarpgpu.open(f"{CONFIGS[request.param]} (timeout 60)") as gpu:
        yield gpu


@pytest.fixture
def flags(device, program):
    """For `spin`. A wait that its timeout had to end is a failure."""
    start = time.monotonic()
    yield device.host_array(2, np.int32)
    assert (device.execute(program, frame(1)) == frame(1) + 1).all()
    assert time.monotonic() - start < 60


def press_ctrl_c(times):
    for _ in range(times):
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)


def test_the_call_that_is_interrupted_names_its_kernel(device, program, flags):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(program["spin"], flags, threads=1)
        wait_until(lambda: flags[0])
        device.interrupt()
        with pytest.raises(KernelFault, match="spin was interrupted"):
            call.result()


def test_a_signal_handler_may_interrupt(device, program, flags):
    before = signal.signal(signal.SIGINT, lambda *_: device.interrupt())
    try:
        with when(lambda: flags[0], lambda: press_ctrl_c(1)), pytest.raises(KernelFault, match="interrupted"):
            program["spin"](flags, threads=1)
    finally:
        signal.signal(signal.SIGINT, before)


def test_an_idle_device_loses_nothing(device, program):
    values = device.zeros(4, np.int32)
    program["store"](values, threads=1)
    device.synchronize()
    device.interrupt()
    program["store"](values[1:], threads=1)
    assert values.numpy().tolist() == [7, 7, 0, 0]


@pytest.mark.parametrize("poll", ["event", "future"])
def test_ctrl_c_stops_the_kernel_that_a_poll_waits_for(awkward, kernels, poll):
    with yarpgpu.open(f"{awkward} (remote) (timeout 60)") as gpu:
        program, array = gpu.load(kernels), gpu.zeros(2, np.int32)
        array.numpy_async().result()
        program["spin"](array, threads=1)
        wait = gpu.event().wait if poll == "event" else array.numpy_async().result
        with when(lambda: True, lambda: press_ctrl_c(1)), pytest.raises(KeyboardInterrupt):
            wait()
        assert array.lost
        assert (gpu.execute(program, frame(1)) == frame(1) + 1).all()


@pytest.mark.parametrize("branches", [0, 1, 3], ids=["stream", "pipeline", "branches"])
def test_a_second_ctrl_c_stops_the_kernels_of_other_threads(device, program, flags, branches):
    def hang(image):
        program["spin"](flags, threads=1)
        return image

    with when(lambda: flags[0], lambda: press_ctrl_c(2)), pytest.raises(KeyboardInterrupt):
        if branches:
            pipe = flow.Pipeline(device)
            source = pipe.source([frame(0)])
            for _ in range(branches):
                pipe.sink(hang, source)
            pipe.run()
        else:
            list(device.stream(hang, [frame(0)]))
    assert not branches or pipe.wait(30)
