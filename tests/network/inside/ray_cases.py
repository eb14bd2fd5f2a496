"""A real cluster of two nodes with a core each. The second also claims a GPU, which it lacks, so that `auto`
gets both kinds of worker, and both open the CPU."""

import contextlib
import importlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
import ray
from click.testing import CliRunner
from manual import pages
from patience import wait_until
from ray.cluster_utils import Cluster

import yarpgpu
from yarpgpu.cli import main
from yarpgpu.cli.runs import cluster as on_cluster
from yarpgpu.ray import mapper, pool
from yarpgpu.steps import ChainStep

NODE = {"num_cpus": 1, "object_store_memory": 100 << 20, "include_log_monitor": False}
INVERT = """
#include "white.h"
extern "C" __global__ void FragmentProgram(int w, int h, const uchar3* in, uchar3* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < w * h) out[i] = make_uchar3(WHITE - in[i].x, WHITE - in[i].y, WHITE - in[i].z);
}
"""


@pytest.fixture(scope="module")
def cluster():
    head = {**NODE, "num_gpus": 0, "include_dashboard": False, "no_monitor": True}
    nodes = Cluster(initialize_head=True, head_node_args=head)
    try:
        nodes.add_node(**NODE, num_gpus=1)
        yield nodes
    finally:
        nodes.shutdown()


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """In a working folder that the workers do not have."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    images = {
        f"{n}.png": np.random.default_rng(n).integers(0, 256, (9, 5 + n, 3), np.uint8) for n in range(40)
    }
    for name, pixels in images.items():
        yarpgpu.write_image(f"in/{name}", pixels)
    return images


@pytest.fixture
def invert(tmp_path, compile_on):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/white.h").write_text("#define WHITE 255")
    (tmp_path / "src/invert.cu").write_text(INVERT)
    return tmp_path / "src/invert.cu"


def run(*arguments):
    return CliRunner().invoke(main, ["-v", "run", *map(str, arguments)])


def test_a_folder_with_a_bad_file_and_then_again(cluster, photos, invert, monkeypatch):
    joined = pool.joined
    monkeypatch.setattr(pool, "joined", lambda address: shutil.rmtree("src", True) or joined(address))
    Path("in/7.png").write_bytes(b"not a picture")
    options = ["in", "-o", "out", "--ray", cluster.address]
    result = run(f"{invert},bgr", *options)
    assert result.exit_code == 1, result.output
    assert "1 workers with a GPU, and 1 without" in result.output
    assert "in/7.png: it is not an image" in result.output
    assert "Wrote 39 of 40" in result.output
    assert {path.name for path in Path("out").iterdir()} == photos.keys() - {"7.png"}
    for name in photos.keys() - {"7.png"}:
        assert np.array_equal(yarpgpu.read_image(f"out/{name}"), 255 - photos[name][..., ::-1])

    yarpgpu.write_image("in/7.png", photos["7.png"])
    result = run("bgr", *options, "--skip-existing", "--device", "cpu")
    assert result.exit_code == 0, result.output
    assert "0 workers with a GPU" in result.output
    assert np.array_equal(yarpgpu.read_image("out/7.png"), photos["7.png"][..., ::-1])
    assert np.array_equal(yarpgpu.read_image("out/8.png"), 255 - photos["8.png"][..., ::-1])


@pytest.mark.thorough
def test_map_batches_opens_one_device_on_each_node(cluster, photos, invert):
    class Traced(mapper(invert, device="cpu", out_column="negative")):
        def __call__(self, batch):
            place = f"{ray.get_runtime_context().get_node_id()} {os.getpid()} {id(self.gpu)}"
            return {**super().__call__(batch), "place": [place] * len(batch["image"])}

    shutil.rmtree("src")
    with pool.joined(cluster.address):
        ray.data.DataContext.get_current().wait_for_min_actors_s = 120
        data = ray.data.from_items([{"image": image} for image in photos.values()], override_num_blocks=10)
        rows = data.map_batches(
            Traced, batch_size=4, num_cpus=1, compute=ray.data.ActorPoolStrategy(size=2)
        ).take_all()
    assert len(rows) == len(photos)
    assert all(np.array_equal(row["negative"], 255 - row["image"]) for row in rows)
    places = {row["place"] for row in rows}
    assert len(places) == len({place.split()[0] for place in places}) == 2


@pytest.mark.thorough
def test_an_item_that_kills_every_worker_takes_no_others_along(cluster, caplog):
    def prepare(gpu, is_mixed):
        warnings.warn("no GPU after all", yarpgpu.YarpgpuWarning, stacklevel=1)
        return lambda item: os.kill(os.getpid(), signal.SIGKILL) if item == 4 else (item * 2, is_mixed)

    with pool.joined(cluster.address):
        outcomes = dict(pool.spread(range(40), "", prepare))
    assert isinstance(outcomes.pop(4), pool.Died)
    assert outcomes == {item: (item * 2, True) for item in range(40) if item != 4}
    assert caplog.messages.count(f"on {socket.gethostname()}: no GPU after all") == 1


def test_a_node_that_lacks_a_package_is_not_blamed_on_the_files(cluster):
    class Absent:
        def __reduce__(self):
            return importlib.import_module, ("not_on_this_node",)

    explained = pytest.raises(yarpgpu.DeviceError, match=r"(?s)on every node.*not_on_this_node")
    with explained, pool.joined(cluster.address):
        list(pool.spread([1], "", Absent()))


def test_what_stops_a_run_is_explained(cluster, photos):
    result = run("bw", "in", "-o", "out", "--ray", cluster.address, "--device", "nothing")
    assert result.exit_code == 1
    assert f"Error: on {socket.gethostname()}: no device is named 'nothing'" in result.output
    assert "1 workers with a GPU, and 0 without" in result.output
    assert not any(Path("out").iterdir())
    for address, message in [("127.0.0.1:9", "no Ray cluster answers at"), ("here", "is not a Ray address")]:
        result = run("bw", "in", "-o", "out", "--ray", address)
        assert result.exit_code == 1
        assert message in result.output


@pytest.mark.thorough
def test_sigterm_ends_a_run_cleanly(cluster, photos):
    os.mkfifo("pipe.png")
    command = [
        sys.executable,
        "-m",
        "yarpgpu",
        "run",
        "bw",
        "pipe.png",
        "-o",
        "out/",
        "--ray",
        cluster.address,
    ]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    with os.fdopen(wait_until(lambda: open_if_read("pipe.png")), "wb"):
        process.terminate()
        said = process.communicate(timeout=120)[1]
    assert process.returncode in (130, 143), said  # While it waits, Ray turns any signal into Ctrl-C's.
    assert not any(Path("out").iterdir())


def open_if_read(pipe):
    with contextlib.suppress(OSError):
        return os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)


def test_a_worker_that_sees_another_folder_refuses(tmp_path, cpu):
    with pytest.raises(yarpgpu.ArgumentError, match="storage that every node mounts"):
        on_cluster._prepare([ChainStep("bw")], {}, tmp_path / ".marker", False, cpu, False)


def test_the_manual(cluster, tmp_path, monkeypatch, capsys):
    """In this process, which has paid for importing Ray Data already."""
    monkeypatch.chdir(tmp_path)
    pages.furnish(tmp_path)
    page = pages.ROOT / "docs/ray.md"
    with pool.joined(cluster.address):
        for block in pages.blocks_of(page):
            pages.run_block(page, block, {}, {"ray"})
    assert "(120, 160, 3)" in capsys.readouterr().out
    expected = yarpgpu.read_image("photo.jpg").sum(axis=2, keepdims=True) // 3
    assert (yarpgpu.read_image("gray/photo.png") == expected).all()


@pytest.mark.thorough
def test_killed_workers_and_a_lost_node_lose_no_file(cluster, photos):
    """Last, since it takes a node away. Two inputs are pipes, which hold a worker each in mid-file."""
    second_node, pipes = next(iter(cluster.worker_nodes)), [Path("in/0.png"), Path("in/39.png")]
    contents = [pipe.read_bytes() for pipe in pipes]
    for pipe in pipes:
        pipe.unlink()
        os.mkfifo(pipe)
    killed = []

    def strike():
        ends = [pipe.open("wb") for pipe in pipes]  # Returns once a worker reads.
        killed.extend(wait_until(lambda pipe=pipe: readers_of(pipe)) for pipe in pipes)
        for pipe, content in zip(pipes, contents, strict=True):
            pipe.unlink()
            pipe.write_bytes(content)
        for (pid,) in killed:
            os.kill(pid, signal.SIGKILL)
        second_node.kill_raylet()
        for end in ends:
            end.close()

    threading.Thread(target=strike, daemon=True).start()
    result = run("bgr", "in", "-o", "out", "--ray", cluster.address)
    assert result.exit_code == 0, result.output
    assert len(killed) == 2
    for name, pixels in photos.items():
        assert np.array_equal(yarpgpu.read_image(f"out/{name}"), pixels[..., ::-1])


def readers_of(pipe):
    """Of the processes that this one started."""
    import psutil  # Ray brings it.

    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError):
            if pipe.absolute() in map(Path.readlink, Path(f"/proc/{process.pid}/fd").iterdir()):
                found.append(process.pid)
    return found
