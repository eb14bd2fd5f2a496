import itertools
import time

import numpy as np
import pytest

import yarpgpu
from yarpgpu import flow
from yarpgpu.preview import Preview


@pytest.fixture(scope="module")
def gpu():
    pytest.importorskip("aiohttp")
    with yarpgpu.open("cpu") as device:
        yield device


@pytest.fixture
def live(gpu):
    """A gray of 100, through a threshold with an awkward name."""

    def camera():
        for _ in itertools.count():
            time.sleep(0.01)
            yield np.full((48, 64, 3), 100, np.uint8)

    pipe = flow.Pipeline(gpu)
    mask = pipe.stage(gpu.load("threshold"), pipe.source(camera()), name="<img src=x onerror=alert(1)>&é")
    pipe.sink(lambda frame: None, mask)
    with Preview(pipe, quiet=True) as preview, pipe:
        yield pipe, mask.name, preview
