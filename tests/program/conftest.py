import shutil
import subprocess
from pathlib import Path

import pytest

from yarpgpu.program import compilers
from yarpgpu.program.sources.architecture import Architecture
from yarpgpu.program.sources.source import decode, gather


def _only(monkeypatch, name):
    """Make this a machine that has one compiler, or none."""
    for finder in ("find_nvrtc", "find_nvcc", "find_clang"):
        if finder != f"find_{name}".lower():
            monkeypatch.setattr(compilers, finder, lambda: None)
    return next(compilers.available(), None)


@pytest.fixture(params=["NVRTC", "nvcc"])
def each_compiler(request, monkeypatch):
    """Runs a test once with only NVRTC, and once with only nvcc."""
    return _only(monkeypatch, request.param) or pytest.skip(f"{request.param} is not installed")


@pytest.fixture
def only_nvrtc(monkeypatch):
    return _only(monkeypatch, "NVRTC") or pytest.skip("NVRTC is not installed")


@pytest.fixture
def remove_compilers(monkeypatch):
    return lambda: _only(monkeypatch, "none")


@pytest.fixture
def compiler():
    return next(compilers.available("nvrtc"), None) or pytest.skip("neither NVRTC nor nvcc is installed")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file under a new working folder, and returns its relative path."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def nvcc(write):
    """Runs nvcc as a user would, in the working folder."""
    path = shutil.which("nvcc") or pytest.skip("nvcc is not on PATH")
    return lambda *arguments: subprocess.run([path, *arguments], check=True, capture_output=True)


@pytest.fixture
def compile_bare(compiler):
    """Gives the PTX and the plain cubin of some source."""

    def compile_bare(text, architecture="sm_75", detail="none"):
        source = gather(decode(text.encode()), Path("k.cu"), {}, True, ())
        return compiler.compile(source, compilers.CompilerJob(Architecture.parse(architecture), detail))

    return compile_bare
