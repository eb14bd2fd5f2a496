#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

__device__ __noinline__ int from_next(int* tile, int value, int count) {
    tile[threadIdx.x] = value;
    __syncthreads();
    value = tile[(threadIdx.x + 1) % count];
    __syncthreads();
    return value;
}

__global__ void scan(int* values) {
    __shared__ int tile[128];
    int t = threadIdx.x;
    tile[t] = values[THREAD];
    for (int step = 1; step < blockDim.x; step *= 2) {
        __syncthreads();
        int left = t >= step ? tile[t - step] : 0;
        __syncthreads();
        tile[t] += left;
    }
    values[THREAD] = tile[t];
}

__global__ void rounds_from_memory(int* rounds, int* values) {
    __shared__ int tile[128];
    int value = values[THREAD];
    for (int i = 0; i < rounds[blockIdx.x]; i++) value = from_next(tile, value, blockDim.x) + i;
    values[THREAD] = value;
}

__global__ void after_early_returns(int* values, int count) {
    __shared__ int tile[128];
    if (threadIdx.x >= count) return;
    values[THREAD] = from_next(tile, values[THREAD], count);
}

__global__ void leaving_one_by_one(int* values) {
    __shared__ int tile[128];
    int t = threadIdx.x, value = values[THREAD];
    for (int last = blockDim.x - 1;; last--) {
        tile[t] = value;
        __syncthreads();
        if (t == last) break;
        value += tile[last] & 7;
        __syncthreads();
    }
    values[THREAD] = value;
}

__global__ void arms_by_block(int* which, int* values) {
    __shared__ int tile[128];
    int t = threadIdx.x;
    if (which[blockIdx.x]) {
        tile[t] = values[THREAD];
        __syncthreads();
        values[THREAD] = tile[blockDim.x - 1 - t];
    } else {
        values[THREAD] = -from_next(tile, values[THREAD], blockDim.x);
    }
}

// Unlike __syncthreads, `barrier.sync` may be reached at different instructions.
__global__ void arms_by_thread(int* values) {
    __shared__ int tile[128];
    int t = threadIdx.x, value = values[THREAD];
    for (int i = 0; i < 3; i++) {
        if ((value + i) % 3) {
            tile[t] = value;
            asm volatile("barrier.sync 0; // one arm" ::: "memory");
            value += tile[(t + 1) % blockDim.x];
        } else {
            tile[t] = 2 * value;
            asm volatile("barrier.sync 0; // the other" ::: "memory");
            value ^= tile[0];
        }
        asm volatile("barrier.sync 0;" ::: "memory");
    }
    values[THREAD] = value;
}

__global__ void reducing(const int* values, int* out) {
    int value = values[THREAD], *row = out + 4 * THREAD, rounds = 0;
    row[0] = __syncthreads_count(value);
    row[1] = __syncthreads_and(value) != 0;
    row[2] = __syncthreads_or(value) != 0;
    for (; __syncthreads_or(value > 0); value--) rounds++;
    row[3] = rounds;
}

__device__ int rotate_recursively(int* tile, int value, int depth) {
    if (depth == 0) return value;
    return from_next(tile, rotate_recursively(tile, value + 1, depth - 1), blockDim.x) * 3 - value;
}
__global__ void in_recursion(int* values, int depth) {
    __shared__ int tile[128];
    values[THREAD] = rotate_recursively(tile, values[THREAD], depth);
}
