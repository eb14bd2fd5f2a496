#define T (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z))
#define LANE (T % 32)
#define ALL 0xffffffffu

__global__ void shuffles(const int* in, const int* sources, int* out, int amount, int width) {
    int value = in[T], *row = out + 7 * T;
    row[0] = __shfl_sync(ALL, value, amount, width);
    row[1] = __shfl_up_sync(ALL, value, amount, width);
    row[2] = __shfl_down_sync(ALL, value, amount, width);
    row[3] = __shfl_xor_sync(ALL, value, amount % width, width);
    row[4] = __shfl_sync(ALL, value, sources[T], width);
    row[5] = __shfl_down_sync(ALL, value, 3, 8);
    row[6] = __shfl_xor_sync(ALL, (double)value, 16);
}

__global__ void shuffle_predicate(int* values) {
    int value = values[T];
    for (int step = 1; step < 32; step *= 2)
        asm volatile("{ .reg .b32 left; .reg .pred ok; shfl.sync.up.b32 left|ok, %0, %1, 0, -1; @ok add.s32 %0, %0, left; }"
                     : "+r"(value) : "r"(step));
    values[T] = value;
}

// Each lane names the lanes of its own group, so a warp holds several groups at once.
__global__ void groups(const unsigned* masks, const int* in, int* out) {
    unsigned mask = masks[T];
    if (!mask) return;
    int value = in[T], *row = out + 14 * T, same;
    row[0] = __ballot_sync(mask, value & 1) & mask;
    row[1] = __all_sync(mask, value > -3) != 0;
    row[2] = __any_sync(mask, value == 3) != 0;
    row[3] = __uni_sync(mask, value > 0) != 0;
    row[4] = __match_any_sync(mask, value);
    row[5] = __match_any_sync(mask, (long long)value << 32);
    row[6] = __match_all_sync(mask, value > -3, &same);
    row[7] = same != 0;
    row[8] = __shfl_sync(mask, value, 31 - __clz(mask));
    row[9] = __reduce_add_sync(mask, value);
    row[10] = __reduce_min_sync(mask, value);
    row[11] = __reduce_max_sync(mask, (unsigned)value);
    row[12] = __reduce_and_sync(mask, (unsigned)value);
    row[13] = __reduce_xor_sync(mask, (unsigned)value);
}

__global__ void under_divergence(const int* in, int* out) {
    int left = in[T], sum = 0;
    for (unsigned mask = __ballot_sync(ALL, left > 0); left > 0; mask = __ballot_sync(mask, --left > 0))
        sum += __reduce_add_sync(mask, left) + __shfl_sync(mask, T, __ffs(mask) - 1);
    out[T] = sum;
}

__global__ void across_arms(const int* in, int* out) {
    int value = in[T], *row = out + 2 * T;
    if (value & 1) {
        asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // one arm" : "=r"(row[0]) : "r"(value));
        row[1] = __ballot_sync(ALL, value > 500);
    } else {
        asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // the other" : "=r"(row[0]) : "r"(-value));
        row[1] = ~__ballot_sync(ALL, value < 500);
    }
}

__global__ void syncwarp_across_arms(const int* in, int* out) {
    __shared__ int tile[64];
    if (LANE < 11) {
        tile[T] = in[T];
        asm volatile("bar.warp.sync -1; // one arm" ::: "memory");
        out[T] = tile[T + 21];
    } else {
        tile[T] = -in[T];
        asm volatile("bar.warp.sync -1; // the other" ::: "memory");
        out[T] = tile[T - 11] + 1;
    }
}

// Lanes reach the one instruction in different rounds of a loop.
__global__ void across_rounds(const int* in, int* out, int rounds) {
#pragma unroll 1
    for (int round = 0; round < rounds; round++)
        if (round == in[T] % rounds) out[T] = __shfl_xor_sync(ALL, in[T], 1);
}

__global__ void after_different_barriers(const int* in, int* out) {
    __shared__ int tile[64];
    int value = in[T];
    if (value & 1) {
        tile[T] = value;
        asm volatile("barrier.sync 0; // one arm" ::: "memory");
        value = tile[63 - T];
    } else {
        tile[T] = -value;
        asm volatile("barrier.sync 0; // the other" ::: "memory");
    }
    out[T] = __shfl_xor_sync(ALL, value, 1);
}

// Only the middle phase parts the lanes.
__global__ void around_a_lock(const int* in, int* out) {
    __shared__ int lock, total;
    int value = __shfl_xor_sync(ALL, in[T], 1);
    if (T == 0) lock = total = 0;
    __syncthreads();
    while (atomicCAS(&lock, 0, 1)) {}
    __threadfence_block();
    *(volatile int*)&total += value;
    __threadfence_block();
    atomicExch(&lock, 0);
    value = __shfl_xor_sync(ALL, value, 2);
    __syncthreads();
    out[T] = total + __shfl_xor_sync(ALL, value, 4);
}

__global__ void lane_registers(unsigned* out) {
    unsigned* row = out + 6 * T;
    asm("mov.u32 %0, %%laneid; mov.u32 %1, %%lanemask_lt; mov.u32 %2, %%lanemask_le; mov.u32 %3, %%lanemask_ge;"
        : "=r"(row[0]), "=r"(row[1]), "=r"(row[2]), "=r"(row[3]));
    row[4] = warpSize;
    int threads = blockDim.x * blockDim.y * blockDim.z - T / 32 * 32;
    row[5] = __ballot_sync(threads < 32 ? (1u << threads) - 1 : ALL, 1);
}

__global__ void aggregated_increment(const int* keep, int* count, int* out) {
    if (!keep[T]) return;
    unsigned mask = __activemask();
    int leader = __ffs(mask) - 1, first = 0;
    if (LANE == leader) first = atomicAdd(count, __popc(mask));
    out[__shfl_sync(mask, first, leader) + __popc(mask & (1u << LANE) - 1)] = T;
}

__global__ void volatile_tail(const int* in, int* out) {
    __shared__ volatile int tile[64];
    tile[T] = in[T];
    __syncthreads();
    if (T < 32)
        for (int step = 32; step; step /= 2) {
            int sum = tile[T] + tile[T + step];
            __syncwarp();
            tile[T] = sum;
            __syncwarp();
        }
    if (T == 0) *out = tile[0];
}
