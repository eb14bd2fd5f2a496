// Three more workloads for the cpu driver, and bw as other people would write it. Plain, like workloads.cu.

// 1920x1080 gray, 256 blocks of 256
extern "C" __global__ void histogram(const unsigned char* in, unsigned* bins, int n) {
    __shared__ unsigned part[256];
    part[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
        atomicAdd(&part[in[i]], 1);
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], part[threadIdx.x]);
}

// 1920x1080 gray, turned about its centre, block 32x8
extern "C" __global__ void warp(const unsigned char* in, unsigned char* out, int w, int h, float c, float s) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h) return;
    float u = c * (x - w / 2) - s * (y - h / 2) + w / 2, v = s * (x - w / 2) + c * (y - h / 2) + h / 2;
    float value = 0;
    if (u >= 0 && v >= 0 && u < w - 1 && v < h - 1) {
        int i = (int)u, j = (int)v;
        float a = u - i, b = v - j;
        value = (in[j * w + i] * (1 - a) + in[j * w + i + 1] * a) * (1 - b) +
                (in[(j + 1) * w + i] * (1 - a) + in[(j + 1) * w + i + 1] * a) * b;
    }
    out[y * w + x] = (unsigned char)(value + 0.5f);
}

// 2048x2048 floats, block 32x8
extern "C" __global__ void transpose(const float* in, float* out, int n) {
    __shared__ float tile[32][33];
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
    for (int j = 0; j < 32; j += 8) tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * n + x];
    __syncthreads();
    x = blockIdx.y * 32 + threadIdx.x;
    y = blockIdx.x * 32 + threadIdx.y;
    for (int j = 0; j < 32; j += 8) out[(y + j) * n + x] = tile[threadIdx.x][threadIdx.y + j];
}

// 1920x1080 RGB, a thread a pixel, block 256
extern "C" __global__ void FragmentProgram(int w, int h, const unsigned char* in, unsigned char* out) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < w * h; i += blockDim.x * gridDim.x) {
        unsigned char v = (in[3 * i] + in[3 * i + 1] + in[3 * i + 2]) / 3;
        out[3 * i] = v;
        out[3 * i + 1] = v;
        out[3 * i + 2] = v;
    }
}

extern "C" __global__ void bw_size_t(int w, int h, const unsigned char* in, unsigned char* out) {
    size_t n = (size_t)w * h, step = (size_t)blockDim.x * gridDim.x;
    for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < n; i += step) {
        int sum = 0;
        for (int c = 0; c < 3; c++) sum += in[3 * i + c];
        for (int c = 0; c < 3; c++) out[3 * i + c] = sum / 3;
    }
}

extern "C" __global__ void bw_uchar3(int w, int h, const uchar3* in, uchar3* out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= w * h) return;
    uchar3 pixel = in[i];
    pixel.x = pixel.y = pixel.z = (pixel.x + pixel.y + pixel.z) / 3;
    out[i] = pixel;
}

extern "C" __global__ void bw_row_and_column(int w, int h, const unsigned char* in, unsigned char* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, x = i % w, y = i / w;
    if (y >= h) return;
    unsigned at = (y * w + x) * 3u;
    unsigned char v = (in[at] + in[at + 1] + in[at + 2]) / 3;
    out[at] = out[at + 1] = out[at + 2] = v;
}
