"""`yarpgpu check`, and the option for pytest."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from yarpgpu.cli import main

MIRROR = """__global__ void mirror(const unsigned char* in, unsigned char* out, int w, int h, int level) {
    __shared__ unsigned char s[256];
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i < w * h) s[threadIdx.x] = in[i];
    __syncthreads();
    if (i < w * h) out[i] = in[i] > level ? s[threadIdx.x | 7] : 0;
}"""
SCRIPT = """
import sys, numpy as np, yarpgpu

def test_launch():
    gpu = yarpgpu.open("(device cpu) (check off)")
    total = gpu.compile("__global__ void total(int* sum) { *sum += 1; }")["total"]
    total(np.zeros(1, np.int32), grid=BLOCKS, block=1)

BLOCKS = int(sys.argv[2]) if __name__ == "__main__" else 2
if __name__ == "__main__":
    try:
        test_launch()
    except yarpgpu.KernelFault:
        pass
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mirror.cu").write_text(MIRROR)
    Path("test_total.py").write_text(SCRIPT)


def check(*words):
    result = CliRunner().invoke(main, ["check", *words])
    return result.exit_code, result.output


@pytest.mark.thorough
def test_a_shipped_chain_passes():
    assert check("gaussian,motion") == (
        0,
        "Found nothing wrong with gaussian,motion, on noise of 256x256 and noise of 202x150\n",
    )


def test_a_made_up_frame_finds_the_ragged_last_block():
    status, text = check("mirror.cu", "--level", "100")
    assert status == 1
    assert "on noise of 202x150: mirror.cu:6: in mirror" in text and "of s, which is unset" in text


@pytest.mark.thorough
def test_given_images_are_used():
    Image.fromarray(np.zeros((16, 16), np.uint8)).save("dark.png")
    Image.fromarray(np.full((5, 5), 200, np.uint8)).save("light.png")
    assert check("mirror.cu", "dark.png", "--level", "100")[0] == 0
    status, text = check("mirror.cu", "dark.png", "light.png", "--level", "100")
    assert status == 1 and "on light.png: mirror.cu:6" in text


def test_a_script_fails_even_if_it_catches_the_fault():
    status, text = check("test_total.py", "--blocks", "2")
    assert status == 1 and "of sum, which thread (0, 0, 0) of block (0, 0, 0) writes" in text
    assert check("--", sys.executable, "test_total.py", "--blocks", "1") == (
        0,
        "Checked 1 launch: none with a finding\n",
    )


def test_a_command_that_launches_nothing_does_not_pass():
    status, text = check("--", sys.executable, "-c", "")
    assert status == 1 and "nothing was checked" in text
    assert check("--", sys.executable, "-c", "exit(3)")[0] == 3


def test_the_option_for_pytest():
    command = [sys.executable, "-m", "pytest", "-q", "--yarpgpu-check", "test_total.py"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "That is a race" in result.stdout
