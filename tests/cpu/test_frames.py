"""The driver's own methods, as the core calls them for frame after frame."""

import sys
from pathlib import Path

import numpy as np
import pytest
from cpu.arrays import blank, noise
from loading import compile_program
from numpy.testing import assert_array_equal

from yarpgpu import Property
from yarpgpu.driver import Span
from yarpgpu_cpu import CpuDriver

SOURCE = """
__global__ void mirror(const int* in, int* out, const int* a, const int* b) {
    int t = blockIdx.x * 32 + threadIdx.x;
    if (t < 60) atomicAdd(out + t, in[63 - t] + (a ? *a + *b : 0));
}
__global__ void spoil(int* in, int* out, const int* a, const int* b) { *in = *out; }"""
SHAPE, NULL = ((2, 1, 1), (32, 1, 1)), bytes(8)


class Rig:
    def __init__(self):
        self.driver = driver = CpuDriver()
        driver.open(Property())
        built = compile_program(SOURCE, driver.capabilities.target)
        module = driver.load(built.code)
        self.kernels = {info.name: driver.kernel(module, info) for info in built.kernels}
        self.spans = [Span(driver.allocate(256), 0, 256) for _ in range(2)]

    def round_trip(self, source, result, extras=(NULL, NULL), name="mirror", clear=True):
        frames = list(zip(self.spans, (source.view(np.uint8), result.view(np.uint8)), strict=True))
        self.driver.round_trip(self.kernels[name], *SHAPE, [*self.spans, *extras], frames, clear=clear)
        return result


@pytest.fixture
def rig(compile_on):
    rig = Rig()
    yield rig
    rig.driver.close()


def mirrored(values):
    return np.append(values[:3:-1], [0] * 4)


def calls_into_the_driver(action):
    """The Python functions that the last of several runs calls, in any file but this."""
    for _ in range(3):
        action()
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code) if event == "call" else None)
    try:
        action()
    finally:
        sys.setprofile(None)
    return [f"{Path(c.co_filename).stem}.{c.co_name}" for c in calls if c.co_filename != __file__]


def test_a_repeated_launch_is_one_call(rig):
    arguments = (
        rig.kernels["mirror"],
        *SHAPE,
        0,
        [Span(rig.spans[0].buffer, 0, 256), rig.spans[1], NULL, NULL],
    )
    assert calls_into_the_driver(lambda: rig.driver.launch(*arguments)) == ["driver.launch"]


def test_new_frames_take_a_call_for_each_step(rig):
    driver, source, result = rig.driver, noise(64), blank(64)

    def mapped():
        spans = [driver.map_host(array.view(np.uint8)) for array in (source, result)]
        driver.clear(spans[1])
        driver.launch(rig.kernels["mirror"], *SHAPE, 0, [*spans, NULL, NULL])
        for span in spans:
            driver.free(span.buffer)

    steps = ["driver." + step for step in ("map_host", "map_host", "clear", "launch", "free", "free")]
    steps.insert(4, "preparing.prepare")
    # One mapping in dozens also fetches more slots.
    assert min((calls_into_the_driver(mapped) for _ in range(2)), key=len) == steps
    assert_array_equal(result, mirrored(source))
    trip = calls_into_the_driver(lambda: rig.round_trip(source.copy(), result.copy()))
    assert trip == ["driver.round_trip", "driver.launch"]


@pytest.mark.parametrize(("source", "result"), [(0, 256), (1, 512), (0, 257), (0, 0), (0, 64), (200, 0)])
def test_a_round_trip_takes_any_alignment_and_overlap(rig, source, result):
    for _ in range(3):
        memory = noise(1024, np.uint8, 100)
        expected = memory.copy()
        expected[result : result + 256].view(np.int32)[:] = mirrored(memory[source:][:256].view(np.int32))
        rig.round_trip(memory[source:][:256], memory[result:][:256])
        assert_array_equal(memory, expected)


def test_a_round_trip_follows_its_frames_beside_slices(rig):
    table = rig.driver.allocate(8)
    rig.driver.upload(Span(table, 0, 8), np.array([5, 7], np.int32).view(np.uint8))
    sources = [noise(64) + n for n in range(4)]
    results = [
        rig.round_trip(source, blank(64), (Span(table, 0, 4), Span(table, 4, 4))) for source in sources
    ]
    assert_array_equal(results, [mirrored(source + 12) for source in sources])


def test_a_round_trip_changes_no_input_and_keeps_no_frame(rig):
    source, result = noise(64), blank(64)
    references = sys.getrefcount(source), sys.getrefcount(result)
    assert_array_equal(rig.round_trip(source, result, clear=False), mirrored(source) - 1)
    assert (sys.getrefcount(source), sys.getrefcount(result)) == references
    assert not rig.round_trip(source, result, name="spoil").any()
    assert_array_equal(source, noise(64))
