#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>
#include <mma.h>

#include "common.cuh"

namespace cg = cooperative_groups;

// 3 x 64: race in out
KERNEL(steps_across_the_grid) {
    for (int step = 0; step < n / 2048; step++) {
        out[I] += in[I];  // here
        cg::this_grid().sync();
        int v = out[(I + 64) % 192];  // here
        EITHER(__syncthreads(), cg::this_grid().sync());
        out[I] = v;  // here
    }
}

// 1 x 64: race in s
KERNEL(tiles_too_small) {
    __shared__ int s[64];
    auto tile = cg::tiled_partition<EITHER(8, 16)>(cg::this_thread_block());
    s[T] = in[T];  // here
    tile.sync();
    out[T] = s[T ^ 15];  // here
}

// 1 x 64: race in s
KERNEL(copy_not_awaited) {
    __shared__ int s[2][64];
    for (int stage = 0; stage < 2; stage++) {
        unsigned to = __cvta_generic_to_shared(&s[stage][T]);
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(in + stage * 64 + T) : "memory");  // here
        asm volatile("cp.async.commit_group;" ::: "memory");
    }
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    out[T] = s[0][63 - T];
    MEND(asm volatile("cp.async.wait_all;" ::: "memory"));
    __syncthreads();
    out[64 + T] = s[1][63 - T];  // here
}

// 1 x 64: race in a, found by default
KERNEL(fragments_loaded_early) {
    using namespace nvcuda::wmma;
    __shared__ __align__(32) __half a[256];
    __shared__ __align__(32) float c[2][256];
    for (int i = T; i < 256; i += 64) a[i] = __float2half(in[i] % 4);  // here
    MEND(__syncthreads());
    fragment<matrix_a, 16, 16, 16, __half, row_major> left;
    fragment<matrix_b, 16, 16, 16, __half, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0);
    load_matrix_sync(left, a, 16), load_matrix_sync(right, a, 16);  // here
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c[T / 32], sum, 16, mem_row_major);
    __syncwarp();
    out[T] = c[T / 32][LANE * 8];
}

// 1 x 64: race in rows, found by default
KERNEL(matrix_loaded_early) {
    __shared__ __align__(16) int rows[64];
    rows[T] = in[T];  // here
    EITHER(__syncwarp(), __syncthreads());
    unsigned from = __cvta_generic_to_shared(rows + (T < 32) * 32 + T % 8 * 4), v;
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(v) : "r"(from) : "memory");  // here
    out[T] = v;
}

// 2 x 128: correct
KERNEL(reduce_over_tiles) {
    __shared__ int sums[8];
    auto block = cg::this_thread_block();
    auto tile = cg::tiled_partition<16>(block);
    int v = cg::reduce(tile, in[I], cg::plus<int>());
    if (tile.thread_rank() == 0) sums[tile.meta_group_rank()] = v;
    block.sync();
    out[I] = sums[T % 8];
}

// 2 x 64: correct
KERNEL(reduce_over_those_present) {
    if (in[I] % 3) {
        auto present = cg::coalesced_threads();
        int v = cg::reduce(present, in[I], cg::plus<int>());
        if (present.thread_rank() == 0) atomicAdd(out, v);
    }
}

// 1 x 128: correct
KERNEL(tiles_of_two_warps) {
    __shared__ cg::block_tile_memory<128> memory;
    __shared__ int s[128];
    auto tile = cg::tiled_partition<64>(cg::this_thread_block(memory));
    s[T] = in[T];
    tile.sync();
    out[T] = cg::reduce(tile, s[T ^ 63], cg::plus<int>());
}

#define BARRIER(how, number, threads) asm volatile("bar." #how " %0, %1;" ::"r"(number), "n"(threads) : "memory")

// 2 x 128: race in s, found by default
KERNEL(named_barriers_for_halves) {
    __shared__ int s[128];
    s[T] = in[I];  // here
    BARRIER(sync, 1 + T / 64, 64);
    out[I] = s[T ^ EITHER(127, 63)];  // here
}

// 2 x 96: race in s, found by default
KERNEL(producer_and_consumers) {
    __shared__ int s[32];
    for (int round = 0; round < n / 1024; round++) {
        if (T < 32) {
            s[T] = in[round * 32 + T];  // here
            BARRIER(arrive, 1, 96);
            BARRIER(sync, 2, 96);
        } else {
            BARRIER(sync, 1, 96);
            MEND(out[I] += s[31 - LANE]);
            BARRIER(arrive, 2, 96);
            EITHER(out[I] += s[31 - LANE], );  // here
        }
    }
}
