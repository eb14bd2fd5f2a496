"""A fault goes to the thread or pipeline that caused it."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from isolated.helpers import CPU, frame, poison
from patience import PATIENCE, wait_until

import yarpgpu
from yarpgpu import DeviceError, KernelFault, YarpgpuWarning, flow


@pytest.fixture(
    scope="module", params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.provokes])]
)
def device(request):
    gpu = yarpgpu.PolyDriver(
        CPU if request.param == "cpu" else "(device isolated) (subdevice cuda) (check off)"
    )
    with gpu:
        if request.param == "cuda" and not gpu.isValid():
            pytest.skip(str(gpu.error))
        yield gpu.view(yarpgpu.IGPUDevice)


@pytest.fixture
def other():
    """Runs a function on another thread, which stays."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda work: pool.submit(work).result(PATIENCE)


def test_a_bystander_goes_on_and_the_culprit_hears(device, program, other):
    store, array = program["store"], device.zeros(4, np.int32)
    other(lambda: store(None, threads=1))
    device.synchronize()
    assert array.lost and (device.execute(program, frame(1)) == frame(1) + 1).all()
    with pytest.raises(KernelFault, match="store"):
        other(device.synchronize)
    other(device.synchronize)


@pytest.mark.parametrize("is_first", [True, False])
def test_of_two_who_launch_one_kernel_the_culprit_hears(device, program, other, is_first):
    store, array = program["store"], device.zeros(4, np.int32)
    store(array, threads=1)
    device.synchronize()
    with pytest.raises(DeviceError, match=r"another thread or pipeline.*store"):
        if is_first:
            store(array, threads=1)
        other(lambda: store(None, threads=1))
        if not is_first:
            store(array, threads=1)
        device.synchronize()
    with pytest.raises(KernelFault, match="store"):
        other(device.synchronize)


def test_the_fault_of_a_thread_that_has_ended_goes_to_the_next(device, program):
    thread = threading.Thread(target=program["store"], args=(None,), kwargs={"threads": 1})
    thread.start()
    thread.join()
    with pytest.raises(KernelFault, match="store"):
        device.synchronize()


def test_a_fault_that_was_never_heard_is_a_warning(kernels, other):
    with pytest.warns(YarpgpuWarning, match="had failed.*store"), yarpgpu.open(CPU) as gpu:
        store = gpu.load(kernels)["store"]
        other(lambda: store(None, threads=1))
        gpu.synchronize()


@pytest.mark.parametrize("on_fault", ["raise", "drop"])
def test_pipelines_that_share_a_device_keep_their_faults(device, program, on_fault):
    got, good, bad = [], flow.Pipeline(device, on_fault=on_fault), flow.Pipeline(device)
    good.sink(
        lambda result: got.append(result.numpy()),
        good.stage(program, good.source(itertools.repeat(frame(1)))),
    )
    bad.sink(lambda result: result.numpy(), bad.stage(program, bad.source([frame(0), poison(), frame(0)])))
    good.start()
    wait_until(lambda: got)
    with pytest.raises(KernelFault):
        bad.run()
    if on_fault == "raise":
        with pytest.raises(DeviceError, match="lost"):
            good.wait()
    else:
        count = len(got)
        wait_until(lambda: len(got) > count + 40)
        good.stop()
        good.wait()
    assert all((result == frame(1) + 1).all() for result in got)
