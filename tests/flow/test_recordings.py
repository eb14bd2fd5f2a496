"""Looping, pace, and pairing by time."""

import os
import random
import shutil
import time

import numpy as np
import pytest
from patience import wait_until

import yarpgpu
from yarpgpu import ArgumentError, flow


@pytest.fixture(scope="module")
def gpu():
    with yarpgpu.open("cpu") as device:
        yield device


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for n in range(3):
        yarpgpu.write_image(tmp_path / f"in/{n}.png", np.full((16, 16, 3), 80 * n, np.uint8))
    return tmp_path / "in"


def run(gpu, source, *sinks):
    pipe, got = flow.Pipeline(gpu), []
    node = pipe.add(source)
    pipe.sink(
        lambda frame: got.append((frame.sequence, frame.timestamp, round(frame.numpy().mean() / 80))), node
    )
    for sink in sinks:
        pipe.add(sink, node)
    pipe.run()
    return got


def test_paired_loops_never_fall_out_of_step(gpu, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "other")

    def play():
        pipe = flow.Pipeline(gpu)
        sources = [
            pipe.add(flow.FolderSource(each, loop=True, frames=9)) for each in (folder, tmp_path / "other")
        ]
        pipe.sink(lambda a, b: same.append(np.array_equal(a.numpy(), b.numpy())), *sources)
        pipe.run()

    same = []
    play()
    assert same == [True] * 9
    (tmp_path / "other/2.png").unlink()
    with pytest.raises(ArgumentError, match=r"other has 2 frames and .*in has more"):
        play()
    assert all(same)


def test_a_folder_loops_at_its_pace(gpu, folder, tmp_path):
    began = time.monotonic()
    source = flow.FolderSource(folder, fps=20, loop=True, speed=2, seconds=0.35)
    assert run(gpu, source, flow.FolderSink(tmp_path / "out")) == [(n, n / 20, n % 3) for n in range(7)]
    assert time.monotonic() - began >= 0.15
    assert len(list((tmp_path / "out").iterdir())) == 7


@pytest.mark.needs("video")
def test_a_video_loops_into_a_longer_one(gpu, folder, tmp_path):
    av = pytest.importorskip("av")
    run(gpu, flow.FolderSource(folder, fps=20), flow.VideoSink(tmp_path / "in.mp4"))
    source = flow.VideoSource(tmp_path / "in.mp4", loop=True, frames=8)
    assert run(gpu, source, flow.VideoSink(tmp_path / "out.mp4")) == [(n, n / 20, n % 3) for n in range(8)]
    with av.open(str(tmp_path / "out.mp4")) as file:
        assert [frame.time for frame in file.decode(video=0)] == [n / 20 for n in range(8)]


def test_stop_ends_the_wait_for_a_frames_time(gpu, folder):
    pipe, got, source = flow.Pipeline(gpu, patience=600), [], flow.FolderSource(folder, speed=1e-6)
    pipe.sink(lambda frame: got.append(frame.sequence), pipe.add(source))
    with pipe:
        wait_until(lambda: got)
    assert got == [0]


def test_refusals(gpu, folder):
    with pytest.raises(ArgumentError, match="speed is 0"):
        flow.FolderSource(folder, speed=0)
    os.mkfifo(folder / "pipe")
    with pytest.raises(ArgumentError, match="cannot loop"):
        flow.VideoSource(folder / "pipe", loop=True)
    with pytest.raises(ArgumentError, match="tolerance"):
        flow.Pipeline(gpu).sink(print, join="nearest")


def paired(gpu, streams, tolerance, **options):
    pipe, got = flow.Pipeline(gpu, slots=options.pop("slots", 16)), []
    sources = [pipe.source([flow.Item(np.zeros(1), each) for each in times]) for times in streams]
    note = lambda *frames: got.append(tuple(frame.timestamp for frame in frames))  # noqa: E731
    pipe.sink(note, *sources, join="nearest", tolerance=tolerance, name="join", **options)
    pipe.run()
    return got, pipe.stats()["join"].dropped


@pytest.mark.parametrize("seed", range(12))
def test_frames_that_are_nearest_to_each_other_pair_up(gpu, seed):
    draw = random.Random(seed).uniform
    left, right = ([*(n * step + draw(0, 0.3) for n in range(30 // step)), 99] for step in (1, 1 + seed % 3))

    def nearest(time, others):
        return min(others, key=lambda other: abs(other - time))

    mutual = [(a, b) for a in left if nearest(b := nearest(a, right), left) == a and abs(a - b) <= 0.2]
    got, dropped = paired(gpu, (left, right), 0.2, slots=2 + seed % 4)
    assert (got, dropped) == (mutual, len(left) + len(right) - 2 * len(mutual))


def test_the_nearest_wins_over_the_first_within_the_tolerance(gpu):
    streams = [0, 1, 2, 3, 4, 5, 6], [2.2, 5.9], [1.9, 4, 6.1]
    assert paired(gpu, streams[:2], 3) == ([(2, 2.2), (6, 5.9)], 5)
    assert paired(gpu, streams, 1.5)[0] == [(2, 2.2, 1.9), (6, 5.9, 6.1)]
    assert paired(gpu, streams[:2], 1.5, slots=1)[0] == [(1, 2.2), (5, 5.9)]
