"""Kernels at the edge of what the fast paths assume."""

import numpy as np
import pytest

import yarpgpu
from yarpgpu import KernelFault

pytestmark = pytest.mark.usefixtures("compile_on")


@pytest.mark.parametrize("reach", [-40, 40])
@pytest.mark.parametrize("loads", ["a[i]", "a[i] + a[i + 1] + a[i + 2]"])
def test_a_stride_that_wraps_round_to_the_buffer_in_the_last_lane_faults(loads, reach):
    stride = reach * pow(31, -1, 2**64) % 2**64
    source = f"""extern "C" __global__ void k(const unsigned char* a, int* out) {{
        size_t i = 100 + threadIdx.x * {stride}ull;
        out[threadIdx.x] = {loads};
    }}"""
    with yarpgpu.open("(device cpu)") as cpu, pytest.raises(KernelFault) as caught:
        cpu.compile(source)["k"](np.zeros(256, np.uint8), np.zeros(32, np.int32), grid=1, block=32)
    assert caught.value.thread == (1, 0, 0)


@pytest.mark.parametrize(
    "also_b",
    [
        "a + ((b - a) >> zero)",
        "zero ? a : (int*)__shfl_sync(~0u, (size_t)b, 0)",
        "a; for (int i = 0; i <= zero; i++) p = (int*)__shfl_sync(~0u, (size_t)(b + i), 0)",
    ],
)
def test_a_store_stays_before_a_load_that_only_seems_to_be_of_another_array(every_device, also_b):
    source = f"""extern "C" __global__ void k(int* a, int* b, int zero) {{
        int t = threadIdx.x, *p = {also_b};
        b[2 * t] = t;
        b[2 * t + 1] = p[2 * t] + 100;
    }}"""
    b = np.zeros((32, 2), np.int32)
    every_device.compile(source)["k"](np.zeros(64, np.int32), b, 0, grid=1, block=32)
    assert b.tolist() == [[t, t + 100] for t in range(32)]
