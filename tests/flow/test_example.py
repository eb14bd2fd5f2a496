import runpy
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from program.test_shipped import gaussian, sobel

import producer_consumer
from yarpgpu import flow


def test_the_producer_and_consumer_example(device_config, compile_on, monkeypatch, capsys):
    arguments = ["--device", device_config, "--frames", "20", "--size", "64x48"]
    monkeypatch.setattr(sys, "argv", ["example", *arguments])
    runpy.run_path(str(Path(producer_consumer.__file__)), run_name="__main__")
    frames = producer_consumer.camera(np.empty((48, 64, 3), np.uint8), 20)
    totals = [(sobel(gaussian(frame))[..., 0] >= 128).sum() for frame in frames]
    assert totals[0] < totals[-1]
    assert capsys.readouterr().out.splitlines()[-3:] == [
        f"Edge pixels: {totals[0]} in the first frame, {totals[-1]} in the last",
        "Bytes copied between the GPU stages: 0",
        "Allocations after the start: 0",
    ]


def test_the_counters_agree_with_what_the_driver_is_asked(gpu, monkeypatch):
    driver, seen = gpu._session.driver, Counter()

    def watch(name, kind):
        method = getattr(driver, name)

        def watched(*arguments):
            if not seen["inside"]:  # One method's default may call another.
                seen[kind] += getattr(arguments[0], "nbytes", 1)
            seen["inside"] += 1
            try:
                return method(*arguments)
            finally:
                seen["inside"] -= 1

        monkeypatch.setattr(driver, name, watched)

    for kind, names in {
        "up": ["upload", "upload_beside"],
        "down": ["download", "start_download", "download_beside"],
        "mapped": ["map_host"],
    }.items():
        for name in names:
            watch(name, kind)
    frame = np.ones((200, 200, 3), np.uint8)
    pipe = flow.Pipeline(gpu, slots=3)
    edges = pipe.stage(gpu.load("sobel"), pipe.stage(gpu.load("gaussian"), pipe.source([frame] * 50)))
    pipe.sink(flow.Frame.numpy, edges)
    pipe.run()
    stages = pipe.stats().stages.values()
    assert sum(stage.uploaded for stage in stages) == seen["up"] == 50 * frame.nbytes
    assert sum(stage.downloaded for stage in stages) == seen["down"] == 50 * frame.nbytes
    assert gpu._session.buffers._serial == 3 + 1 + 3
    assert seen["mapped"] <= 64, "only the report of the bounds checks is mapped"
