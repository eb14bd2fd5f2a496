"""Five of the cpu driver's workloads, rewritten as numba's parallel loops."""

import numba
import numpy as np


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
