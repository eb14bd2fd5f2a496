import os
import time

PATIENCE = float(os.environ.get("YARPGPU_TEST_PATIENCE", "120"))
"""Seconds to wait for a process that starts CUDA. `make sanitize` allows more."""


def wait_until(condition, pause=0.02):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result
