import os

import pytest

import yarpgpu

CUDA_CONFIGS = [
    pytest.param(f"(device cuda) (binding {binding})", id=binding, marks=pytest.mark.gpu)
    for binding in ("cuda-bindings", "pycuda")
]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests start from an empty cache, and leave the user's alone."""
    os.environ["YARPGPU_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", params=CUDA_CONFIGS)
def cuda_config(request):
    """The config of the cuda driver under each binding. Skips where that does not open."""
    yield from _held_open(request.param)


@pytest.fixture(scope="session", params=[pytest.param("(device cpu)", id="cpu"), *CUDA_CONFIGS])
def device_config(request):
    """The config of each device. Skips a GPU that does not open; the CPU always must."""
    yield from _held_open(request.param)


@pytest.fixture
def gpu(device_config):
    """A newly opened device: the CPU, and the GPU under each binding."""
    with yarpgpu.open(device_config) as device:
        yield device


def _held_open(config):
    # While one device stays open, the others share its CUDA context instead of making one for each test.
    try:
        device = yarpgpu.open(config)
    except yarpgpu.DeviceError as error:
        if "cuda" not in config:
            raise
        pytest.skip(str(error))
    with device:
        yield config
