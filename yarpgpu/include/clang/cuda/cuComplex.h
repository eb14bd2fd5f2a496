// Complex numbers, as pairs of floats or doubles.
#pragma once

#define __Y_COMPLEX(C, T, f) \
    typedef T##2 C; \
    static __Y_BOTH C make_##C(T real, T imaginary) { return {real, imaginary}; } \
    static __Y_BOTH T cuCreal##f(C a) { return a.x; } \
    static __Y_BOTH T cuCimag##f(C a) { return a.y; } \
    static __Y_BOTH T cuCabs##f(C a) { return hypot(a.x, a.y); } \
    static __Y_BOTH C cuConj##f(C a) { return {a.x, -a.y}; } \
    static __Y_BOTH C cuCadd##f(C a, C b) { return {a.x + b.x, a.y + b.y}; } \
    static __Y_BOTH C cuCsub##f(C a, C b) { return {a.x - b.x, a.y - b.y}; } \
    static __Y_BOTH C cuCmul##f(C a, C b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; } \
    static __Y_BOTH C cuCfma##f(C a, C b, C c) { return cuCadd##f(cuCmul##f(a, b), c); } \
    static __Y_BOTH C cuCdiv##f(C a, C b) { \
        T length = cuCabs##f(b); \
        C turned = cuCmul##f(a, {b.x / length, -b.y / length}); \
        return {turned.x / length, turned.y / length}; \
    }
__Y_COMPLEX(cuFloatComplex, float, f) __Y_COMPLEX(cuDoubleComplex, double, )
typedef cuFloatComplex cuComplex;
static __Y_BOTH cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
static __Y_BOTH cuDoubleComplex cuComplexFloatToDouble(cuComplex a) { return {a.x, a.y}; }
static __Y_BOTH cuComplex cuComplexDoubleToFloat(cuDoubleComplex a) { return {(float)a.x, (float)a.y}; }
