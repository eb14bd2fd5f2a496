#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
typedef unsigned long long u64;

__device__ __noinline__ void update(int value, int* i32, unsigned* u32, u64* wide, float* f32, double* f64) {
    atomicAdd(i32, value), atomicSub(i32 + 1, value), atomicMin(i32 + 2, value), atomicMax(i32 + 3, value);
    atomicMin(u32, value), atomicMax(u32 + 1, value), atomicAnd(u32 + 2, value | 0xf0f0);
    atomicOr(u32 + 3, value & 0xf0f0), atomicXor(u32 + 4, value), atomicInc(u32 + 5, 16), atomicDec(u32 + 6, 16);
    long long shifted = value * (1ll << 24);
    atomicAdd(wide, shifted), atomicMin((long long*)wide + 1, shifted), atomicMax(wide + 2, shifted);
    atomicXor(wide + 3, shifted), atomicAdd(f32, value & 3), atomicAdd(f64, value);
}

__global__ void on_global(const int* in, int* i32, unsigned* u32, u64* wide, float* f32, double* f64) {
    int bin = THREAD % 2;
    update(in[THREAD], i32 + 4 * bin, u32 + 7 * bin, wide + 4 * bin, f32 + bin, f64 + bin);
}

__global__ void on_shared(const int* in, int* out, float* halves) {
    __shared__ int bins[8];
    __shared__ float sum;
    int t = threadIdx.x, value = in[THREAD];
    if (t < 8) bins[t] = 0;
    if (t == 0) sum = 0;
    __syncthreads();
    atomicAdd(bins + value % 7, 1), atomicMax(bins + 7, value), atomicAdd(&sum, 0.5f * value);
    __syncthreads();
    if (t < 8) out[8 * blockIdx.x + t] = bins[t];
    if (t == 0) halves[blockIdx.x] = sum;
}

__global__ void old_values(int* counter, int* tickets, u64* slot, u64* swapped, unsigned* by_swap) {
    tickets[THREAD] = atomicAdd(counter, 1);
    swapped[THREAD] = atomicExch(slot, (u64)(THREAD + 1) << 20);
    unsigned seen = 0, expected;
    do seen = atomicCAS(by_swap, expected = seen, seen + 3);
    while (seen != expected);
}

__global__ void narrow(unsigned short* bits) {
    atomicAdd((__half*)bits + THREAD % 2, __float2half(1));
    atomicAdd((__half2*)bits + 1, __floats2half2_rn(0.5f, -1));
    if (THREAD < 200) atomicAdd((__nv_bfloat16*)bits + 4, __float2bfloat16(1));
    unsigned short seen = 0, expected;
    do seen = atomicCAS(bits + 5, expected = seen, (unsigned short)(seen + 1));
    while (seen != expected);
}

// Locks. Each guards a plain increment of state[1].

__device__ void guarded(int* state) {
    __threadfence();
    ((volatile int*)state)[1] += 1;
    __threadfence();
}
__global__ void swap_lock(int* state) {
    while (atomicCAS(state, 0, 1)) {}
    guarded(state);
    atomicExch(state, 0);
}
__global__ void ticket_lock(int* state) {
    int ticket = atomicAdd(state + 2, 1);
    while (*(volatile int*)state != ticket) __nanosleep(20);
    guarded(state);
    atomicAdd(state, 1);
}
__global__ void versioned_lock(int* state) {
    int seen = 0, expected;
    do expected = seen & ~1, seen = atomicCAS(state, expected, expected + 1);
    while (seen != expected);
    guarded(state);
    atomicAdd(state, 1);
}
__global__ void lock_found_in_memory(int* state) {
    while (atomicExch(state + state[3], 1)) {}
    guarded(state);
    atomicExch(state, 0);
}

// Flags. Threads wait for higher ones, which a driver that runs them in order would never reach.

__global__ void relay(int* out) {
    __shared__ volatile int baton[97];
    int t = threadIdx.x;
    baton[t] = 0;
    if (t == 0) baton[96] = 1;
    __syncthreads();
    int value;
    while (!(value = baton[t + 1])) {}
    out[THREAD] = baton[t] = value + t;
}
__global__ void wait_for_all(int* out) {
    __shared__ volatile int done[96];
    int t = threadIdx.x, missing;
    done[t] = 0;
    __syncthreads();
    done[t] = 1;
    do {
        missing = 0;
#pragma unroll 1
        for (int other = 0; other < blockDim.x; other++) missing += !done[other];
    } while (missing);
    out[THREAD] = t;
}
__global__ void wait_for_each(int* out) {
    __shared__ volatile int done[96];
    int t = threadIdx.x;
    done[t] = 0;
    __syncthreads();
    done[t] = 1;
#pragma unroll 1
    for (int other = 0; other < blockDim.x;) other += done[other];
    out[THREAD] = t;
}

__global__ void last_block_sums(const int* in, volatile int* partial, unsigned* finished, int* total) {
    __shared__ int sum;
    if (threadIdx.x == 0) sum = 0;
    __syncthreads();
    atomicAdd(&sum, in[THREAD]);
    __syncthreads();
    if (threadIdx.x) return;
    partial[blockIdx.x] = sum;
    __threadfence();
    if (atomicInc(finished, gridDim.x - 1) != gridDim.x - 1) return;
    __threadfence();
    for (int block = 0; block < gridDim.x; block++) *total += partial[block];
}

__global__ void chained_blocks(int* next, int* ready, int* sums) {
    int block = atomicAdd(next, 1), flag = !block;
    while (!flag) asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(flag) : "l"(ready + block - 1) : "memory");
    sums[block] = block + (block ? sums[block - 1] : 0);
    asm volatile("st.release.gpu.b32 [%0], 1;" :: "l"(ready + block) : "memory");
}
