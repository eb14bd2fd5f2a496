// Kernels that end only once *flag is set, or else not in any time that matters.
#include <stdio.h>

__global__ void counting(int* flag) {
    unsigned long long x = threadIdx.x + 1;
    while (x != *flag) x ^= x << 13, x ^= x >> 7, x ^= x << 17;
    flag[1] = x;
}
__global__ void empty_loop(int* flag) {
    if (blockIdx.x == gridDim.x - 1) asm volatile("{ AGAIN: bra AGAIN; }");
}
__global__ void barriers(int* flag) {
    while (!__syncthreads_or(*flag)) __syncthreads();
}
__global__ void polling(volatile int* flag) {
    flag[1] = 1;
    while (!*flag) {}
}
__global__ void missed_shuffle(int* flag) {
    if (threadIdx.x % 2) flag[1] = __shfl_sync(~0u, 1, 0);
    else while (!*(volatile int*)flag) {}
}
__device__ __noinline__ int forking(int depth) {
    return depth > 0 ? forking(depth - 1) * 3 ^ forking(depth - 2) : 1;
}
__global__ void recursing(int* flag) { flag[1] = forking(150 + *flag); }
__global__ void allocating(int* flag) {
    for (void* volatile block; !*(volatile int*)flag; free(block)) block = malloc(8);
}
__global__ void printing(int* flag) {
    while (!*(volatile int*)flag) printf("%.*s", *flag, "nothing");
}
__global__ void brief(int* flag) {
    if (*flag) flag[1] = 1;
}
__global__ void nothing(int* flag) {}
