"""The analysis of accesses, and twins as NVIDIA's assembler sees them."""

import functools
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from yarpgpu import KernelFault
from yarpgpu.ptx.accesses import DATA, accesses
from yarpgpu.ptx.flatten import flatten
from yarpgpu.ptx.parser import parse
from yarpgpu.ptx.syntax import lay_out
from yarpgpu.ptx.twin.writer import make_twin

HERE = Path(__file__).parent
STEERED = """
__device__ __noinline__ void put(int* to, int at, int value) { to[at] = value; }
extern "C" __global__ void after_a_branch(const int* in, int* some, int* all, int limit) {
    if (in[threadIdx.x] > limit) put(some, threadIdx.x, 1);
    put(all, blockIdx.x, 2);
}
extern "C" __global__ void after_a_loop(const int* in, int* out, int n) {
    int count = 0;
    for (int rest = *in; rest > 1; rest = rest % 2 ? 3 * rest + 1 : rest / 2) count++;
    out[count] = n;
}
extern "C" __global__ void swapped(int* a, int* b, int n) {
#pragma unroll 1
    for (int i = 0; i < n; i++) { *a = i; int* old = a; a = b; b = old; }
}"""


def run(tool, *options, text=None):
    command = [shutil.which(tool) or pytest.skip(f"{tool} is not on PATH"), "-arch=sm_80", *options]
    return subprocess.run(command, check=True, capture_output=True, text=True, input=text).stdout


@functools.cache
def compiled(source, option):
    return parse(run("nvcc", "-ptx", option, "-x", "cu", "-o", "-", "-", text=source), "test")


def stores(name, option, pointers):
    module = compiled(STEERED, option)
    flat = flatten(module, module.functions[name])
    assert not any(instruction.opcode == "call" for instruction in flat.instructions)
    return [(a.roots, a.address, a.control) for a in accesses(module, flat, pointers) if a.writes]


@pytest.mark.parametrize("option", ["-O3", "-G"])
def test_roots_and_sources(option):
    assert stores("after_a_branch", option, {0, 8, 16}) == [
        ({8}, {"tid.x"}, {DATA, 24}),
        ({16}, {"ctaid.x"}, set()),
    ]
    assert stores("after_a_loop", option, {0, 8}) == [({8}, {DATA}, set())]
    ((roots, _, control),) = stores("swapped", option, {0, 8})
    assert (roots, control) == ({0, 8}, {16})


@pytest.mark.parametrize(
    ("path", "option"), [("kernels.cu", "-G"), ("kernels.cu", "-O3"), ("tensors.cu", "-O3")]
)
@pytest.mark.ci_runs("kernels.cu--O3")
def test_ptxas_takes_the_twins(path, option, tmp_path):
    module = compiled((HERE / path).read_text(), option)
    assert module.kernels
    for kernel in module.kernels:
        places = zip(lay_out(kernel.parameters), kernel.parameters, strict=True)
        twin = make_twin(module, kernel, [at for at, each in places if each.size == 8], (7, 5), 256)
        (tmp_path / "twin.ptx").write_text(twin.ptx)
        run("ptxas", "-o", tmp_path / "twin.cubin", tmp_path / "twin.ptx")


def test_a_copy_reads_only_the_bytes_that_it_is_told_to(any_device):
    if any_device.name == "cuda" and any_device.capabilities.target.architecture < "sm_80":
        pytest.skip("it needs sm_80")
    if any_device.name == "opencl":
        pytest.skip("OpenCL refuses cp.async")
    source = "".join((HERE / "tensors.cu").read_text().partition("__global__ void copy_part")[1:])
    kernel, data, out = (
        any_device.compile(source)["copy_part"],
        np.ones((2, 4), np.int32),
        np.ones((32, 4), np.int32),
    )
    kernel(data, out, 8, grid=1, block=32)
    assert out.sum() == 4
    with pytest.raises(KernelFault, match="offset 16 of in"):
        kernel(data[:1], out, 8, grid=1, block=32)


@pytest.mark.gpu
def test_a_matrix_is_tested_to_its_last_element(opened, no_kernel_lacks_a_twin):
    multiply = opened("(device cuda)").load(HERE / "tensors.cu")["multiply"]
    a, b, c = np.ones(15 * 32 + 16, np.float16), np.ones(256, np.float16), np.zeros(256, np.float32)
    multiply(a, b, c, 32, grid=1, block=32)
    assert (c == 16).all()
    with pytest.raises(KernelFault, match="of a, which is out of bounds"):
        multiply(a[:-1], b, c, 32, grid=1, block=32)
