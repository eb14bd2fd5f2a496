import pytest

import yarpgpu
from yarpgpu.program import compilers


@pytest.fixture(autouse=True)
def has_a_compiler():
    if not next(compilers.available(), None):
        pytest.skip("no CUDA compiler is installed")


@pytest.fixture
def cpu():
    with yarpgpu.open("(device cpu)") as device:
        yield device
