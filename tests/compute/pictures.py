"""Frames, NumPy's answers for them, and small programs."""

import itertools

import numpy as np

_seeds = itertools.count()


def noise(*shape, dtype=np.uint8):
    """Never zero, so that a byte left unwritten shows."""
    return np.random.default_rng(next(_seeds)).integers(1, 256, shape).astype(dtype)


def gray(image):
    return np.repeat(image.sum(axis=2, keepdims=True) // 3, 3, axis=2).astype(np.uint8)


def fragment(body, images="const unsigned char* in, unsigned char* out", *, extra="", before=""):
    """A program that runs `body` for each pixel `i`."""
    return f"""{before}
    extern "C" __global__ void FragmentProgram({extra}int w, int h, {images}) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < w * h) {{ {body} }}
    }}"""


def declare(**declarations):
    return "".join(
        f'extern "C" __device__ const char yarpgpu_{key}[] = "{text}";\n'
        for key, text in declarations.items()
    )


TO_GRAY = "out[3 * i] = out[3 * i + 1] = out[3 * i + 2] = (in[3 * i] + in[3 * i + 1] + in[3 * i + 2]) / 3;"
GRAY = fragment(TO_GRAY)
MIRROR = fragment("for (int c = 0; c < 3; c++) out[3 * i + c] = in[3 * (w * h - 1 - i) + c];")
