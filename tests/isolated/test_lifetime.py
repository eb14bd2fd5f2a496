"""Nothing outlives the parent, and nothing piles up in it."""

import gc
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from isolated.helpers import CPU, frame, poison, shared_memory, workers
from patience import wait_until

import yarpgpu
from yarpgpu import KernelFault

DOOMED = """
import os, sys, threading, time
import numpy as np, yarpgpu
from isolated.awkward import Awkward

yarpgpu.Drivers.factory().add("awkward", Awkward)
opened = []
config = "(device isolated) (subdevice awkward) (threads 1) (spare true)"
thread = threading.Thread(target=lambda: opened.append(yarpgpu.open(config)))
thread.start()
thread.join()
gpu, = opened
spin, flags = gpu.load(sys.argv[1])["spin"], gpu.host_array(2, np.int32)
if not (child := os.fork()):
    sys.stdin.read()
    os._exit(0)

def report():
    while not flags[0]:
        time.sleep(0.01)
    print(child, flush=True)

threading.Thread(target=report).start()
spin(flags, grid=1, block=15)  # The worker hangs with the GIL held.
"""

FORKS = """
import os, sys
import numpy as np, yarpgpu

print("main")  # There is no `if __name__ == "__main__"`.
gpu = yarpgpu.open("(device isolated) (subdevice cpu) (threads 1)")
store, value = gpu.load(sys.argv[1])["store"], gpu.host_array(2, np.int32)
value[:] = 1, 2
read, write = os.pipe()
if not (child := os.fork()):
    os.read(read, 1)
    print("child", value)
    value[1] = 9
    try:
        store(value, threads=1)
    except yarpgpu.DeviceError as error:
        print("spawn" in str(error))
    gpu.close()
    sys.exit()
store(value, threads=1)
os.write(write, b".")
os.waitpid(child, 0)
store(value, threads=1)
print("parent", value, sorted({"yarpgpu_cpu", "yarpgpu_cuda"} & set(sys.modules)))
"""


def start(script, tmp_path, *arguments):
    (tmp_path / "script.py").write_text(script)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "socket.py").write_text("raise SystemExit('the current folder was searched')")
    return subprocess.Popen(
        [sys.executable, "-u", "-W", "ignore::DeprecationWarning", tmp_path / "script.py", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=tmp_path / "elsewhere",
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
    )


def test_nothing_outlives_a_killed_parent(kernels, tmp_path):
    """It opened the device on a thread that has ended, it has forked, and its worker is stuck."""
    with start(DOOMED, tmp_path, kernels) as parent:
        try:
            child = int(parent.stdout.readline() or pytest.fail(parent.stderr.read()))
            assert len(workers(parent.pid)) == 2
            assert shared_memory(parent.pid)
        finally:
            parent.kill()
        wait_until(lambda: not workers(parent.pid))
        assert shared_memory(child) == []


def test_a_script_runs_once_forks_and_exits_without_closing(kernels, tmp_path):
    with start(FORKS, tmp_path, kernels) as parent:
        out, err = parent.communicate(timeout=120)
    assert (out.splitlines(), err) == (["main", "child [1 2]", "True", "parent [7 2] []"], "")
    assert (parent.returncode, workers(parent.pid)) == (0, [])


def test_a_daemon_without_stdio():
    script = f"import yarpgpu; exit(7 + int(yarpgpu.open({CPU!r}).zeros(3, 'i4').numpy().size))"
    command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", sys.executable, "-c", script]
    assert subprocess.run(command, timeout=120, check=False).returncode == 10


def test_host_arrays_outlast_the_device_and_nothing_else_does(kernels):
    def holdings():
        gc.collect()
        return len(shared_memory()), len(list(Path("/proc/self/fd").iterdir())), threading.active_count()

    with yarpgpu.open("cpu") as direct:
        direct.load(kernels)  # The compiler keeps what it opens.
    before = holdings()
    with yarpgpu.open(CPU) as gpu:
        program, host = gpu.load(kernels), gpu.host_array((24, 32, 3), np.uint8)
        result = gpu.execute(program, frame(1, (200, 200, 3)))
        with pytest.raises(KernelFault):
            gpu.execute(program, poison())
        gpu.execute(program, frame(2), host)
        held = len(shared_memory(*workers()))
        for _ in range(50):
            gpu.execute(program, host, gpu.host_array(host.shape, np.uint8))
        gpu.synchronize()
        assert len(shared_memory(*workers())) == held

    assert workers() == []
    assert holdings() == (before[0] + 2, *before[1:])
    assert (result == frame(1, (200, 200, 3)) + 1).all()
    assert (host == frame(2) + 1).all()
    del host, result
    assert holdings() == before
