"""The cpu driver's peers: PoCL on the same kernels, and numba on the same algorithms rewritten as loops."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pyopencl as cl

_OPENCL_NAMES = {
    "threadIdx": "get_local_id",
    "blockIdx": "get_group_id",
    "blockDim": "get_local_size",
    "gridDim": "get_num_groups",
}
_OPENCL_PRELUDE = """
#define __shared__ __local
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)
#define atomicAdd atomic_add
// OpenCL's own uchar3 takes four bytes.
typedef struct { unsigned char x, y, z; } three_bytes;
#define uchar3 three_bytes
"""


class Pocl:
    """CUDA source, respelled word by word as OpenCL C."""

    def __init__(self, *sources: Path) -> None:
        platforms = [p for p in cl.get_platforms() if "Portable Computing Language" in p.name]
        if not platforms:
            raise SystemExit("PoCL is not installed. On Debian or Ubuntu: apt-get install pocl-opencl-icd")
        self.version = re.search(r"PoCL [\d.]+|$", platforms[0].version)[0]
        self.context = cl.Context(platforms[0].get_devices(cl.device_type.CPU))
        self.queue = cl.CommandQueue(self.context)
        text = "".join(source.read_text() for source in sources)
        text = re.sub(
            rf"({'|'.join(_OPENCL_NAMES)})\.([xyz])",
            lambda m: f"((unsigned){_OPENCL_NAMES[m[1]]}({'xyz'.index(m[2])}))",
            text,
        )
        text = re.sub(
            r'extern "C" __global__ (void \w+\()(.*)\)',
            lambda m: f"__kernel {m[1]}{', '.join('__global ' * ('*' in p) + p for p in m[2].split(', '))})",
            text,
        )
        self.program = cl.Program(self.context, _OPENCL_PRELUDE + text).build()

    def launcher(self, name: str, arguments: list[Any], grid: tuple[int, ...], block: tuple[int, ...]) -> Any:
        """A function that runs a kernel to its end, in place on the NumPy arrays among `arguments`."""
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        given = [
            cl.Buffer(self.context, flags, hostbuf=a) if isinstance(a, np.ndarray) else a for a in arguments
        ]
        kernel, size = cl.Kernel(self.program, name), tuple(g * b for g, b in zip(grid, block, strict=True))
        kernel.set_args(*given)
        return lambda _=given: cl.enqueue_nd_range_kernel(self.queue, kernel, size, block).wait()


@numba.njit(parallel=True)
def bw(source, out, w, h):
    for y in numba.prange(h):
        pixels, result = source[y].reshape(-1), out[y].reshape(-1)
        for x in range(w):
            value = np.uint16(pixels[3 * x] + pixels[3 * x + 1] + pixels[3 * x + 2]) // np.uint16(3)
            result[3 * x] = result[3 * x + 1] = result[3 * x + 2] = value


@numba.njit(parallel=True)
def blur(source, out, w, h):
    for y in numba.prange(h):
        for x in range(w):
            total = 0
            for dy in range(-2, 3):
                for dx in range(-2, 3):
                    total += source[min(max(np.int64(y) + dy, 0), h - 1), min(max(x + dx, 0), w - 1)]
            out[y, x] = total // 25


@numba.njit(parallel=True)
def mandelbrot(out, w, h):
    for y in numba.prange(h):
        for x in range(w):
            cr, ci = np.float32(-2 + x * 3 / 1024), np.float32(-1.5 + y * 3 / 1024)
            zr, zi, n = np.float32(0), np.float32(0), 0
            while n < 256 and zr * zr + zi * zi <= 4:
                zr, zi, n = zr * zr - zi * zi + cr, np.float32(2) * zr * zi + ci, n + 1
            out[y, x] = n


@numba.njit(parallel=True, fastmath=True)
def reduce(source, out, n):
    for block in numba.prange(n // 256):
        total = np.float32(0)
        for value in source[256 * block : 256 * block + 256]:
            total += value
        out[block] = total


@numba.njit(parallel=True)
def matmul(a, b, c, n):
    for row in numba.prange(n):
        c[row] = 0
        for k in range(n):
            for column in range(n):
                c[row, column] += a[row, k] * b[k, column]


NUMBA = {"bw": bw, "blur": blur, "mandelbrot": mandelbrot, "reduce": reduce, "matmul": matmul}
