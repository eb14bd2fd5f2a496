import numpy as np
import pytest
from referee import answers

import yarpgpu


@pytest.fixture(scope="session")
def recorded():
    return answers.load()


@pytest.fixture(scope="session")
def cpu():
    with yarpgpu.open("(device cpu)") as device:
        yield device


@pytest.fixture(scope="session")
def launch(cpu):
    """What `kernels.run` needs, on the cpu driver."""

    def launch(ptx, operands, results, count, grid, block):
        cpu.compile(ptx)["run"](operands, results, np.uint32(count), grid=grid, block=block)

    return launch
