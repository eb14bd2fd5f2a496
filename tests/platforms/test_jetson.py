"""What a Jetson's driver is given for the shipped code. ptxas stands in for the compiler in that driver."""

import re
import shutil
import subprocess

import pytest
from loading import compile_program, load_program

from yarpgpu.contract import Target
from yarpgpu.program.files import shipped_names
from yarpgpu.vision import library

# The GPU, its CUDA release, and the newest PTX of that release (PTX ISA, "Release Notes").
BOARDS = {
    "orin-jetpack-6.0": ("sm_87", (12, 2), (8, 2)),
    "thor-jetpack-7.0": ("sm_110", (13, 0), (9, 0)),
}


@pytest.fixture(params=BOARDS)
def board(request, monkeypatch):
    """It has no compiler."""
    monkeypatch.setattr("yarpgpu.program.compilers.available", lambda *_, **__: iter(()))
    monkeypatch.setattr("yarpgpu.program.compilers.find_nvcc", lambda: None)
    architecture, release, newest = BOARDS[request.param]
    return Target(("cubin", "ptx"), architecture, release), newest


def check(executable, board, folder):
    (target, newest), code = board, executable.code
    assert code.language == "ptx"
    assert tuple(map(int, re.search(rb"\.version (\d+)\.(\d+)", code.data).groups())) <= newest
    ptxas = shutil.which("ptxas") or pytest.skip("ptxas is not on PATH")
    (folder / "in.ptx").write_bytes(code.data)
    subprocess.run([ptxas, f"-arch={target.architecture}", "in.ptx", "-o", "out"], cwd=folder, check=True)
    assert all(
        f".text.{each.symbol}".encode() in (folder / "out").read_bytes() for each in executable.kernels
    )


def test_the_shipped_programs(board, tmp_path):
    for name in shipped_names():
        check(load_program(name, board[0]), board, tmp_path)


@pytest.mark.parametrize("step", [60, pytest.param(1, marks=pytest.mark.thorough)], ids=["some", "all"])
def test_the_camera_kit(board, step, tmp_path):
    for ptx in list(library.precompiled().values())[::step]:
        check(compile_program(ptx.decode(), board[0]), board, tmp_path)
