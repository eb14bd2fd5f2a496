import pytest

import yarpgpu


@pytest.fixture(scope="module")
def gpu():
    """Bags are read and written on the host, so one driver shows it all."""
    pytest.importorskip("rosbags")
    with yarpgpu.open("cpu") as device:
        yield device
