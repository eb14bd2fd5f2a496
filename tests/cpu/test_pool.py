"""The cpu driver as a part of a process: its options, threads, cache and portability."""

import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import yarpgpu

PTX = """.version 7.0
.target sm_50
.address_size 64
.visible .entry _Z5countPi(.param .u64 p) {
    .reg .b64 at;
    ld.param.u64 at, [p];
    red.add.u32 [at], 1;
}"""
PRELUDE = f"""
import os, sys, threading, numpy, yarpgpu
def count(kernel):
    total = numpy.zeros(1, "int32")
    kernel(total, grid=500, block=10)
    return total[0]
PTX = {PTX!r}
"""


def count(kernel):
    total = np.zeros(1, np.int32)
    kernel(total, grid=500, block=10)
    return total[0]


def python(script, **environment):
    """The words that a script prints, in a process of its own."""
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + script],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.parametrize(
    "setting",
    [
        *(f"threads {value}" for value in ("0", "-2", "1.5", "many", "2 3", "100000", "(2)", "")),
        *(f"timeout {value}" for value in ("0", "-1", "soon", "1 2", "inf", "nan", "(1)", "true", "")),
        *(f"optimize {value}" for value in ("maybe", "2", "true false")),
    ],
)
def test_bad_settings(setting):
    with pytest.raises(yarpgpu.ConfigError, match=f"{setting.split()[0]} must be"):
        yarpgpu.open(f"(device cpu) ({setting})")


def test_threads_start_when_needed_and_end_with_the_device():
    before = set(threading.enumerate())
    with yarpgpu.open("(device cpu) (threads 5)") as device:
        kernel = device.compile(PTX)["count"]
        assert set(threading.enumerate()) <= before
        assert count(kernel) == 5000
        assert len(set(threading.enumerate()) - before) == 4
    assert set(threading.enumerate()) <= before


@pytest.mark.linux
def test_an_idle_pool_sleeps():
    before = set(threading.enumerate())
    with yarpgpu.open("(device cpu) (threads 4)") as device:
        kernel = device.compile(PTX)["count"]
        count(kernel)
        clocks = [time.pthread_getcpuclockid(thread.ident) for thread in set(threading.enumerate()) - before]
        time.sleep(0.3)
        used = sum(map(time.clock_gettime, clocks))
        time.sleep(0.3)
        assert len(clocks) == 3 and sum(map(time.clock_gettime, clocks)) - used < 0.01
        assert count(kernel) == 5000


@pytest.mark.linux
def test_the_pool_honours_affinity():
    script = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(count(yarpgpu.open("(device cpu)").compile(PTX)["count"]), threading.active_count())
kernel = yarpgpu.open("(device cpu) (threads 3)").compile(PTX)["count"]
print(count(kernel), *(len(os.sched_getaffinity(thread.native_id)) for thread in threading.enumerate()))"""
    assert python(script) == ["5000", "1", "5000", "1", "1", "1"]


@pytest.mark.linux
def test_parent_and_child_both_work_after_a_fork():
    script = """
device = yarpgpu.open("(device cpu) (threads 3)")
kernel, total = device.compile(PTX)["count"], device.zeros(1, "int32")
kernel(total, grid=500, block=10)
child = os.fork()
if child:
    print(os.waitpid(child, 0)[1])
kernel(total, grid=500, block=10 if child else 3)
print(total.numpy()[0], flush=True)
device.close()"""
    assert python(script) == ["6500", "0", "10000"]


def test_a_device_that_only_the_garbage_collector_frees():
    script = """
import gc
for _ in range(5):
    cycle = [yarpgpu.open("(device cpu)").compile(PTX)["count"]]
    cycle.append(cycle)
    print(count(cycle[0]))
    del cycle
    gc.collect()"""
    assert python(script) == ["5000"] * 5


def test_python_threads_share_a_device():
    with yarpgpu.open("(device cpu) (threads 3)") as device:
        kernel, totals = device.compile(PTX)["count"], []

        def work():
            totals.extend([count(kernel) for _ in range(100)])

        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert totals == [5000] * 400


@pytest.mark.thorough
def test_the_disk_cache_is_used_and_survives_damage(tmp_path):
    script = """
print(count(yarpgpu.open("(device cpu)").compile(PTX)["count"]), "yarpgpu_cpu.compiler" in sys.modules)"""
    runs = [python(script, YARPGPU_CACHE=str(tmp_path)) for _ in range(2)]
    for number, entry in enumerate(tmp_path.iterdir()):
        data = entry.read_bytes()
        entry.write_bytes(data[: len(data) // 2] if number % 2 else data[:-1] + bytes([data[-1] ^ 1]))
    runs += [python(script, YARPGPU_CACHE=str(tmp_path)) for _ in range(2)]
    assert runs == [["5000", "True"], ["5000", "False"]] * 2


@pytest.mark.linux
def test_compiling_does_not_leak_pass_managers():
    """`jit.optimise` frees them through a private method of llvmlite. Otherwise each leaks 30 KB."""
    script = """
from yarpgpu_cpu import jit
for _ in range(2):
    for _ in range(200):
        jit.compile_object("")
    print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE"))"""
    before, after = map(int, python("import os" + script))
    assert after - before < 200 * 10_000


def test_a_long_chain_of_variables_that_point_to_each_other():
    links = [f".global .align 8 .u64 v{n} = generic(v{n - 1});" for n in range(1, 1500)]
    variables = "\n".join([".global .align 8 .u64 v0;", *links, ".visible .entry"])
    walk = """.reg .b64 link; .reg .pred more;
    ld.global.u64 link, [v1499];
next:
    red.add.u32 [at], 1;
    ld.u64 link, [link];
    setp.ne.u64 more, link, 0;
    @more bra next;"""
    text = PTX.replace(".visible .entry", variables).replace("red.add.u32 [at], 1;", walk)
    with yarpgpu.open("(device cpu)") as device:
        total = np.zeros(1, np.int32)
        device.compile(text)["count"](total, threads=1)
    assert total[0] == 1499
