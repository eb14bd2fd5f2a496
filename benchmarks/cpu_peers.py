"""The cpu driver's main peer: PoCL on the same kernels."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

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
