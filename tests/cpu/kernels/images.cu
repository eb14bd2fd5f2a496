// Byte-image kernels in the shapes that sweeps, narrow lanes and grouped gathers speed up.
typedef unsigned char u8;
#define KERNEL extern "C" __global__ void
#define PIXEL                                                                                   \
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y; \
    if (x >= w || y >= h) return;

KERNEL mirror(const u8* in, u8* out, int w, int h) {
    PIXEL
    for (int c = 0; c < 3; c++) out[(y * w + x) * 3 + c] = in[(y * w + w - 1 - x) * 3 + 2 - c];
}

KERNEL blur(const u8* in, u8* out, int w, int h) {
    PIXEL
    int sum = 8;
    for (int j = -1; j < 2; j++)
        for (int i = -1; i < 2; i++)
            sum += (2 - i * i) * (2 - j * j) * in[min(max(y + j, 0), h - 1) * w + min(max(x + i, 0), w - 1)];
    out[y * w + x] = sum >> 4;
}

KERNEL halves(const u8* in, u8* out, int w, int h, int skip) {
    PIXEL
    int i = x + skip;
    out[y * w + x] = in[i & ~1] + 3 * in[i | 1] + 5 * in[y * w + (i >> 1)] + 7 * in[2 * w - (i >> 2)];
}

#define CHANNELS(N)                                                                                \
    KERNEL channels##N(const u8* in, u8* out, int w, int h) {                                      \
        PIXEL                                                                                      \
        _Pragma("unroll") for (int c = 0; c < N; c++)                                              \
            out[N * x + c] = in[N * x + c] + 3 * in[N * (w - 1 - x) + (c + 1) % N];                \
    }
CHANNELS(2) CHANNELS(3) CHANNELS(4) CHANNELS(6) CHANNELS(12)

KERNEL by_row(const u8* in, u8* out, int w, int h, const int* rows) {
    PIXEL
    int row = rows[y];
    if (row >= 0) out[y * w + x] = in[row * w + x];
}

// Each block of 256 threads writes 250 bytes.
KERNEL two_phases(const u8* in, u8* out, int w, int h) {
    __shared__ unsigned short sums[256];
    int t = threadIdx.x, x = blockIdx.x * 250 + t, y = blockIdx.y, from = min(max(x - 3, 0), w - 1);
    int own = in[y * w + from];
    sums[t] = own + in[min(y + 1, h - 1) * w + from];
    __syncthreads();
    if (t < 250 && x < w) out[y * w + x] = (sums[t] + 2 * sums[t + 3] + sums[t + 6] + own) / 9;
}

KERNEL arithmetic(const u8* in, int* out, int w, int h) {
    PIXEL
    int a = in[x], b = in[w + x], s = (signed char)b, d = a - b;
    int results[] = {max(a, s),   min(d, s),           d >> 3,       (int)((unsigned)d >> 3), a * b,
                     d * s,       d * d,               abs(d),       a < s ? b : ~a,          (unsigned)s > (unsigned)a,
                     (a << 8) | b, (a * 200 + b) >> 15, s ^ (a & d), (int)min((unsigned)d, 300u)};
#pragma unroll
    for (int k = 0; k < 14; k++) out[k * w + x] = results[k];
}

KERNEL shifted(const u8* in, u8* out, int w, int h, int from, int to) {
    PIXEL
    out[y * w + x + to] = in[y * w + x + from];
}

KERNEL pairs(const u8* in, u8* out, int w, int h, const int* at, int from) {
    PIXEL
    const u8* p = in + from + 3 * (long long)at[x];
    for (int c = 0; c < 3; c++) out[3 * x + c] = (p[3 + c] + p[c]) >> 1;
}

KERNEL look_up(const u8* in, float* out, int w, int h, const float* table) {
    PIXEL
    out[x] = table[in[x]] - table[(signed char)in[x] + 128];
}

KERNEL histogram(const u8* in, unsigned* out, int w, int h) {
    __shared__ unsigned bins[200];
    if (threadIdx.x < 200) bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < w; i += blockDim.x) atomicAdd(bins + in[i], i & 3);
    __syncthreads();
    if (threadIdx.x < 200) out[threadIdx.x] = bins[threadIdx.x];
}

KERNEL past_shared(u8* out, int n) {
    __shared__ u8 row[100];
    if (threadIdx.x < 100) row[threadIdx.x] = threadIdx.x;
    __syncthreads();
    if (threadIdx.x < n) out[threadIdx.x] = row[threadIdx.x + 5];
}

// The first sum fits in a byte, but not if a sweep counts the next block's threads as more of this one's.
KERNEL late_block(const u8* in, int* out, int w, int h) {
    PIXEL
    int sum;
    asm("add.s32 %0, %1, %2;" : "=r"(sum) : "r"(threadIdx.x), "r"(in[x] & 63));
    out[x] = sum + blockIdx.x * blockDim.x;
}
