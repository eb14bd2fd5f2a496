"""Opening, compiling, reloading, and what the core builds on the driver."""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import yarpgpu
from yarpgpu import ConfigError, DeviceError, ProgramError
from yarpgpu_opencl import choice


def frames(count):
    return np.random.default_rng(count).integers(0, 256, (count, 120, 201, 3), np.uint8)


@pytest.fixture(scope="module", params=["as it is", "with memory of its own"])
def device(request, opencl_config):
    """PoCL shares the host's memory, so it also stands in for a card, which does not."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "as it is":
            patch.setattr(choice, "is_cpu", lambda device: False)
        opened = yarpgpu.open(opencl_config)
    with opened:
        yield opened


@pytest.fixture(scope="module")
def bgr(device):
    return device.load("bgr")


def test_a_device_by_number_or_name(opencl, opencl_config):
    description = opencl.capabilities.description
    with pytest.raises(DeviceError, match="there are") as listed:
        yarpgpu.open("(device opencl) (platform abacus)")
    name = description.partition(", through")[0]
    numbers = re.search(rf"(\(platform \d+\) \(index \d+\)): {re.escape(name)}", str(listed.value))[1]
    for config in (f"(device opencl) {numbers}", f'{opencl_config} (index "{name[:6].upper()}")'):
        with yarpgpu.open(config) as chosen:
            assert (chosen.name, chosen.capabilities.description) == ("opencl", description)
    with pytest.raises(DeviceError, match=rf"\(index 99\) matches no.*{re.escape(name)}"):
        yarpgpu.open(f"{opencl_config} (index 99)")


@pytest.mark.parametrize("row", ["(index -1)", "(index 0.5)", "(platform)", "(platform (a b))"])
def test_a_key_that_names_nothing(row):
    with pytest.raises(ConfigError, match="give a number from 0"):
        yarpgpu.open(f"(device opencl) {row}")


def test_without_pyopencl_only_opening_fails():
    script = """if True:
        import sys, yarpgpu
        sys.modules["pyopencl"] = None
        print(yarpgpu.PolyDriver("(device opencl)").error)
        print(yarpgpu.Drivers.factory().find("opencl").auto_priority)"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert said.endswith("pip install '.[opencl]'`\n50\n")


def test_a_build_log_names_the_file_and_the_line(opencl, tmp_path):
    (tmp_path / "lib.h").write_text("/* two\nlines */\nint f(void) { return absent; }\n")
    (tmp_path / "k.kl").write_text('#include "lib.h"\n#if 0\n#endif\n__kernel void k() { missing = N; }\n')
    with pytest.raises(ProgramError, match=r"(?s)does not compile.*lib\.h:3:.*absent.*k\.kl:4:.*missing"):
        opencl.load(tmp_path / "k.kl", defines={"N": 1})


def test_an_edit_to_a_header_is_seen_and_a_broken_one_is_survived(opencl, tmp_path):
    header = tmp_path / "value.h"
    header.write_text("#define VALUE 1\n")
    text = """#include <value.h>
        struct Opaque;
        kernel void k(global int* out, global struct Opaque* unused) { *out = VALUE; }"""
    program, out = opencl.compile(text, include_dirs=[tmp_path]), np.zeros(1, np.int32)
    kernel = program["k"]
    header.write_text("#error half done\n")
    with pytest.raises(ProgramError, match="half done"):
        program.reload()
    kernel(out, out, threads=1)
    assert out == 1
    program.watch()
    header.write_text("#define VALUE 22\n")
    deadline = time.monotonic() + 120
    while not program.reloads and time.monotonic() < deadline:
        time.sleep(0.02)
    program.unwatch()
    kernel(out, None, threads=1)
    assert out == 22


def test_a_kernel_without_parameters(opencl_config, monkeypatch):
    monkeypatch.setattr(choice, "is_nvidia", lambda device: True)  # Its compiler needs help with these.
    with yarpgpu.open(opencl_config) as device:
        program = device.compile(
            "#define KERNEL kernel\nvoid helper() {}\n"
            "kernel void a(void); kernel void a( void ) { helper(); } __kernel void\nb()\n{ }"
        )
        assert [program[name].signature for name in "ab"] == ["void a()", "void b()"]
        program["a"](threads=1)
        device.synchronize()


def test_execute_on_every_kind_of_memory(device, bgr):
    image = frames(1)[0]
    locked = device.host_array(image.shape, np.uint8)
    for source in (image, locked, device.array(image)):
        for out in (None, np.empty_like(image), device.host_array(image.shape, np.uint8), source):
            original = frames(1)[0]
            source.write(original) if hasattr(source, "write") else np.copyto(source, original)
            result = device.execute(bgr, source, out=out)
            result = result.numpy() if hasattr(result, "numpy") else result
            np.testing.assert_array_equal(result, original[..., ::-1])


def test_host_memory_outlives_the_device(opencl_config, monkeypatch):
    monkeypatch.setattr(choice, "is_cpu", lambda device: False)
    with yarpgpu.open(opencl_config) as device:
        locked = device.host_array(1 << 20, np.uint8)[5:]
    locked[:] = 1
    assert locked.sum() == len(locked)


def test_too_much_memory_is_refused_and_the_device_goes_on(device):
    with pytest.raises(DeviceError, match="memory"):
        device.empty(1 << 44, np.uint8)
    part = device.array(np.ones(99, np.uint8))
    part[3:50].clear()
    assert part.numpy().sum() == 52


def test_graphs_events_and_ping_pong(device, bgr):
    image = frames(1)[0]
    pair = yarpgpu.PingPong(device, image)
    with device.record() as graph:
        for _ in range(3):
            device.execute(bgr, pair.current, pair.next)
            pair.swap()
    start = device.event()
    graph.replay()
    end, later = device.event(), pair.current.numpy_async()
    assert 0 < end.seconds_since(start) < 120
    np.testing.assert_array_equal(later.result(), image[..., ::-1])


def test_threads_share_a_device(device, bgr):
    images = frames(24)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda image: device.execute(bgr, image), images))
    np.testing.assert_array_equal(results, images[..., ::-1])


def test_stream(device, bgr):
    images = frames(40)
    np.testing.assert_array_equal(list(device.stream([bgr] * 3, images)), images[..., ::-1])


def test_a_pipeline(device, bgr):
    from yarpgpu import flow

    images, results = frames(40), []
    pipe = flow.Pipeline(device, slots=4)
    pipe.sink(lambda frame: results.append(frame.numpy()), pipe.stage(bgr, pipe.source(images)))
    pipe.run()
    np.testing.assert_array_equal(results, images[..., ::-1])


@pytest.mark.gpu
@pytest.mark.provokes
def test_a_fault_on_a_gpu_is_a_kernel_fault():
    script = """if True:
        import numpy as np, yarpgpu
        holder = yarpgpu.PolyDriver("(device opencl) (platform nvidia) (check off)")
        if not holder.isValid():
            raise SystemExit(77)
        gpu = holder.view(yarpgpu.IGPUDevice)
        wild = gpu.compile("__kernel void wild(__global int* p) { p[1L << 40] = 1; }")["wild"]
        try:
            wild(np.zeros(1, np.int32), threads=1)
        except yarpgpu.KernelFault as fault:
            print(fault.kernel, holder.isValid())
        holder.close()"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    if done.returncode == 77:
        pytest.skip("NVIDIA's OpenCL does not open")
    assert (done.returncode, done.stdout) == (0, "wild False\n"), done.stderr
