"""For tests of what a whole process does: how it ends, and what it prints."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from compute.pictures import gray, noise
from patience import PATIENCE

KERNELS = Path(__file__).with_name("kernels.cu")


def run(function, **arguments):
    """Call a test module's function in a new process, which keeps the result until it exits."""
    script = f"""if True:
        import inspect, warnings
        from survival.{Path(function.__code__.co_filename).stem} import {function.__name__} as function
        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
        kept = inspect.unwrap(function)(**{arguments!r})
    """
    return python("-c", script)


def python(*arguments):
    quick_start = {"PYTHONDONTWRITEBYTECODE": "", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=KERNELS.parents[1],
        env=os.environ | quick_start,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def own_process(test):
    """The test runs in a process of its own, which must exit with 0 and write nothing to stderr."""

    @functools.wraps(test)
    def wrapper(**arguments):
        done = run(test, **arguments)
        assert done.stderr == "", done.stderr
        assert done.returncode == 0

    return wrapper


def works(gpu, seed=0):
    frame = np.roll(noise(150, 200, 3), seed)
    return np.array_equal(gpu.execute(gpu.load("bw"), frame), gray(frame))


def things_of(gpu):
    """One of everything that has something to free."""
    program, array = gpu.load(KERNELS), gpu.zeros(64, np.int32)
    with gpu.record() as graph:
        program["add"](array, 64, 1, threads=64)
    graph.replay()
    locked, exported = gpu.host_array(1 << 16, np.uint8), gpu.zeros(4).__dlpack__()
    locked.fill(7)
    array.numpy_async(overlap=True).result()
    return {
        "program": program,
        "array": array,
        "graph": graph,
        "bound": program["add"].bind(array, 64, 1, threads=64),
        "locked": locked,
        "exported": exported,
        "result": gpu.execute(gpu.load("bw"), np.full((1080, 1920, 3), 9, np.uint8)),
        "event": gpu.event(),
        "future": array.numpy_async(),
    }
