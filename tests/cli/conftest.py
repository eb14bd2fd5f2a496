from pathlib import Path

import pytest

from yarpgpu.program import compilers

_PROGRAM = """
extern "C" __device__ const char yarpgpu_input[] = "%s";
extern "C" __device__ const char yarpgpu_output[] = "%s";
__constant__ int offset;
extern "C" __global__ void FragmentProgram(%sint w, int h, const %s* in, %s* out)
{
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < w * h; i += blockDim.x * gridDim.x) { %s; }
}
"""
_BYTE = "unsigned char"
_PROGRAMS = {
    "green": ("rgb", "mono", "", _BYTE, _BYTE, "out[i + offset] = in[3 * i + 1]"),
    "scale": (
        "mono",
        "mono_float",
        "float gain, float level, ",
        _BYTE,
        "float",
        "out[i] = in[i] * gain + level",
    ),
    "depth": ("mono16", "mono16", "", "unsigned short", "unsigned short", "out[i] = 65535 - in[i]"),
}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def av():
    return pytest.importorskip("av", reason="PyAV is not installed; it is the extra `video`")


@pytest.fixture
def own_programs(scratch):
    """green.cu, scale.cu and depth.cu, for the pixel types that no shipped program has."""
    if not next(compilers.available(), None):
        pytest.skip("no CUDA compiler is installed")
    for name, parts in _PROGRAMS.items():
        Path(f"{name}.cu").write_text(_PROGRAM % parts)
