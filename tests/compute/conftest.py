import functools
from pathlib import Path

import pytest


@pytest.fixture
def build(gpu, compile_on):
    """Compiles CUDA source for the `gpu` device."""
    return functools.partial(compile_on, gpu)


@pytest.fixture
def bw(gpu):
    return gpu.load("bw")


@pytest.fixture
def kernels(build):
    return build(Path(__file__).with_name("kernels.cu").read_text())
