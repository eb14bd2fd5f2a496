// The kernels of everyday_workloads.cu as a C programmer would write them, with no bounds checks.
#include <stdlib.h>

typedef const unsigned char* restrict In;
typedef unsigned char* restrict Out;
#define ROWS(first, end) _Pragma("omp parallel for") for (int y = first; y < end; y++)
#define COLUMNS(first, end) _Pragma("omp simd") for (int x = first; x < end; x++)

static inline int min(int a, int b) { return a < b ? a : b; }
static inline int clamp(int at, int size) { return at < 0 ? 0 : min(at, size - 1); }

void sobel(In in, Out out, int w, int h) {
    ROWS(1, h - 1) {
        In up = in + (y - 1) * w, at = up + w, down = at + w;
        Out row = out + y * w;
        COLUMNS(1, w - 1) {
            short gx = up[x + 1] + 2 * at[x + 1] + down[x + 1] - up[x - 1] - 2 * at[x - 1] - down[x - 1];
            short gy = down[x - 1] + 2 * down[x] + down[x + 1] - up[x - 1] - 2 * up[x] - up[x + 1];
            row[x] = min(abs(gx) + abs(gy), 255);
        }
    }
}

void mark(In in, Out out, int w, int h) {
    ROWS(0, h) {
        In from = in + y * w;
        Out row = out + y * w;
        COLUMNS(0, w) row[x] = from[x] > 128 ? 255 : row[x];
    }
}

// Adds each tap to a whole row, with the border's columns apart, so that the inner loop is vectorised.
#define TAPS(radius, add)                                                                       \
    for (int dy = -radius; dy <= radius; dy++)                                                  \
        for (int dx = -radius; dx <= radius; dx++) {                                            \
            In from = in + clamp(y + dy, h) * w;                                                \
            for (int x = 0; x < radius; x++) {                                                  \
                add(x, from[clamp(x + dx, w)]);                                                 \
                add(w - 1 - x, from[clamp(w - 1 - x + dx, w)]);                                 \
            }                                                                                   \
            COLUMNS(radius, w - radius) add(x, from[x + dx]);                                   \
        }

void erode(In in, Out out, int w, int h, int radius) {
    ROWS(0, h) {
        Out row = out + y * w;
        COLUMNS(0, w) row[x] = 255;
#define LEAST(at, value) row[at] = row[at] < value ? row[at] : value
        TAPS(radius, LEAST)
    }
}

void invert(In in, Out out, int w, int h, int channels) {
    ROWS(0, h) {
        In from = in + y * w * channels;
        Out row = out + y * w * channels;
        COLUMNS(0, w * channels) row[x] = 255 - from[x];
    }
}

void shrink(In in, Out out, int w, int h, int ow, int oh) {
    ROWS(0, oh) COLUMNS(0, ow) {
        float u = x * ((float)w / ow), v = y * ((float)h / oh);
        int x0 = (int)u, y0 = (int)v, x1 = min(x0 + 1, w - 1), y1 = min(y0 + 1, h - 1);
        float a = u - x0, b = v - y0;
        for (int c = 0; c < 3; c++) {
            float top = in[(y0 * w + x0) * 3 + c] * (1 - a) + in[(y0 * w + x1) * 3 + c] * a;
            float bottom = in[(y1 * w + x0) * 3 + c] * (1 - a) + in[(y1 * w + x1) * 3 + c] * a;
            out[(y * ow + x) * 3 + c] = (unsigned char)(top * (1 - b) + bottom * b + 0.5f);
        }
    }
}

void curve(In in, Out out, In table, int n) {
#pragma omp parallel for
    for (int i = 0; i < n; i++) out[i] = table[in[i]];
}

void count(In in, unsigned* bins, int w, int h) {
#pragma omp parallel for reduction(+ : bins[ : 256])
    for (int i = 0; i < w * h; i++) bins[in[i]]++;
}

void tiled_box(In in, Out out, int w, int h) {
    ROWS(0, h) {
        unsigned short sums[w];
        Out row = out + y * w;
        COLUMNS(0, w) sums[x] = 0;
#define SUM(at, value) sums[at] += value
        TAPS(2, SUM)
        COLUMNS(0, w) row[x] = sums[x] / 25;
    }
}
