#include <assert.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;
#define T threadIdx.x

__global__ void halves(const float* a, const float* b, float* out) {
    __half x = a[T], y = b[T];
    __half2 pair = __hmul2(__halves2half2(x, y), __halves2half2(y, y));
    __nv_bfloat16 coarse = a[T];
    float* row = out + 6 * T;
    row[0] = x + y, row[1] = __low2float(pair), row[2] = __high2float(pair), row[3] = x < y;
    row[4] = __shfl_xor_sync(~0u, x, 1), row[5] = coarse * __nv_bfloat16(-2.0f);
}

__global__ void maths(const double* in, double* out) {
    double x = in[T], *row = out + 4 * T;
    row[0] = sin(x), row[1] = pow(x, 0.3), row[2] = cosf(x), row[3] = expf(-1 / (float)x);
}

#if !defined(__CUDACC_RTC__) || defined(__CUDACC_RTC_INT128__)
__global__ void wide_integers(const unsigned long long* in, unsigned long long* out) {
    unsigned __int128 product = (unsigned __int128)in[T] * in[T + 1] + in[T + 2];
    out[3 * T] = product, out[3 * T + 1] = product >> 64, out[3 * T + 2] = product % (in[T + 3] | 1);
}
#endif

__global__ void tiles(const int* in, int* out) {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    int value = in[T], *row = out + 6 * T;
    row[0] = cg::reduce(tile, value, cg::plus<int>());
    row[1] = cg::reduce(tile, (float)value, cg::greater<float>());
    row[2] = cg::inclusive_scan(tile, value);
    row[3] = tile.shfl(value, 5);
    row[4] = tile.ballot(value & 1);
    tile.sync();
    out[6 * cg::this_grid().thread_rank() + 5] = 10 * tile.meta_group_rank() + tile.thread_rank();
}

__global__ void partitions(const int* in, int* out) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    auto group = cg::labeled_partition(warp, in[T] % 3);
    out[2 * T] = cg::reduce(group, in[T], cg::plus<int>());
    out[2 * T + 1] = group.thread_rank();
}

__global__ void tiles_of_several_warps(const int* in, int* out) {
    __shared__ cg::block_tile_memory<128> scratch;
    auto tile = cg::tiled_partition<64>(cg::this_thread_block(scratch));
    out[T] = cg::reduce(tile, in[T], cg::plus<int>());
}

__global__ void heap(const int* counts, int* sums) {
    int count = counts[T], *own = (int*)malloc(count * sizeof(int)), sum = 0;
    memset(own, 0, count * sizeof(int));
    for (int i = 0; i < count; i++) own[i * 7 % count] += i;
    for (int i = 0; i < count; i++) sum += own[i];
    assert(sum >= 0);
    free(own);
    free(nullptr);
    void* aligned = __nv_aligned_device_malloc(count, 128);
    assert(aligned && (size_t)aligned % 128 == 0);
    free(aligned);
    sums[T] = malloc(1ull << 50) ? -1 : sum;
}
