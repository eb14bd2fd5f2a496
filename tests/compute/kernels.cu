// Kernels for the tests of checked launches.

#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" __global__ void saxpy(int n, float a, const float* x, float* y)
{
    if (INDEX < n) y[INDEX] += a * x[INDEX];
}

extern "C" __global__ void add(int n, const int* a, int* b, int* sum)
{
    if (INDEX < n) sum[INDEX] = a[INDEX] + b[INDEX];
}

extern "C" __global__ void same(const void* a, const void* b, int* answer)
{
    *answer = a == b ? 1 + (a == nullptr) : 0;
}

extern "C" __global__ void scalars(double* out, signed char a, unsigned long long b, short c, double d, bool e,
                                   int4 f)
{
    out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = e, out[5] = f.x, out[6] = f.w;
}

struct Body {
    char kind;
    double mass;
    float speed;
};

extern "C" __global__ void push(int n, Body by, Body* bodies)
{
    if (INDEX < n) bodies[INDEX].speed += by.kind * by.mass * by.speed;
}

extern "C" __global__ void total(int n, const float4* in, float* out)
{
    if (INDEX < n) out[INDEX] = in[INDEX].x + in[INDEX].y + in[INDEX].z + in[INDEX].w;
}

extern "C" __global__ void shape(unsigned* out)
{
    if (threadIdx.x + threadIdx.y + threadIdx.z + (blockIdx.x | blockIdx.y | blockIdx.z) == 0) {
        out[0] = gridDim.x * blockDim.x, out[1] = gridDim.y * blockDim.y, out[2] = gridDim.z * blockDim.z;
        out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
    }
}

extern "C" __global__ void reverse(int n, int* values)
{
    extern __shared__ int staged[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = values[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) values[i] = staged[n - 1 - i];
}

extern "C" __global__ void nothing() {}

namespace maths {
__global__ void negate(int* values) { values[threadIdx.x] *= -1; }
}

__global__ void twice(int* value) { *value *= 2; }
__global__ void twice(float* value) { *value *= 2; }

extern "C" __global__ void aligned(int* out, int4 v, char c, double2 d, Body body)
{
    out[0] = v.x, out[1] = v.w, out[2] = c, out[3] = d.y, out[4] = body.mass;
}

struct Rows {
    int n;
    const float* in[2];
    struct { float scale; float* values; } out;
};

extern "C" __global__ void combine(Rows rows, float* first)
{
    if (INDEX >= rows.n) return;
    rows.out.values[INDEX] = rows.out.scale * (rows.in[0][INDEX] + (rows.in[1] ? rows.in[1][INDEX] : 0));
    if (first && INDEX == 0) *first += 1;
}
