import logging
import zlib
from pathlib import Path

import pytest
from bounds.twinned import Twinned

import yarpgpu
from yarpgpu.program import compilers

TWINNED = "(device twinned) (threads 2) (timeout 60)"
CHECKED_BY_THE_CORE = [
    pytest.param(TWINNED, id="twinned"),
    pytest.param(f"{TWINNED} (packed)", id="packed"),
    pytest.param(f"{TWINNED} (unmapped)", id="unmapped"),
    pytest.param("(device cuda)", id="cuda", marks=pytest.mark.gpu),
    pytest.param("(device isolated) (subdevice cuda)", id="isolated", marks=pytest.mark.gpu),
]


def pytest_itemcollected(item):
    """CI puts a stable sixth of the cpu driver's tests through the twin."""
    if item.function.__module__.startswith("cpu.") and zlib.crc32(item.originalname.encode()) % 6:
        item.add_marker("thorough")


@pytest.fixture(scope="module")
def opened():
    """Opens a device that lasts for the module's tests, which also shows that it outlives their faults."""
    if not next(compilers.available(), None):
        pytest.skip("no CUDA compiler is installed")
    devices = {}

    def open_(config):
        if config not in devices:
            try:
                devices[config] = yarpgpu.open(config)
            except yarpgpu.DeviceError as error:
                if "cuda" not in config and "opencl" not in config:
                    raise
                pytest.skip(str(error))
        return devices[config]

    yarpgpu.Drivers.factory().add("twinned", Twinned)
    yield open_
    for device in devices.values():
        device.close()
    yarpgpu.Drivers.factory().remove("twinned")


@pytest.fixture(
    params=[
        pytest.param("(device cpu)", id="cpu"),
        CHECKED_BY_THE_CORE[0],
        *CHECKED_BY_THE_CORE[3:],
        pytest.param("(device opencl)", id="translated", marks=pytest.mark.thorough),
    ]
)
def any_device(request, opened, no_kernel_lacks_a_twin):
    """All must give the same verdicts."""
    return opened(request.param)


@pytest.fixture(params=CHECKED_BY_THE_CORE)
def device(request, opened, no_kernel_lacks_a_twin):
    return opened(request.param)


@pytest.fixture
def no_kernel_lacks_a_twin(caplog):
    caplog.set_level(logging.INFO, "yarpgpu.compute.bounds.check")
    yield
    assert not [each.message for each in caplog.get_records("call") if "from outside" in each.message]


@pytest.fixture
def load():
    """Loads kernels.cu anew, so that nothing is proven."""
    return lambda device: device.load(Path(__file__).with_name("kernels.cu"))
