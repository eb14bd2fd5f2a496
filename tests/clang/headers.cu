// Calls what the headers declare. Each kernel writes one row of results for each thread.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

namespace cg = cooperative_groups;

struct Row {
    unsigned long long* at;
    template <class T> __device__ Row& operator,(T value) {
        unsigned long long all = 0;
        memcpy(&all, &value, sizeof value);
        return *at++ = all, *this;
    }
};
#define KERNEL(name, T) \
    __device__ void name##_row(Row row, T a, T b, T c); \
    extern "C" __global__ void name(const T* in, unsigned long long* out) { \
        int i = blockIdx.x * blockDim.x + threadIdx.x; \
        name##_row({out + 256 * i}, in[3 * i], in[3 * i + 1], in[3 * i + 2]); \
    } \
    __device__ void name##_row(Row row, T a, T b, T c)
#define MODES(f, ...) f##_rn(__VA_ARGS__), f##_rz(__VA_ARGS__), f##_rd(__VA_ARGS__), f##_ru(__VA_ARGS__)
#define WIDTHS(f, ...) f##2(__VA_ARGS__), f##4(__VA_ARGS__)
#define SIGNS(f) WIDTHS(f##s, a, b), WIDTHS(f##u, a, b)

KERNEL(integers, unsigned) {
    int s = a, t = b;
    unsigned long long wide = (unsigned long long)a << 32 | b;
    row, __popc(a), __popcll(wide), __clz(a), __clzll(wide), __ffs(a), __ffsll(wide), __brev(a), __brevll(wide),
        __hadd(s, t), __rhadd(s, t), __uhadd(a, b), __urhadd(a, b), __byte_perm(a, b, c), __mulhi(s, t), __umulhi(a, b),
        __mul64hi(wide, ~wide), __umul64hi(wide, ~wide), __mul24(s, t), __umul24(a, b), __sad(s, t, c), __usad(a, b, c),
        __funnelshift_l(a, b, c), __funnelshift_lc(a, b, c), __funnelshift_r(a, b, c), __funnelshift_rc(a, b, c),
        __dp4a(s, t, (int)c), __dp4a(a, b, c), __dp2a_lo(s, t, (int)c), __dp2a_hi(a, b, c), min(s, b), max(s, t), abs(s),
        MODES(__int2float, s), MODES(__uint2float, a), MODES(__ll2float, wide), MODES(__ull2double, wide),
        SIGNS(__vavg), SIGNS(__vabsdiff), SIGNS(__vmin), SIGNS(__vmax), SIGNS(__vsad), SIGNS(__vcmplt), SIGNS(__vcmpge),
        SIGNS(__vsetle), SIGNS(__vsetgt), WIDTHS(__vadd, a, b), WIDTHS(__vsub, a, b), WIDTHS(__vaddss, a, b),
        WIDTHS(__vaddus, a, b), WIDTHS(__vsubss, a, b), WIDTHS(__vsubus, a, b), WIDTHS(__vcmpeq, a, b),
        WIDTHS(__vsetne, a, b), WIDTHS(__vhaddu, a, b), WIDTHS(__vabs, a), WIDTHS(__vabsss, a), WIDTHS(__vneg, a),
        WIDTHS(__vnegss, a);
}

KERNEL(floats, float) {
    double x = a * 1.0000001, y = b;
    float whole;
    int exponent;
    cuComplex z = cuCmulf(make_cuComplex(a, 2), cuConjf(make_cuComplex(4, 8)));
    row, MODES(__fadd, a, b), MODES(__fsub, a, b), MODES(__fmul, a, b), MODES(__fdiv, a, b), MODES(__fmaf, a, b, c),
        MODES(__frcp, a), MODES(__fsqrt, fabsf(a)), MODES(__dadd, x, y), MODES(__ddiv, x, y), MODES(__float2int, a),
        MODES(__float2uint, a), MODES(__float2ll, a), MODES(__double2int, x), MODES(__double2float, x), __saturatef(a),
        __double2hiint(x), __hiloint2double(__double2hiint(x), __double2loint(y)), fminf(a, b), max(a, y), roundf(a),
        lroundf(a), llrint(x), modff(a, &whole), whole, frexp(x, &exponent), exponent, ilogbf(a), (bool)signbit(a),
        (bool)isfinite(a), __expf(-fabsf(a)), __log2f(fabsf(a)), __fdividef(a, 4), cuCrealf(z), cuCimagf(z);
}

#define SHORT_FLOATS(H, H2, name) \
    H x = a, y = b, z = c; \
    H2 p = __halves2##name##2(x, y), q = __floats2##name##2_rn(c, a); \
    row, MODES(__float2##name, a), MODES(__int2##name, (int)(a * 1e3f)), MODES(__##name##2int, x), __##name##2short_rz(x), \
        x + y, x - y, x * y, -x, __habs(x), __hfma(x, y, z), __hadd_sat(x, y), __hmin(x, y), __hmax_nan(x, y), x < y, \
        __hgeu(x, y), __hisinf(x), hfloor(x), hrint(x), p + q, __hmul2(p, q), __hfma2(p, q, p), __hlt2(p, q), \
        __hbge2(p, q), __lowhigh2highlow(p), __highs2##name##2(p, q), __##name##22float2(p), __shfl_down_sync(~0u, x, 3);
KERNEL(halves, float) { SHORT_FLOATS(__half, __half2, half) }
KERNEL(bfloats, float) { SHORT_FLOATS(__nv_bfloat16, __nv_bfloat162, bfloat16) }

KERNEL(groups, unsigned) {
    __shared__ unsigned staged[64], total[4];
    auto block = cg::this_thread_block();
    auto tile = cg::tiled_partition<8>(block);
    auto side = cg::binary_partition(cg::tiled_partition<32>(block), a & 4);
    cg::thread_group four = cg::tiled_partition(block, 4);
    int all;
    staged[block.thread_rank()] = a, total[threadIdx.x % 4] = 0;
    cg::sync(block);
    atomicMax(total, a), atomicMin((int*)total + 1, (int)a), atomicSub_block(total + 2, a), atomicXor_system(total + 3, a);
    row, __syncthreads_count(a & 1), total[0], total[1], total[2], total[3], staged[63 - threadIdx.x],
        __shfl_sync(~0u, a * 1.5, b, 16), __shfl_up_sync(~0u, (long long)a << 9, 3, 8), __shfl_xor_sync(~0u, (float)a, 5),
        __ballot_sync(~0u, a & 1), __match_any_sync(~0u, a & 3), __match_all_sync(~0u, blockIdx.x, &all), all,
        tile.shfl_down(a, 3), tile.shfl_up(a, 2), tile.shfl_xor(a, 6), tile.ballot(a & 1), tile.match_any(a & 1),
        (unsigned)tile.meta_group_size(), cg::reduce(tile, a, cg::less<unsigned>()), cg::exclusive_scan(tile, a),
        (unsigned)side.size(), (unsigned)side.thread_rank(), side.shfl(a, 0), side.ballot(b & 1),
        cg::reduce(side, a, cg::bit_xor<unsigned>()), (unsigned)four.size(), (unsigned)four.thread_rank();
}

extern "C" __global__ void copies(const float* in, float* out) {
    __shared__ float staged[64];
    __pipeline_memcpy_async(staged + threadIdx.x, in + threadIdx.x, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    __stcg(out + threadIdx.x, staged[63 - threadIdx.x] + __ldg(in) + __ldcv((const float2*)in).y);
}

#ifdef FOR_GPU
#include <mma.h>
using namespace nvcuda;

template <class In, class Out, int M, int N> __global__ void multiply(const In* a, const In* b, Out* c) {
    wmma::fragment<wmma::matrix_a, M, N, 16, In, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, M, N, 16, In, wmma::col_major> right;
    wmma::fragment<wmma::accumulator, M, N, 16, Out> sum;
    wmma::fill_fragment(sum, 0);
    wmma::load_matrix_sync(left, a, 16), wmma::load_matrix_sync(right, b, 16);
    wmma::mma_sync(sum, left, right, sum);
    wmma::store_matrix_sync(c, sum, N, wmma::mem_row_major);
}
template __global__ void multiply<half, float, 16, 16>(const half*, const half*, float*);
template __global__ void multiply<half, half, 32, 8>(const half*, const half*, half*);
template __global__ void multiply<signed char, int, 8, 32>(const signed char*, const signed char*, int*);
#if __CUDA_ARCH__ >= 800
template __global__ void multiply<nv_bfloat16, float, 32, 8>(const nv_bfloat16*, const nv_bfloat16*, float*);
#endif

__global__ void images(cudaTextureObject_t texture, cudaSurfaceObject_t surface, float x, half* sums) {
    float4 sampled = tex3D<float4>(texture, x, x, x);
    sampled.x += tex1Dfetch<int>(texture, 1) + tex2D<uchar4>(texture, x, x).w + tex1D<short>(texture, x);
    sampled.y += tex2DLayered<float>(texture, x, x, 2) + tex2DLod<float2>(texture, x, x, 1).y;
    sampled.w += tex1DLayeredLod<int>(texture, x, 1, x) + texCubemap<float>(texture, x, x, x) + tex3DLod<float>(texture, x, x, x, 1);
    sampled.w += texCubemapLayeredLod<float>(texture, x, x, x, 1, x) + tex2Dgather<float4>(texture, x, x, x).w;
    sampled.w += tex2DGrad<float>(texture, x, x, {x, 0}, {0, x}) + surf1DLayeredread<int>(surface, 0, 1);
    surf2DLayeredwrite(x, surface, 0, 1, 2);
    sampled.z += surf2Dread<unsigned char>(surface, 0, 1) + surf3Dread<float2>(surface, 0, 1, 2, cudaBoundaryModeZero).y;
    cg::this_grid().sync();
    surf2Dwrite(sampled, surface, 16, 1, cudaBoundaryModeClamp);
    surf1Dwrite((short)x, surface, 2);
    atomicAdd(sums, half(x)), atomicAdd((half2*)sums, half2(x, x));
    sums[2] = sinf(x) + powf(x, x) + tgamma((double)x) + erfinvf(x) + fmodf(x, 3) + tan((double)x);
}
#endif
