// Kernels as people first write them: narrow blocks, border tests, run-time sizes. Plain, like workloads.cu.
// All take 1920x1080 pixels.

// Block 16x16
extern "C" __global__ void sobel(const unsigned char* in, unsigned char* out, int w, int h) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || y < 1 || x >= w - 1 || y >= h - 1) return;
    int up = (y - 1) * w + x, at = y * w + x, down = (y + 1) * w + x;
    int gx = in[up + 1] + 2 * in[at + 1] + in[down + 1] - in[up - 1] - 2 * in[at - 1] - in[down - 1];
    int gy = in[down - 1] + 2 * in[down] + in[down + 1] - in[up - 1] - 2 * in[up] - in[up + 1];
    out[at] = min((int)(abs(gx) + abs(gy)), 255);
}

// Block 8x8
extern "C" __global__ void mark(const unsigned char* in, unsigned char* out, int w, int h) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < w && y < h && in[y * w + x] > 128) out[y * w + x] = 255;
}

// Block 16x16
extern "C" __global__ void erode(const unsigned char* in, unsigned char* out, int w, int h, int radius) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h) return;
    int least = 255;
    for (int dy = -radius; dy <= radius; dy++)
        for (int dx = -radius; dx <= radius; dx++)
            least = min(least, (int)in[min(max(y + dy, 0), h - 1) * w + min(max(x + dx, 0), w - 1)]);
    out[y * w + x] = least;
}

// Block 16x16
extern "C" __global__ void invert(const unsigned char* in, unsigned char* out, int w, int h, int channels) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h) return;
    for (int c = 0; c < channels; c++) out[(y * w + x) * channels + c] = 255 - in[(y * w + x) * channels + c];
}

// RGB to three quarters of its size, block 16x16
extern "C" __global__ void shrink(const unsigned char* in, unsigned char* out, int w, int h, int ow, int oh) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= ow || y >= oh) return;
    float u = x * ((float)w / ow), v = y * ((float)h / oh);
    int x0 = (int)u, y0 = (int)v, x1 = min(x0 + 1, w - 1), y1 = min(y0 + 1, h - 1);
    float a = u - x0, b = v - y0;
    for (int c = 0; c < 3; c++) {
        float top = in[(y0 * w + x0) * 3 + c] * (1 - a) + in[(y0 * w + x1) * 3 + c] * a;
        float bottom = in[(y1 * w + x0) * 3 + c] * (1 - a) + in[(y1 * w + x1) * 3 + c] * a;
        out[(y * ow + x) * 3 + c] = (unsigned char)(top * (1 - b) + bottom * b + 0.5f);
    }
}

// Block 256
extern "C" __global__ void curve(const unsigned char* in, unsigned char* out, const unsigned char* table, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = table[in[i]];
}

// Block 16x16
extern "C" __global__ void count(const unsigned char* in, unsigned* bins, int w, int h) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < w && y < h) atomicAdd(&bins[in[y * w + x]], 1);
}

// Block 16x16
extern "C" __global__ void tiled_box(const unsigned char* in, unsigned char* out, int w, int h) {
    __shared__ unsigned char tile[20][20];
    int left = blockIdx.x * 16, top = blockIdx.y * 16, x = left + threadIdx.x, y = top + threadIdx.y;
    for (int i = threadIdx.y * 16 + threadIdx.x; i < 400; i += 256)
        tile[i / 20][i % 20] = in[min(max(top + i / 20 - 2, 0), h - 1) * w + min(max(left + i % 20 - 2, 0), w - 1)];
    __syncthreads();
    int sum = 0;
    for (int dy = 0; dy < 5; dy++)
        for (int dx = 0; dx < 5; dx++) sum += tile[threadIdx.y + dy][threadIdx.x + dx];
    if (x < w && y < h) out[y * w + x] = sum / 25;
}
