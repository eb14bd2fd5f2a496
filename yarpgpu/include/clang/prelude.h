// What CUDA source may use without an include. Clang reads this before every file.
//
// Names that start with __y are these headers' own. Functions have no debug information, so a fault inside one is
// The headers that a file includes come after its macros, so they use no name that is all capitals, such as N or T.
// reported at the line that called it.
#pragma once

#define __CUDACC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 0
#define __CUDACC_VER_BUILD__ 0
#define CUDART_VERSION 12000

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((device))
#define __grid_constant__ __attribute__((grid_constant))
#define __forceinline__ __inline__ __attribute__((always_inline))
#define __inline_hint__ __inline__
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))

#define __Y_INLINE __inline__ __attribute__((always_inline, nodebug))
#define __Y_METHOD __device__ __Y_INLINE
#define __Y_DEVICE static __Y_METHOD
#define __Y_BOTH __host__ __Y_METHOD

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef long clock_t;
#define NULL __null

namespace __y {
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
template <bool, class T = void> struct only_if {};
template <class T> struct only_if<true, T> { typedef T type; };
template <class T> struct room {
    alignas(T) char bytes[sizeof(T)];
    __Y_METHOD T& held() { return (T&)bytes; }
};
template <class To, class From> __Y_BOTH To bits(From x) { return __builtin_bit_cast(To, x); }
}

#include "builtin/vectors.h"
#include "builtin/system.h"
#include "builtin/integers.h"
#include "builtin/floats.h"
#include "builtin/atomics.h"
#include "builtin/warps.h"
#include "builtin/textures.h"
#include "math/library.h"
