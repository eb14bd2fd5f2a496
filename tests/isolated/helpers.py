import os
import threading
from pathlib import Path

import numpy as np
from patience import wait_until

KERNELS = Path(__file__).with_name("kernels.cu")
CPU = "(device isolated) (subdevice cpu) (threads 1)"
TABLE = np.array([1, 2, 3, 4])


def frame(seed, shape=(24, 32, 3)):
    return np.random.default_rng(seed).integers(0, 200, shape, np.uint8)


def poison(shape=(24, 32, 3)):
    return np.full(shape, 255, np.uint8)


def workers(parent=None):
    """The living worker processes of a parent, by default this one."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            words = (folder / "cmdline").read_bytes().split(b"\0")
        except OSError:
            continue
        if (
            len(words) > 4
            and b"yarpgpu_isolated.worker" in words[3]
            and int(words[4]) == (parent or os.getpid())
        ):
            found.append(int(folder.name))
    return found


def shared_memory(pid="self"):
    """What a process has mapped or open of the driver's memory."""
    held = Path(f"/proc/{pid}/maps").read_text().splitlines()
    held += [os.path.realpath(path) for path in Path(f"/proc/{pid}/fd").iterdir()]
    return [line for line in held if "memfd:yarpgpu" in line]


class when(threading.Thread):
    def __init__(self, condition, action):
        super().__init__(target=lambda: (wait_until(condition), action()))

    def __enter__(self):
        self.start()

    def __exit__(self, *exception):
        self.join()
