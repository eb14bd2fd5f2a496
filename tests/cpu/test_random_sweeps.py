"""Seeded kernels without loops, aimed at sweeps, narrow lanes and gathers, with and without the fast paths.

RANDOM_SWEEPS=300 runs more seeds.
"""

import os
import random

import numpy as np
import pytest

import yarpgpu

pytestmark = pytest.mark.usefixtures("compile_on")

INDICES = """A+K A-K w-A A*2 A*3 A>>1 A>>2 A&~1 A|1 A&0x7ffc min(A,w) max(A,K) abs(A-K) (A<w?A:2*w-A) A%w
    A/w A+y*w A+s (int)((unsigned)A>>1) (short)A (y&1?A:A+K) A+rows[y] A+in[x]
    A*18 in[A&255]*3""".split()  # noqa: SIM905
VALUES = """A+B A-B A*B A*K A>>N (int)((unsigned)A>>N) A*(1<<N) min(A,B) max(A,B) min(max(A,0),255) A&B
    A|B A^B ~A abs(A)
    (A<B?A:K) ((unsigned)A>(unsigned)B) (A==B?K:B) (i8)A (short)A (x&1?A:B) (y<s?A:B)""".split()  # noqa: SIM905
CONDITIONS = ["x<w", "x<w&&y<3", "x>=s&&x<w-1", "x!=w", "y!=1", "in[x]>40"]
BLOCKS = [(256, 1), (32, 2), (16, 2), (128, 2), (8, 4)]


def source_of(chance):
    def index(depth):
        if not depth:
            return chance.choice(["x"] * 7 + ["(int)threadIdx.x"])
        return (
            "("
            + chance.choice(INDICES).replace("K", str(chance.randrange(9))).replace("A", index(depth - 1))
            + ")"
        )

    def value(depth):
        if not depth:
            return f"(int)({chance.choice(places)})[{chance.randrange(7)}]"
        text = chance.choice(VALUES).replace("N", str(chance.randrange(10)))
        text = text.replace("K", str(chance.choice([1, 3, 127, 128, 255, 256, -77])))
        return "(" + text.replace("A", value(depth - 1)).replace("B", value(chance.randrange(depth))) + ")"

    kinds = ["in", "in", "(const signed char*)in", "(const short*)in"]
    places = [f"{chance.choice(kinds)} + margin + {index(chance.randrange(4))}" for _ in range(3)]
    count, body = chance.choice([1, 1, 2, 3]), f"int v = {value(2)};"
    if chance.random() < 0.25:
        body += "__shared__ short row[2][260]; row[threadIdx.y][threadIdx.x] = v; __syncthreads();"
        body += "if (threadIdx.x + 3 < blockDim.x) v += row[threadIdx.y][threadIdx.x + 3];"
    stores = "".join(f"out[(y * 768 + x) * {count} + {n}] = v ^ {value(3)};" for n in range(count))
    return f"""typedef signed char i8;
    extern "C" __global__ void k(const unsigned char* __restrict__ in, {chance.choice(["char", "int"])}* out,
            const int* rows, int w, int s, int margin) {{
        int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
        {body} if ({chance.choice(CONDITIONS)}) {{ {stores} }} }}"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_SWEEPS", "6"))))
def test_both_paths_give_the_same_bytes_or_both_fault(seed):
    chance = random.Random(seed)
    source, block = source_of(chance), chance.choice(BLOCKS)
    data, rows = np.random.default_rng(seed).integers(0, 256, 1 << 17, np.uint8), np.int32([5, 0, 33, 2])
    cases = [(chance.randrange(1, 768), chance.randrange(4), m) for m in (30000, 30001, 30000, 0, -3, 64000)]

    def outcomes(optimize):
        with yarpgpu.open(f"(device cpu) (threads 2) (optimize {optimize})") as cpu:
            kernel = cpu.compile(source)["k"]
            for case in cases:
                out = np.zeros(4 * 768 * 3 * 4, np.uint8).view(np.int32 if "int* out" in source else np.int8)
                try:
                    kernel(data, out, rows, *case, grid=(768 // block[0], 4 // block[1]), block=block)
                    yield out.tobytes()
                except yarpgpu.KernelFault:
                    yield None

    assert list(outcomes("true")) == list(outcomes("false")), source
