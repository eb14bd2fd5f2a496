"""Kernels that never end are stopped, by a time-out or by Ctrl-C. The bounds on time are loose."""

import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import yarpgpu
from yarpgpu_cpu import jit

SOURCE = (Path(__file__).with_name("kernels") / "stopping.cu").read_text()
HUGE = (2**31 - 1, 65535, 65535)
ENDLESS = [
    *(
        (name, 5)
        for name in ("empty_loop", "barriers", "polling", "missed_shuffle", "recursing", "allocating")
    ),
    *((name, HUGE) for name in ("counting", "barriers", "brief", "nothing")),
    ("counting", 1),
    ("printing", 5),
]
PATIENCE = 10


def still_works(program):
    flag = np.array([1, 0], np.int32)
    program["brief"](flag, grid=9, block=64)
    return flag[1] == 1


def when_running(flag, action):
    """Calls `action` on another thread, once the polling kernel has started."""

    def watch():
        while not flag[1]:
            time.sleep(0.01)
        action()

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    return thread


@pytest.mark.parametrize(("name", "grid"), ENDLESS, ids=str)
@pytest.mark.parametrize("optimize", ["true", "false"])
@pytest.mark.ci_runs("^true|false-counting")
def test_a_timeout(compile_on, name, grid, optimize):
    with yarpgpu.open(f"(device cpu) (threads 3) (timeout 0.05) (optimize {optimize})") as device:
        program, started = compile_on(device, SOURCE), time.monotonic()
        with pytest.raises(yarpgpu.KernelFault, match=rf"{name} was stopped after 0.05 s") as caught:
            program[name](np.zeros(4, np.int32), grid=grid, block=64)
        assert time.monotonic() - started < PATIENCE
        assert caught.value.kernel == name
        assert still_works(program)


@pytest.mark.parametrize("grid", [1, 5, HUGE], ids=str)
def test_ctrl_c(checked, grid):
    (_, program), flag, pressed = checked, np.zeros(2, np.int32), []

    def press():
        pressed.append(time.monotonic())
        signal.raise_signal(signal.SIGINT)

    watcher = when_running(flag, press)
    with pytest.raises(KeyboardInterrupt):
        program["polling"](flag, grid=grid, block=64)
    assert time.monotonic() - pressed[0] < PATIENCE
    watcher.join()
    assert still_works(program)


def test_a_launch_releases_the_gil(checked):
    (_, program), flag = checked, np.zeros(2, np.int32)
    watcher = when_running(flag, lambda: flag.put(0, 1))
    program["polling"](flag, grid=3, block=64)
    watcher.join()
    assert flag.tolist() == [1, 1]


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs a signal that interrupts a read")
def test_ctrl_c_while_a_huge_kernel_compiles():
    steps = (f"%v{n + 1} = sdiv <32 x i64> %v{n}, %by" for n in range(100_000))  # Minutes of work.
    head = "define <32 x i64> @kernel(<32 x i64> %v0, <32 x i64> %by) {"
    text, started = "\n".join([head, *steps, "ret <32 x i64> %v100000 }"]), time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        jit.compile_object(text)
    assert time.monotonic() - started < PATIENCE
