"""The class for `map_batches`, pickled and called as an actor would, with no Ray."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import yarpgpu
from yarpgpu import ArgumentError, ProgramError
from yarpgpu.cli import run
from yarpgpu.cli.runs import cluster
from yarpgpu.cli.runs.jobs import Job
from yarpgpu.program import build
from yarpgpu.program.files import shipped_names
from yarpgpu.ray import mapper
from yarpgpu.ray.parcel import Parcel
from yarpgpu.steps import ChainStep

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 37, 219, 3), np.uint8)
SHADE = """
#include "../common/gain.cuh"
#include <offset.h>
extern "C" __global__ void FragmentProgram(int w, int h, const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < w * h) out[i] = in[i] * GAIN + OFFSET;
}
"""


def on_worker(cls, batch):
    actor = pickle.loads(pickle.dumps(cls))()
    with actor.gpu:
        return actor(batch)


@pytest.fixture
def project(tmp_path, compile_on):
    files = {
        "src/shade.cu": SHADE,
        "common/gain.cuh": '#include "deep/g.h"',
        "lib/offset.h": "#define OFFSET B",
    }
    for name, text in {**files, "common/deep/g.h": "#define GAIN 1.1f"}.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    return tmp_path / "project"


def test_source_travels_with_its_includes_and_gives_unfused_floats(project, device_config):
    cls = mapper(
        project / "src/shade.cu", device=device_config, defines={"B": "0.3f"}, include_dirs=[project / "lib"]
    )
    shutil.rmtree(project)
    values = np.random.default_rng(0).random((2, 30, 50), np.float32)
    assert np.array_equal(
        on_worker(cls, {"image": values})["image"], values * np.float32(1.1) + np.float32(0.3)
    )


def test_a_plain_cubin_travels_with_the_source_beside_it(project):
    from yarpgpu.program import compilers
    from yarpgpu.program.sources.architecture import Architecture
    from yarpgpu.program.sources.source import gather

    source = project / "src/shade.cu"
    source.write_text(SHADE.replace("#include <offset.h>", "#define OFFSET 0"))
    gathered = gather(source.read_text(), source, {}, True, [])
    cubin = (
        next(compilers.available("nvrtc")).compile(gathered, compilers.CompilerJob(Architecture(90))).cubin
    )
    source.with_suffix(".cubin").write_bytes(cubin)
    cls = mapper(source.with_suffix(".cubin"), device="cpu")
    shutil.rmtree(project)
    result = on_worker(cls, {"image": np.ones((1, 2, 3), np.float32)})
    assert (result["image"] == np.float32(1.1)).all()


def test_the_commands_workers_never_fuse_and_warn_of_a_cubin_that_may(project, monkeypatch):
    monkeypatch.chdir(project)
    source = Path("shade.cu")
    source.write_text(SHADE[SHADE.index("extern") :].replace("GAIN", "1.1f").replace("+ OFFSET", "+ 0.3f"))
    values = np.random.default_rng(0).random((30, 50), np.float32)
    yarpgpu.write_image("in.tiff", values)
    yarpgpu.write_image("narrow.tiff", values[:, :5])

    def prepare(program, is_mixed):
        return cluster._prepare(
            [ChainStep(program)], {program: Parcel.pack(program)}, source, False, cpu, is_mixed
        )

    with yarpgpu.open("(device cpu) (type mono_float) (w 50)") as cpu:
        refusal = prepare("shade.cu", False)(Job((Path("narrow.tiff"),), Path("out.npy")))
        assert f" {project}/shade.cu" in refusal
        assert prepare("shade.cu", False)(Job((Path("in.tiff"),), Path("out.npy"))) is None
        assert np.array_equal(np.load("out.npy"), values * np.float32(1.1) + np.float32(0.3))

        source.write_text(source.read_text().replace("+ 0.3f", ""))
        assert not Parcel.pack(build(source, fmad=False)).may_fuse()
        assert not Parcel.pack(Path(yarpgpu.__file__).parents[1] / "progs/bw.cubin").may_fuse()
        with pytest.warns(yarpgpu.YarpgpuWarning, match="shade.cubin may fuse"):
            prepare(build(source).name, True)


def test_a_device_that_only_workers_have_still_gives_the_command_its_image_keys():
    with run._open("(device nothing) (Type mono_float) (w 50) (index 3)", "local") as gpu:
        assert gpu.width() == 50
        with pytest.raises(ArgumentError, match="mono_float"):
            gpu.execute(gpu.load("bw"), IMAGES[0, :, :50])


def test_a_compile_error_names_the_senders_file(project):
    with pytest.raises(ProgramError, match=f"^{project}/src/shade.cu does not compile(.|\n)*offset.h"):
        mapper(project / "src/shade.cu", device="cpu")()


@pytest.mark.parametrize("name", shipped_names())
def test_a_gpu_gives_the_bytes_of_the_cpu(cuda_config, name):
    options = {
        "resize": {"args": (101, 55)},
        "letterbox": {"args": (64, 64)},
        "motion": {"column": ("image", "next")},
    }.get(name, {})
    batch = {"image": IMAGES, "next": IMAGES[::-1]}
    on_gpu, on_cpu = (
        on_worker(mapper(name, device=d, **options), batch)["image"] for d in (cuda_config, "cpu")
    )
    assert on_gpu.any()
    assert on_gpu.shape == on_cpu.shape
    assert on_gpu.tobytes() == on_cpu.tobytes()


def test_columns_of_mixed_sizes_and_two_inputs():
    ragged = np.empty(2, object)
    ragged[:] = IMAGES[0], IMAGES[1, :5, :7]
    result = on_worker(mapper("bgr", device="cpu", out_column="bgr"), {"image": ragged, "id": [4, 5]})
    assert result["id"] == [4, 5]
    assert result["image"] is ragged
    assert all(np.array_equal(bgr, rgb[..., ::-1]) for bgr, rgb in zip(result["bgr"], ragged, strict=True))
    moved = on_worker(mapper("motion", device="cpu", column=("a", "b")), {"a": IMAGES, "b": IMAGES[::-1]})[
        "a"
    ]
    assert [image.any() for image in moved] == [True, False, True]


def test_mistakes(tmp_path):
    with pytest.raises(ProgramError, match="there is no program"):
        mapper(tmp_path / "missing.cu")
    with pytest.raises(ArgumentError, match="motion takes 2 images"):
        mapper("motion", device="cpu")()
    with pytest.raises(ArgumentError, match=r"no column 'image'.*\['frame'\]"):
        on_worker(mapper("bw", device="cpu"), {"frame": IMAGES})


@pytest.mark.parametrize(
    ("module", "text", "command", "message"),
    [
        ("yarp", "class Value: ...", "serve bw", "PyPI's yarp is an unrelated package"),
        ("yarp", "raise ImportError('gone')", "serve bw", "install conda-forge's yarp-python"),
        ("ray", "raise ImportError('gone')", "run bw . -o out --ray local", "pip install '.[ray]'"),
    ],
)
def test_a_missing_or_wrong_package_is_explained(tmp_path, module, text, command, message):
    (tmp_path / f"{module}.py").write_text(text)
    yarpgpu.write_image(tmp_path / "a.png", IMAGES[0])
    arguments = [sys.executable, "-m", "yarpgpu", *command.split(), "--device", "cpu"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        arguments, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
