import pytest


@pytest.fixture(autouse=True)
def needs_compiler(compile_on):
    """The examples are CUDA source, so they skip where nothing compiles it."""
