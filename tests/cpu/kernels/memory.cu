#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void coordinates(int* out) {
    int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    int* row = out + 6 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
    row[0] = blockIdx.z, row[1] = blockIdx.y, row[2] = blockIdx.x;
    row[3] = threadIdx.z, row[4] = threadIdx.y, row[5] = threadIdx.x;
}

__global__ void transpose(const float* in, float* out, int w, int h) {
    __shared__ float tile[8][9];
    int x = blockIdx.x * 8, y = blockIdx.y * 8, i = threadIdx.x, j = threadIdx.y;
    if (x + i < w && y + j < h) tile[j][i] = in[(y + j) * w + x + i];
    __syncthreads();
    if (y + i < h && x + j < w) out[(x + j) * h + y + i] = tile[i][j];
}

__global__ void dynamic_aliases(const int* in, int* out) {
    extern __shared__ int words[];
    extern __shared__ unsigned char bytes[];
    __shared__ int fixed[64];
    words[threadIdx.x] = in[THREAD];
    fixed[threadIdx.x] = threadIdx.x;
    __syncthreads();
    int other = blockDim.x - 1 - threadIdx.x;
    out[THREAD] = 1000 * bytes[4 * other + 1] + fixed[other];
}

template <class T> __device__ void sort_own(T* rows) {
    T own[11];
    for (int i = 0; i < 11; i++) {
        T value = rows[THREAD * 11 + i];
        int at = i;
        for (; at > 0 && own[at - 1] > value; at--) own[at] = own[at - 1];
        own[at] = value;
    }
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < 11; i++) rows[THREAD * 11 + i] = own[i];
}
__global__ void sort_int8(signed char* rows) { sort_own(rows); }
__global__ void sort_int16(short* rows) { sort_own(rows); }
__global__ void sort_float32(float* rows) { sort_own(rows); }
__global__ void sort_int64(long long* rows) { sort_own(rows); }

__global__ void local_punning(const int4* in, const int* at, int4* out, int* bytes) {
    int4 own[3];
    for (int i = 0; i < 3; i++) own[i] = in[THREAD * 3 + i];
    out[THREAD] = own[at[THREAD] % 3];
    bytes[THREAD] = ((unsigned char*)own)[at[THREAD] % 48];
}

__constant__ int constants[4] = {11, 12, 13, 14};
__device__ __noinline__ int spaces(const int* p) {
    return __isGlobal(p) + 2 * __isShared(p) + 4 * __isLocal(p) + 8 * __isConstant(p);
}
__device__ __noinline__ int peek(const int* p, int at) { return p[at]; }
__device__ __noinline__ void poke(int* p, int value) { *p = value; }

__global__ void generic_addresses(int* global, int* values, int* kinds) {
    __shared__ int shared[64][4];
    int local[4], t = threadIdx.x;
    for (int i = 0; i < 4; i++) global[4 * t + i] = shared[t][i] = local[i] = 0;
    int* own = t % 4 == 0 ? global + 4 * t : t % 4 == 1 ? shared[t] : local;
    poke(own + t / 4 % 4, 100 + t);
    const int* chosen = t % 4 == 3 ? constants : own;
    values[t] = peek(chosen, t / 4 % 4);
    kinds[t] = spaces(chosen);
}

struct Entry { char tag; const int* number; double weight; const char* word; };
__device__ int primes[6] = {2, 3, 5, 7};
__device__ Entry entries[2] = {{'a', primes + 3, 0.5, "first"}, {'b', &primes[1], -4.0, "second"}};
__device__ int launches;

__global__ void module_variables(double* out) {
    static int calls = 40;
    for (int i = 0; i < 2; i++)
        *out++ = entries[i].tag, *out++ = *entries[i].number * entries[i].weight, *out++ = entries[i].word[2];
    *out++ = primes[5], *out++ = constants[launches % 4], *out++ = ++calls - ++launches;
}

struct Mixed { signed char small; double wide; short table[5]; float scale; };
__device__ __noinline__ Mixed twist(Mixed m, int at) {
    m.table[at] += m.small;
    m.wide *= m.scale;
    return m;
}
__global__ void struct_by_value(char before, Mixed m, short after, double* out) {
    int t = threadIdx.x;
    Mixed other = twist(m, t % 5);
    out[t] = before + m.table[t % 5] + 100 * other.table[t / 5 % 5] + other.wide + after;
}
__global__ void struct_in_place(const __grid_constant__ int4 m, int* out) {
    out[threadIdx.x] = peek(&m.x, threadIdx.x % 4);
}

__global__ void narrow_and_wide(const signed char* s8, const unsigned short* u16, const double2* pairs,
                                long long* sums, uchar4* packed) {
    int i = THREAD;
    double2 pair = __ldcs(pairs + i);
    sums[i] = __ldg(s8 + i + 1) + (long long)__ldcg(u16 + i) + (long long)(pair.x - pair.y);
    const signed char* ahead = s8 + i + 1;
    __stcs(packed + i, make_uchar4(ahead[-1], u16[i], u16[i] >> 8, 9));
}

__global__ void copy_asynchronously(const int4* in, int4* out) {
    __shared__ int4 tile[32];
#if __CUDA_ARCH__ >= 800
    unsigned to = __cvta_generic_to_shared(tile + threadIdx.x);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
                 :: "r"(to), "l"(__cvta_generic_to_global(in + threadIdx.x)), "r"(threadIdx.x % 5 * 4) : "memory");
#else
    for (int i = 0; i < 4; i++) (&tile[threadIdx.x].x)[i] = i < threadIdx.x % 5 ? (&in[threadIdx.x].x)[i] : 0;
#endif
    __syncthreads();
    out[threadIdx.x] = tile[31 - threadIdx.x];
}
