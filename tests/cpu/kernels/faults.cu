// In each kernel one thread, the culprit, goes wrong. The tests find lines by the labels in comments.
#include <assert.h>

#include "alloca.cuh"

#define THREAD ((blockIdx.y * gridDim.x + blockIdx.x) * 60 + (threadIdx.z * 3 + threadIdx.y) * 10 + threadIdx.x)
#define INDEX (THREAD == culprit ? index : 0)

__device__ int table[10];
__constant__ int weights[12];
namespace lookup { __device__ int entry2[3]; }

__global__ void global_load(int culprit, long long index, int* data, int* out) {
    out[THREAD] = data[INDEX];  // global_load
}
__global__ void global_store(int culprit, long long index, int* data, int* out) {
    if (THREAD == culprit) data[index] = 1;  // global_store
}
__global__ void global_atomic(int culprit, long long index, int* data, int* out) {
    atomicAdd(data + INDEX, 0);  // global_atomic
}
__global__ void variable(int culprit, long long index, int* data, int* out) {
    table[INDEX] = 1;  // variable
}
__global__ void in_namespace(int culprit, long long index, int* data, int* out) {
    lookup::entry2[INDEX] = 1;  // in_namespace
}
__global__ void constant(int culprit, long long index, int* data, int* out) {
    out[THREAD] = weights[INDEX];  // constant
}
__global__ void shared(int culprit, long long index, int* data, int* out) {
    __shared__ int before[16], tile[20];
    before[threadIdx.x] = data[0];
    tile[INDEX] = 1;  // shared
    __syncthreads();
    out[THREAD] = before[threadIdx.y] + tile[threadIdx.y];
}
__global__ void second_of_a_name(int culprit, long long index, int* data, int* out) {
    { __shared__ int tile[4]; atomicAdd(tile + threadIdx.y, 1); }
    { __shared__ int tile[5]; out[THREAD] = atomicAdd(tile + INDEX, 1); }  // second_of_a_name
}
__global__ void dynamic(int culprit, long long index, int* data, int* out) {
    extern __shared__ int room[];
    __syncthreads();
    out[THREAD] = room[INDEX];  // dynamic
}
__global__ void local(int culprit, long long index, int* data, int* out) {
    int own[9] = {};
    own[INDEX] = 1;  // local
    out[THREAD] = own[data[0] % 9];
}
__device__ __noinline__ int fetch(const volatile int* from) {
    return *from;  // generic
}
__global__ void generic(int culprit, long long index, int* data, int* out) {
    __shared__ int odd[7];
    odd[threadIdx.y] = 0;
    out[THREAD] = fetch((THREAD % 2 ? odd : data) + INDEX);
}

// Clang would see through a cast of the array itself, and read byte by byte.
__device__ long long wide(const char* at) { return *(const long long*)at; }
__global__ void misaligned(int culprit, int space, char* data, int* out) {
    __shared__ __align__(16) char tile[64];
    __align__(16) char own[64];
    for (int i = 0; i < 64; i++) tile[i] = own[i] = i;
    int at = THREAD == culprit ? 4 + space / 100 : 8;
    long long value = 0;
    if (space == 0) value = *(long long*)(data + at);
    if (space == 1) value = wide(tile + at);
    if (space == 2) value = wide(own + at);
    if (space == 3) value = wide((char*)weights + at);
    if (space == 4) *(int2*)(data + at) = make_int2(0, 0);
    if (space == 5) atomicAdd((unsigned long long*)(data + at), 0);
    out[THREAD] = value ^ value >> 32;
}

__global__ void fill(int* data, int first, int step) { data[first + step * (int)threadIdx.x] = -1; }
__global__ void two_views(int* low, int* high, int index) { low[index] = *high; }
__global__ void through(int** pointer) { **pointer = 1; }
__global__ void write_constant(int** scratch) {
    *(int* volatile*)scratch = weights;
    **(int* volatile*)scratch = 1;
}
__global__ void parameter(const __grid_constant__ int4 numbers, int index, int* out) {
    *out = fetch(&numbers.x + index);
}

__global__ void assertion(int culprit) {
    __syncthreads();
    assert(THREAD != culprit);  // assertion
    __syncthreads();
}
__global__ void trap(int culprit) {
    if (THREAD == culprit) __trap();  // trap
}
__device__ __noinline__ int descend(int n) {
    return n == 0 ? 1 : descend(n - 1) * 3 ^ n;  // recursion
}
__global__ void recursion(int culprit) { table[0] = descend(THREAD == culprit ? -1 : 100); }
__global__ void allocation(int culprit) {
    table[0] = fetch((int*)alloca(THREAD == culprit ? 1 << 20 : 16));  // allocation
}
__device__ int twice(int n) { return 2 * n; }
__device__ int (*functions[2])(int) = {twice};
__global__ void null_call(int culprit) {
    table[0] = functions[THREAD == culprit](1);  // null_call
}
__global__ void heap_overrun(int culprit) {
    int* own = (int*)malloc(8);
    table[0] = fetch(own + (THREAD == culprit ? 2 : 1));
    free(own);
}
__global__ void after_free(int culprit) {
    int* own = (int*)malloc(8);
    if (THREAD == culprit) free(own);
    table[0] = fetch(own);
}
__global__ void exhaust_heap(int* counts) {
    void* blocks[20];
    for (int round = 0; round < 2; round++) {
        int count = 0;
        while (count < 20 && (blocks[count] = malloc(1 << 27))) count++;
        counts[round] = count;
        while (count) free(blocks[--count]);
    }
}
__global__ void double_free(int culprit) {
    int* own = (int*)malloc(8);
    table[0] = fetch(own);
    if (THREAD == culprit) free(own);
    free(own);  // double_free
}
