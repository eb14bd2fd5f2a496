import functools
import shutil
import subprocess
from pathlib import Path

import pytest
from cpu.verifier import verify

import yarpgpu
from yarpgpu.program import compilers
from yarpgpu_cpu import compiler

FAST = "(device cpu) (threads 4) (timeout 60)"
GENERAL = "(device cpu) (timeout 60) (optimize false)"
DEVICES = [
    pytest.param(FAST, id="cpu"),
    pytest.param(GENERAL, id="cpu-general"),
    pytest.param("(device cuda)", id="cuda", marks=pytest.mark.gpu),
]
BUILDS = [
    *(pytest.param((*device.values, None), id=device.id, marks=device.marks) for device in DEVICES),
    pytest.param((FAST, "-lineinfo"), id="cpu-nvcc", marks=pytest.mark.thorough),
    pytest.param((FAST, "-G"), id="cpu-nvcc-debug"),
]


def pytest_itemcollected(item):
    """CI has `nvcc -G` for calls, which it changes most, and the general path for all but the big files."""
    debug = "cpu-nvcc-debug" in item.name and item.path.stem != "test_calls"
    general = "cpu-general" in item.name and item.path.stem in ("test_library", "test_cub", "test_memory")
    if debug or general:
        item.add_marker("thorough")


@pytest.fixture(scope="module", autouse=True)
def verified_passes():
    """Every kernel that a test in this folder compiles is checked after each pass."""
    make_plan = compiler.make_plan

    def checked(module, variant, after=None):
        return make_plan(module, variant, lambda *step: (after and after(*step), verify(*step)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "make_plan", checked)
        yield


def _open(config):
    try:
        return yarpgpu.open(config)
    except yarpgpu.DeviceError as error:
        if "cuda" not in config:
            raise
        pytest.skip(str(error))


@functools.cache
def _nvcc_ptx(path, option):
    nvcc = shutil.which("nvcc") or pytest.skip("nvcc is not on PATH")
    command = [nvcc, "-ptx", "-arch=sm_80", option, "-o", "-", path]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _source(request):
    if not next(compilers.available(), None):
        pytest.skip("no CUDA compiler is installed")
    return Path(__file__).with_name("kernels") / f"{request.path.stem.removeprefix('test_')}.cu"


@pytest.fixture(scope="module", params=DEVICES)
def every_device(request):
    """The CPU with and without its fast paths, and the GPU."""
    with _open(request.param) as device:
        yield device


def _build(request):
    (config, option), path = request.param, _source(request)
    with _open(config) as device:
        yield device, device.compile(_nvcc_ptx(path, option)) if option else device.load(path)


@pytest.fixture(scope="module", params=BUILDS)
def kernels(request):
    """For test_NAME.py, kernels/NAME.cu: on every device, and on the CPU also from nvcc and `nvcc -G`."""
    yield from (program for _, program in _build(request))


@pytest.fixture(scope="module", params=[build for build in BUILDS if build.id != "cuda"])
def checked_builds(request):
    """As `checked`, and also from nvcc and `nvcc -G`."""
    yield from _build(request)


@pytest.fixture(scope="module", params=DEVICES[:2])
def checked(request):
    """A cpu device and kernels/NAME.cu on it, for what a GPU would not notice or not survive."""
    path = _source(request)
    with _open(request.param) as device:
        yield device, device.load(path)
