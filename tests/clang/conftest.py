import pytest

import yarpgpu
from yarpgpu.program import compilers


@pytest.fixture(scope="session", autouse=True)
def clang():
    return compilers.find_clang() or pytest.skip("the clang extra is not installed")


@pytest.fixture(scope="module")
def device(device_config):
    """The CPU, and the GPU, with Clang as the only compiler."""
    with yarpgpu.open(f"{device_config} (compiler clang)") as opened:
        yield opened
