"""yarpgpu.Compute."""

import gc
import os
import re
import runpy
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import yarpgpu

FILL = "__global__ void fill(int* out) { *out = VALUE; }"
CLASS_FILE = """
import numpy as np, yarpgpu

class Fill(yarpgpu.Compute[int]):
    {line}

    def compute(self, gpu, program):
        program["fill"](out := np.zeros(1, np.int32), threads=1)
        return int(out[0])
"""


class Loaded(yarpgpu.Compute):
    def compute(self, gpu, program):
        return gpu, program


class Gray(Loaded):
    program = "bw"


class Fill(yarpgpu.Compute[int]):
    source = FILL

    def __init__(self, value):
        self.value = value

    def defines(self):
        return {"VALUE": self.value}

    def compute(self, gpu, program):
        program["fill"](out := np.zeros(1, np.int32), threads=1)
        return int(out[0])


def class_from_file(folder, line):
    (folder / "fill.py").write_text(CLASS_FILE.format(line=line))
    return runpy.run_path(str(folder / "fill.py"))["Fill"]


@pytest.mark.parametrize(
    "line",
    [
        'program = "kernels/fill.cu"',
        'program = __import__("pathlib").Path("kernels/fill.cu")',
        "source = '#include \"kernels/fill.cu\"'",
    ],
)
def test_paths_start_at_the_file_that_names_them(gpu, tmp_path, line):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/fill.cu").write_text(f"#define VALUE 7\n{FILL}")
    base = class_from_file(tmp_path, line)

    class Elsewhere(base):
        pass

    assert base().run(gpu) == Elsewhere().run(gpu) == 7


def test_a_class_with_no_file_starts_at_the_working_folder(gpu, tmp_path, monkeypatch):
    (tmp_path / "fill.cu").write_text(f"#define VALUE 8\n{FILL}")
    monkeypatch.chdir(tmp_path)
    exec(CLASS_FILE.format(line='program = "fill.cu"'), notebook := {"__name__": "notebook"})
    monkeypatch.chdir(os.sep)
    assert notebook["Fill"]().run(gpu) == 8


def test_a_subclass_may_name_another_program(gpu):
    class Shipped(Fill, Loaded):
        program = "bw"
        defines, compute = Loaded.defines, Loaded.compute

    _, program = Shipped(0).run(gpu)
    assert (gpu.execute(program, np.full((2, 2, 3), (30, 60, 120), np.uint8)) == 70).all()


def test_a_program_is_loaded_once_for_each_device(gpu, device_config):
    with ThreadPoolExecutor(4) as pool:
        programs = {program for _, program in pool.map(lambda _: Gray().run(gpu), range(8))}
    with yarpgpu.open(device_config) as other:
        assert len(programs) == 1 and Gray().run(other)[1] not in programs


def test_defines_may_follow_the_parameters(gpu):
    assert [Fill(value).run(gpu) for value in (3, 4, 3, "sizeof(1.0)")] == [3, 4, 3, 8]


def test_fmad_reaches_the_compiler(gpu):
    class Unfused(Loaded):
        source = "__global__ void f(float a, float c, float* out) { *out = a * a + c; }"
        fmad = False

    out = np.ones(1, np.float32)
    Unfused().run(gpu)[1]["f"](1 + 2**-12, -(1 + 2**-11), out, threads=1)
    assert out[0] == 0  # Fused, it is 2**-24.


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_device_opened_by_run_is_shared_and_reopened(device):
    first, _ = Gray().run(device)
    assert Gray().run(device)[0] is first and (device is None or first.name == device)
    first.close()
    assert not Gray().run(device)[0].closed


def test_it_keeps_no_device_alive():
    gpu = yarpgpu.open("cpu")
    Gray().run(gpu)
    alive = weakref.ref(gpu)
    del gpu
    gc.collect()
    assert alive() is None


def test_a_closed_device_is_refused(gpu):
    Fill(1).run(gpu)
    gpu.close()
    with pytest.raises(yarpgpu.DeviceError, match="closed"):
        Fill(1).run(gpu)


def test_a_failed_load_is_tried_again(gpu, tmp_path):
    fill = class_from_file(tmp_path, 'program = "late.cu"')
    with pytest.raises(yarpgpu.ProgramError, match=re.escape(str(tmp_path.resolve() / "late.cu"))):
        fill().run(gpu)
    (tmp_path / "late.cu").write_text(f"#define VALUE 9\n{FILL}")
    assert fill().run(gpu) == 9


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({}, "Wrong names no program"),
        ({"program": "bw", "source": FILL}, "both"),
        ({"program": FILL}, "set `source` to text"),
        ({"program": 3}, "int 3"),
        ({"program": "bww"}, "'bw'"),
        ({"program": "bw", "defines": {"N": 1}}, "write a method"),
    ],
)
def test_a_wrong_class_is_explained(attributes, message):
    with pytest.raises(yarpgpu.ProgramError, match=message):
        type("Wrong", (Loaded,), attributes)().run("cpu")


def test_run_takes_no_parameters():
    with pytest.raises(yarpgpu.ArgumentError, match=r"float 1\.5.*constructor"):
        Gray().run(1.5)


def test_the_page_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/compute.md").read_text(encoding="utf-8")
    addition, *others = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len([line for line in addition.splitlines() if line]) < 10 and others
    for block in (addition, *others):
        (tmp_path / "block.py").write_text(block)
        runpy.run_path(str(tmp_path / "block.py"))
