import sys

import pytest
from isolated.awkward import Awkward
from isolated.helpers import CPU, KERNELS

import yarpgpu
from yarpgpu.program import compilers


@pytest.fixture(scope="module", autouse=True)
def bytecode(tmp_path_factory):
    """Where none is written beside the source, every worker would spend half its start compiling it."""
    with pytest.MonkeyPatch.context() as patch:
        if sys.dont_write_bytecode:
            patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
            patch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
        yield


@pytest.fixture(scope="session")
def kernels():
    if not next(compilers.available(), None):
        pytest.skip("no CUDA compiler is installed")
    return KERNELS


@pytest.fixture(scope="module")
def device():
    """Shared, since a worker takes a while to start. That also shows that it outlasts every test."""
    with yarpgpu.open(CPU) as gpu:
        yield gpu


@pytest.fixture
def program(device, kernels):
    return device.load(kernels)


@pytest.fixture(scope="module")
def awkward():
    """The config of a driver that was added at run time."""
    yarpgpu.Drivers.factory().add("awkward", Awkward)
    yield "(device isolated) (subdevice awkward) (threads 1)"
    yarpgpu.Drivers.factory().remove("awkward")
