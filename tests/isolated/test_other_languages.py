"""Subdevices that compile their own languages."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from isolated.helpers import frame, workers

import yarpgpu


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("opencl", "opengl")]
)
def test_programs_work_before_and_after_a_kill(name):
    with yarpgpu.PolyDriver(f"(device isolated) (subdevice {name}) (timeout 60)") as dd:
        if not dd.isValid():
            pytest.skip(str(dd.error))
        gpu = dd.view(yarpgpu.IGPUDevice)
        bgr, host = gpu.load("bgr"), gpu.host_array((24, 32, 3), "uint8")
        assert (gpu.execute(bgr, frame(1), host) == frame(1)[..., ::-1]).all()
        os.kill(*workers(), signal.SIGKILL)
        with pytest.raises(yarpgpu.KernelFault, match="signal 9"):
            gpu.execute(bgr, host)
        assert (gpu.execute(bgr, host) == frame(1)).all()


@pytest.mark.needs("opengl")
def test_a_read_behind_a_refused_launch_fails_whoever_finishes_it():
    shader = "layout(local_size_x = 1) in; layout(std430) buffer B { int v[8]; }; void main() { v[0] = 7; }"
    with yarpgpu.PolyDriver("(device isolated) (subdevice opengl)") as dd, ThreadPoolExecutor(1) as other:
        if not dd.isValid():
            pytest.skip(str(dd.error))
        gpu = dd.view(yarpgpu.IGPUDevice)
        kernel, short = gpu.compile(shader)["main"], gpu.zeros(4, "int32")
        short.numpy_async().result()
        kernel(short, grid=1)
        read = short.numpy_async()
        assert "pass 32 or more" in str(other.submit(gpu.synchronize).exception())
        other.submit(gpu.synchronize).result()
        with pytest.raises(yarpgpu.DeviceError, match="refused a launch"):
            read.result()
        with pytest.raises(yarpgpu.ArgumentError, match="pass 32 or more"):
            gpu.synchronize()
        assert not short.numpy_async().result().any()
