import pytest

from yarpgpu.program import compilers


@pytest.fixture(autouse=True)
def _needs_a_compiler():
    """The samples are compiled here, so that they follow the toolkit."""
    if not next(compilers.available("nvrtc"), None):
        pytest.skip("neither NVRTC nor nvcc is installed")
