"""Adds and multiplies two large arrays of ripples, and draws a, b, a + b and a * b."""

from dataclasses import dataclass

import numpy as np

import yarpgpu
from common import Array, colour, command_line, opened


@dataclass
class SumAndProduct(yarpgpu.Compute[tuple[Array, Array]]):
    source = """
    __global__ void combine(size_t n, const float* a, const float* b, float* sum, float* product) {
        size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) {
            sum[i] = a[i] + b[i];
            product[i] = a[i] * b[i];
        }
    }"""
    a: Array
    b: Array

    def compute(self, gpu: yarpgpu.IGPUDevice, program: yarpgpu.Program) -> tuple[Array, Array]:
        a, b = np.broadcast_arrays(self.a, self.b)  # A launch checks types. Lengths are the caller's job.
        total, product = gpu.empty(a.shape, np.float32), gpu.empty(a.shape, np.float32)
        program["combine"](a.size, gpu.array(a), gpu.array(b), total, product, threads=a.size)
        return total.numpy(), product.numpy()


def ripples(width: int, height: int, centre: float) -> Array:
    x, y = np.linspace(-1, 1, width, dtype=np.float32), np.linspace(-1, 1, height, dtype=np.float32)
    return np.asarray(np.cos(36 * np.hypot(x - centre, y[:, None])))


def main() -> None:
    options = command_line(__doc__, "arithmetic.png", size="4096x4096").parse_args()
    w, h = options.size
    a, b = ripples(w, h, -0.35), ripples(w, h, 0.35)
    with opened(options.device) as gpu:
        total, product = SumAndProduct(a, b).run(gpu)
        wrong = np.count_nonzero(total != a + b) + np.count_nonzero(product != a * b)
        print(f"{a.size:,} sums and products; {wrong} differ from NumPy's")
        skip = max(1, max(w, h) // 256)
        panels = [colour(panel[::skip, ::skip] / 2 + 0.5) for panel in (a, b, total / 2, product)]
        yarpgpu.write_image(options.output, np.hstack([np.pad(p, ((2, 2), (2, 2), (0, 0))) for p in panels]))


if __name__ == "__main__":
    main()
