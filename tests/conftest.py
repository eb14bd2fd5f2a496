import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests start from an empty cache, and leave the user's alone."""
    os.environ["YARPGPU_CACHE"] = str(tmp_path_factory.mktemp("cache"))
