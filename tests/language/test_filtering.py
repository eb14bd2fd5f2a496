"""Texture fetches, to the last bit, against the answers of an H200 (driver 580.178.04).

filtering.json has a checksum of each case's answers. Run this file on a GPU to record them again.
"""

import itertools
import json
import zlib
from pathlib import Path

import numpy as np

import yarpgpu

RECORD = Path(__file__).with_name("filtering.json")
COUNT = 4000
SOURCE = """
#define SAMPLE(n, ...) __global__ void sample##n(cudaTextureObject_t t, const float* all, float4* to) { \\
    const float* at = all + n * blockIdx.x; to[blockIdx.x] = tex##n##D<float4>(t, __VA_ARGS__); }
SAMPLE(1, at[0]) SAMPLE(2, at[0], at[1]) SAMPLE(3, at[0], at[1], at[2])
"""
ODD_PLACES = [np.nan, np.inf, -np.inf, 1e30, -1e9, -1e-9, -1e-40, -0.0, 1, -1, 0.99999994, 70000.3]
# Coordinates get another bit where the longest side passes 8192 and 65536. The depth counts double.
SHAPES = [
    (7,),
    (8192,),
    (8193,),
    (32768,),
    (5, 999),
    (8200, 99),
    (1, 65535),
    (1, 65537),
    (3, 5, 7),
    (8000, 3, 3),
    (3, 30, 8200),
]


def texels(random, kind, shape):
    dtype, _, spread = kind.partition(" ")
    if "int" in dtype:
        limits = np.iinfo(dtype)
        return (
            random.randint(limits.min * 1.1, limits.max * 1.1, shape)
            .clip(limits.min, limits.max)
            .astype(dtype)
        )
    limits = np.finfo(dtype)
    if spread == "special":
        values = np.array([0, 1, 2.5, np.inf, np.nan, limits.max, limits.smallest_subnormal], dtype)
        return random.choice(np.concatenate([values, -values]), shape)
    low, high = {"": (0, 1), "wide": (-24, 15), "tiny": (limits.minexp - 6, limits.minexp + 6)}[spread]
    return np.ldexp(random.uniform(-1, 1, shape), random.randint(low, high, shape)).astype(dtype)


def cases():
    """Each has a name, pixels, the texture's keywords and places. `RandomState` never changes its numbers."""
    kinds = [
        f"float{bits} {spread}".strip() for bits in (32, 16) for spread in ("", "wide", "tiny", "special")
    ]
    kinds += "uint8", "int8", "uint16", "int16"
    for kind, dimensions in itertools.product(kinds, (1, 2, 3)):
        random = np.random.RandomState(dimensions)
        pixels = texels(random, kind, (9,) * dimensions + (4,))
        at = random.uniform(-1, 10, (COUNT, dimensions))
        at = np.where(random.rand(*at.shape) < 0.1, np.floor(at) + 0.5, at)
        for address in ("clamp", "border"):
            modes = {"filter": "linear", "address": address, "normalized_values": "int" in kind}
            yield f"{kind} {dimensions}d {address}", pixels, modes, at
    for shape in SHAPES:
        random = np.random.RandomState(0)
        pixels, at = texels(random, "float32", shape), random.uniform(-1.2, 2.2, (COUNT, len(shape)))
        at[: len(ODD_PLACES), 0] = ODD_PLACES
        at[-500:] = np.round(at[-500:] * shape[::-1]) / shape[::-1]
        for filter, address in [
            *(("linear", mode) for mode in ("clamp", "border", "wrap", "mirror")),
            ("nearest", "mirror"),
        ]:
            modes = {"filter": filter, "address": address, "normalized_coords": True}
            yield f"{shape} {filter} {address}", pixels, modes, at


def answers(gpu, program):
    for name, pixels, modes, at in cases():
        out, dimensions = np.zeros((COUNT, 4), np.float32), at.shape[1]
        with gpu.texture(pixels, dimensions=dimensions, **modes) as texture:
            program[f"sample{dimensions}"](texture, at.astype(np.float32), out, grid=COUNT, block=1)
        out[np.isnan(out)] = np.nan
        yield name, out


def checksums(gpu, program):
    return {name: zlib.crc32(out) for name, out in answers(gpu, program)}


def test_fetches_give_the_bits_that_a_gpu_gave(device_config, compile_on):
    with yarpgpu.open(device_config) as gpu:
        assert checksums(gpu, compile_on(gpu, SOURCE)) == json.loads(RECORD.read_text())


if __name__ == "__main__":
    with yarpgpu.open("(device cuda)") as cuda:
        RECORD.write_text(json.dumps(checksums(cuda, cuda.compile(SOURCE)), indent=0) + "\n")
