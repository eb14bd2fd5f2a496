// Warp matrix functions, for half, bfloat16 and 8-bit integers, in the shapes 16x16x16, 32x8x16 and 8x32x16,
// and for tf32 in 16x16x8.
#pragma once
#include "cuda_bf16.h"

namespace nvcuda { namespace wmma {
struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major { enum { __is_by_column }; };
struct col_major { enum { __is_by_column = 1 }; };
namespace precision { struct tf32; }
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int m, int n, int k, class Type, class Layout = void> struct fragment;
template <class Type, int count> struct __y_elements {
    typedef Type element_type, storage_element_type;
    enum { num_elements = count, num_storage_elements = count };
    alignas(4) Type x[count];
};
template <class Type, int count> __Y_METHOD void fill_fragment(__y_elements<Type, count>& f, typename __y::same<Type>::type v) {
    for (Type& each : f.x) each = v;
}

// Clang's builtins take registers as arrays of Word, and a layout only as a literal.
#define __Y_FACTOR_OF(use, m, n, k, Kind, Type, count, load) \
    template <class Layout> struct fragment<use, m, n, k, Kind, Layout> : __y_elements<Type, count> {}; \
    template <class Layout> __Y_METHOD void load_matrix_sync(fragment<use, m, n, k, Kind, Layout>& f, const Type* p, unsigned stride) { \
        Layout::__is_by_column ? load((int*)f.x, (const int*)p, stride, 1) : load((int*)f.x, (const int*)p, stride, 0); \
    }
#define __Y_SUM(m, n, k, Type) fragment<accumulator, m, n, k, Type>
#define __Y_ACCUMULATOR_OF(m, n, k, Type, Word, load, store) \
    template <> struct __Y_SUM(m, n, k, Type) : __y_elements<Type, 8> {}; \
    __Y_DEVICE void load_matrix_sync(__Y_SUM(m, n, k, Type)& f, const Type* p, unsigned stride, layout_t layout) { \
        layout ? load((Word*)f.x, (const Word*)p, stride, 1) : load((Word*)f.x, (const Word*)p, stride, 0); \
    } \
    __Y_DEVICE void store_matrix_sync(Type* p, const __Y_SUM(m, n, k, Type)& f, unsigned stride, layout_t layout) { \
        layout ? store((Word*)p, (Word*)f.x, stride, 1) : store((Word*)p, (Word*)f.x, stride, 0); \
    }
#define __Y_STEP(multiply, OfD, OfC, layouts) \
    if (2 * OfA::__is_by_column + OfB::__is_by_column == layouts) \
        multiply((OfD*)d.x, (const int*)a.x, (const int*)b.x, (const OfC*)c.x, layouts, 0);
#define __Y_MULTIPLY_OF(m, n, k, Type, Out, OfD, In, OfC, multiply) \
    template <class OfA, class OfB> __Y_METHOD void mma_sync(__Y_SUM(m, n, k, Out)& d, const fragment<matrix_a, m, n, k, Type, OfA>& a, \
                                                         const fragment<matrix_b, m, n, k, Type, OfB>& b, const __Y_SUM(m, n, k, In)& c) { \
        __Y_STEP(multiply, OfD, OfC, 0) __Y_STEP(multiply, OfD, OfC, 1) __Y_STEP(multiply, OfD, OfC, 2) __Y_STEP(multiply, OfD, OfC, 3) \
    }
#define __Y_FACTOR(use, m, n, Type, ...) __Y_FACTOR_OF(use, m, n, 16, Type, Type, __VA_ARGS__)
#define __Y_ACCUMULATOR(m, n, ...) __Y_ACCUMULATOR_OF(m, n, 16, __VA_ARGS__)
#define __Y_MULTIPLY(m, n, ...) __Y_MULTIPLY_OF(m, n, 16, __VA_ARGS__)
#define __Y_SHAPES(kind) kind(16, 16, m16n16k16) kind(32, 8, m32n8k16) kind(8, 32, m8n32k16)

#define __Y_HALVES(m, n, shape) \
    __Y_FACTOR(matrix_a, m, n, half, 16, __hmma_##shape##_ld_a) __Y_FACTOR(matrix_b, m, n, half, 16, __hmma_##shape##_ld_b) \
    __Y_ACCUMULATOR(m, n, half, int, __hmma_##shape##_ld_c_f16, __hmma_##shape##_st_c_f16) \
    __Y_ACCUMULATOR(m, n, float, float, __hmma_##shape##_ld_c_f32, __hmma_##shape##_st_c_f32) \
    __Y_MULTIPLY(m, n, half, half, int, half, int, __hmma_##shape##_mma_f16f16) \
    __Y_MULTIPLY(m, n, half, half, int, float, float, __hmma_##shape##_mma_f16f32) \
    __Y_MULTIPLY(m, n, half, float, float, half, int, __hmma_##shape##_mma_f32f16) \
    __Y_MULTIPLY(m, n, half, float, float, float, float, __hmma_##shape##_mma_f32f32)
#define __Y_BYTES_AS(m, n, shape, Type, type) \
    __Y_FACTOR(matrix_a, m, n, Type, m / 2, __imma_##shape##_ld_a_##type) \
    __Y_FACTOR(matrix_b, m, n, Type, n / 2, __imma_##shape##_ld_b_##type) \
    __Y_MULTIPLY(m, n, Type, int, int, int, int, __imma_##shape##_mma_##type)
#define __Y_BYTES(m, n, shape) \
    __Y_ACCUMULATOR(m, n, int, int, __imma_##shape##_ld_c, __imma_##shape##_st_c_i32) \
    __Y_BYTES_AS(m, n, shape, signed char, s8) __Y_BYTES_AS(m, n, shape, unsigned char, u8)
#define __Y_BFLOATS(m, n, shape) \
    __Y_FACTOR(matrix_a, m, n, __nv_bfloat16, m / 2, __mma_bf16_##shape##_ld_a) \
    __Y_FACTOR(matrix_b, m, n, __nv_bfloat16, n / 2, __mma_bf16_##shape##_ld_b) \
    __Y_MULTIPLY(m, n, __nv_bfloat16, float, float, float, float, __mma_bf16_##shape##_mma_f32)
#if __CUDA_ARCH__ >= 700
__Y_SHAPES(__Y_HALVES)
#endif
#if __CUDA_ARCH__ >= 720
__Y_SHAPES(__Y_BYTES)
#endif
#if __CUDA_ARCH__ >= 800
__Y_SHAPES(__Y_BFLOATS)

__Y_DEVICE float __float_to_tf32(float x) {
    unsigned rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    return __uint_as_float(rounded);
}
__Y_FACTOR_OF(matrix_a, 16, 16, 8, precision::tf32, float, 4, __mma_tf32_m16n16k8_ld_a)
__Y_FACTOR_OF(matrix_b, 16, 16, 8, precision::tf32, float, 4, __mma_tf32_m16n16k8_ld_b)
__Y_ACCUMULATOR_OF(16, 16, 8, float, float, __mma_tf32_m16n16k8_ld_c, __mma_m16n16k8_st_c_f32)
__Y_MULTIPLY_OF(16, 16, 8, precision::tf32, float, float, float, float, __mma_tf32_m16n16k8_mma_f32)
#endif
} }
