import pytest

import yarpgpu
from yarpgpu.program import compilers


@pytest.fixture(params=["clang", "nvrtc"])
def gpu(device_config, request):
    """The CPU and the GPU, each with either compiler."""
    if not next(compilers.available(request.param), None):
        pytest.skip(f"{request.param} is not installed")
    with yarpgpu.open(f"{device_config} (compiler {request.param})") as device:
        yield device
