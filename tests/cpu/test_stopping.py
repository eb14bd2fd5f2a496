"""Kernels that never end are stopped, by a time-out or by Ctrl-C. The bounds on time are loose."""

import ctypes
import mmap
import os
import select
import signal
import subprocess
import sys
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


def minutes_of_work():
    steps = (f"%v{n + 1} = sdiv <32 x i64> %v{n}, %by" for n in range(100_000))
    head = "define <32 x i64> @kernel(<32 x i64> %v0, <32 x i64> %by) {"
    return "\n".join([head, *steps, "ret <32 x i64> %v100000 }"])


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs a signal that interrupts a read")
def test_ctrl_c_while_a_huge_kernel_compiles():
    text, started = minutes_of_work(), time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        jit.compile_object(text)
    assert time.monotonic() - started < PATIENCE


@pytest.mark.linux
def test_the_compiling_child_ends_with_a_killed_parent():
    script = "import sys; from yarpgpu_cpu import jit; jit.compile_object(sys.stdin.read())"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, text=True) as parent:
        parent.stdin.write(minutes_of_work())
        parent.stdin.close()
        children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
        while not (child := children.read_text().strip()):
            assert parent.poll() is None
            time.sleep(0.01)
        ended = os.pidfd_open(int(child))
        while int(Path(f"/proc/{child}/statm").read_text().split()[1]) * mmap.PAGESIZE < 150 << 20:
            time.sleep(0.01)  # It takes this much only once LLVM is at work.
        parent.kill()
    has_ended = select.select([ended], [], [], PATIENCE)[0]
    if not has_ended:
        signal.pidfd_send_signal(ended, signal.SIGKILL)
    os.close(ended)
    assert has_ended


@pytest.mark.parametrize("python", ["chatty", "frozen", "embedded"])
def test_a_huge_kernel_compiles_in_any_python(python, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(sys, "path", [tmp_path, *sys.path])
    monkeypatch.setattr(sys, "frozen", python == "frozen", raising=False)
    monkeypatch.setattr(sys, "executable", {"frozen": "app", "embedded": ""}.get(python, sys.executable))
    linked = jit.LinkedCode(jit.compile_object("define i32 @answer() { ret i32 42 }" + "\n" * 100_000))
    assert ctypes.CFUNCTYPE(ctypes.c_int)(linked.address("answer"))() == 42
