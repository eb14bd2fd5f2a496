// The math library under its C and C++ names. It keeps the error bounds of the CUDA programming guide.

// Rounding errors are accounted for step by step, so no multiply may be fused unasked.
#pragma STDC FP_CONTRACT OFF
namespace __y {
#include "pairs.h"
#include "coefficients.h"
#include "exponentials.h"
#include "angles.h"
#include "special.h"
#include "exact.h"

// `double`, for numbers. As in C++, an integer or a mix of types is computed in double.
template <class A, class B = A> using promoted =
    typename only_if<(__is_arithmetic(A) || __is_enum(A)) && (__is_arithmetic(B) || __is_enum(B)), double>::type;
}
#pragma STDC FP_CONTRACT DEFAULT

#ifdef __Y_FAST_MATH
#define __Y_OR_FAST(name) __##name##f
#else
#define __Y_OR_FAST(name) __y::name
#endif

#define __Y_STD(name) namespace std { using ::name; using ::name##f; }
#define __Y_UNARY_AS(name, for_float, for_double) \
    __Y_DEVICE float name##f(float x) { return for_float(x); } \
    __Y_DEVICE float name(float x) { return name##f(x); } \
    __Y_DEVICE double name(double x) { return for_double(x); } \
    template <class A> __Y_DEVICE __y::promoted<A> name(A x) { return name((double)x); } \
    __Y_STD(name)
#define __Y_BINARY_AS(name, for_float, for_double) \
    __Y_DEVICE float name##f(float x, float y) { return for_float(x, y); } \
    __Y_DEVICE float name(float x, float y) { return name##f(x, y); } \
    __Y_DEVICE double name(double x, double y) { return for_double(x, y); } \
    template <class A, class B> __Y_DEVICE __y::promoted<A, B> name(A x, B y) { return name((double)x, (double)y); } \
    __Y_STD(name)
#define __Y_UNARY(name) __Y_UNARY_AS(name, __y::name, __y::name)
#define __Y_BINARY(name) __Y_BINARY_AS(name, __y::name, __y::name)
#define __Y_FAST(name) __Y_UNARY_AS(name, __Y_OR_FAST(name), __y::name)
#define __Y_NATIVE(name) __Y_UNARY_AS(name, __builtin_##name##f, __builtin_##name)

__Y_NATIVE(fabs) __Y_NATIVE(sqrt) __Y_NATIVE(floor) __Y_NATIVE(ceil) __Y_NATIVE(trunc) __Y_NATIVE(rint)
__Y_NATIVE(nearbyint) __Y_UNARY(round) __Y_UNARY(logb) __Y_UNARY(cbrt) __Y_UNARY(rcbrt)
__Y_FAST(exp) __Y_FAST(exp10) __Y_UNARY(exp2) __Y_UNARY(expm1) __Y_FAST(log) __Y_FAST(log2) __Y_FAST(log10)
__Y_UNARY(log1p) __Y_FAST(sin) __Y_FAST(cos) __Y_FAST(tan) __Y_UNARY(sinpi) __Y_UNARY(cospi)
__Y_UNARY(asin) __Y_UNARY(acos) __Y_UNARY(atan) __Y_UNARY(sinh) __Y_UNARY(cosh) __Y_UNARY(tanh)
__Y_UNARY(asinh) __Y_UNARY(acosh) __Y_UNARY(atanh) __Y_UNARY(erf) __Y_UNARY(erfc) __Y_UNARY(erfcx) __Y_UNARY(normcdf)
__Y_UNARY(erfinv) __Y_UNARY(erfcinv) __Y_UNARY(normcdfinv) __Y_UNARY(lgamma) __Y_UNARY(tgamma)
__Y_BINARY(atan2) __Y_BINARY(fmod) __Y_BINARY(remainder) __Y_BINARY(fdim) __Y_BINARY(nextafter)
__Y_BINARY_AS(fmin, __builtin_fminf, __builtin_fmin) __Y_BINARY_AS(fmax, __builtin_fmaxf, __builtin_fmax)
__Y_BINARY_AS(copysign, __builtin_copysignf, __builtin_copysign)
__Y_BINARY_AS(pow, __Y_OR_FAST(pow), __y::pow)
__Y_DEVICE float rsqrt(float x) { return rsqrtf(x); }
__Y_DEVICE double rsqrt(double x) { return __y::rsqrt(x); }
template <class A> __Y_DEVICE __y::promoted<A> rsqrt(A x) { return rsqrt((double)x); }
__Y_DEVICE float fdividef(float x, float y) { return x / y; }

// The rest, for T. `f` is the end of their names.
#define __Y_LENGTH(T, name, inverse, parameters, ...) \
    __Y_DEVICE T name parameters { T all[] = {__VA_ARGS__}; return __y::length<inverse>(sizeof all / sizeof(T), all); }
#define __Y_LENGTHS(T, f, r, inverse) \
    __Y_LENGTH(T, r##hypot##f, inverse, (T a, T b), a, b) __Y_LENGTH(T, r##norm3d##f, inverse, (T a, T b, T c), a, b, c) \
    __Y_LENGTH(T, r##norm4d##f, inverse, (T a, T b, T c, T d), a, b, c, d) \
    __Y_DEVICE T r##norm##f(int count, const T* x) { return __y::length<inverse>(count, x); }
#define __Y_OTHERS(T, f) \
    __Y_LENGTHS(T, f, , false) __Y_LENGTHS(T, f, r, true) \
    __Y_DEVICE T fma##f(T a, T b, T c) { return __y::mad(a, b, c); } \
    __Y_DEVICE void sincos##f(T x, T* s, T* c) { *s = sin(x), *c = cos(x); } \
    __Y_DEVICE void sincospi##f(T x, T* s, T* c) { *s = sinpi(x), *c = cospi(x); } \
    __Y_DEVICE T frexp##f(T x, int* exponent) { return __y::frexp(x, exponent); } \
    __Y_DEVICE T ldexp##f(T x, int n) { return __y::ldexp(x, n); } \
    __Y_DEVICE T scalbn##f(T x, int n) { return __y::ldexp(x, n); } \
    __Y_DEVICE T scalbln##f(T x, long n) { return __y::ldexp(x, n); } \
    __Y_DEVICE int ilogb##f(T x) { return __y::ilogb(x); } \
    __Y_DEVICE T modf##f(T x, T* whole) { return __y::modf(x, whole); } \
    __Y_DEVICE T remquo##f(T x, T y, int* low_bits) { return __y::remquo(x, y, low_bits); } \
    __Y_DEVICE long lrint##f(T x) { return rint(x); } \
    __Y_DEVICE long long llrint##f(T x) { return rint(x); } \
    __Y_DEVICE long lround##f(T x) { return round(x); } \
    __Y_DEVICE long long llround##f(T x) { return round(x); }
__Y_OTHERS(float, f) __Y_OTHERS(float, ) __Y_OTHERS(double, )
template <class A, class B> __Y_DEVICE __y::promoted<A, B> hypot(A x, B y) { return hypot((double)x, (double)y); }
template <class A, class B, class C> __Y_DEVICE __y::promoted<__y::promoted<A, B>, C> fma(A a, B b, C c) {
    return fma((double)a, (double)b, (double)c);
}
template <class A> __Y_DEVICE __y::promoted<A> ldexp(A x, int n) { return ldexp((double)x, n); }
__Y_DEVICE float nanf(const char*) { return __builtin_nanf(""); }
__Y_DEVICE double nan(const char*) { return __builtin_nan(""); }

#define __Y_TESTS(T, f) \
    __Y_DEVICE bool isnan(T x) { return x != x; } \
    __Y_DEVICE bool isinf(T x) { return fabs(x) == __builtin_inff(); } \
    __Y_DEVICE bool isfinite(T x) { return fabs(x) < __builtin_inff(); } \
    __Y_DEVICE bool signbit(T x) { return __y::is_negative(x); } \
    __Y_DEVICE int __isnan##f(T x) { return isnan(x); } \
    __Y_DEVICE int __isinf##f(T x) { return isinf(x); } \
    __Y_DEVICE int __finite##f(T x) { return isfinite(x); } \
    __Y_DEVICE T abs(T x) { return fabs(x); }
__Y_TESTS(float, f) __Y_TESTS(double, )
#define __Y_FLOAT_EXTREMES(R, A, B) \
    static __Y_BOTH R min(A a, B b) { return __builtin_elementwise_minnum((R)a, (R)b); } \
    static __Y_BOTH R max(A a, B b) { return __builtin_elementwise_maxnum((R)a, (R)b); }
__Y_FLOAT_EXTREMES(float, float, float) __Y_FLOAT_EXTREMES(double, double, double)
__Y_FLOAT_EXTREMES(double, float, double) __Y_FLOAT_EXTREMES(double, double, float)

__Y_STD(hypot) __Y_STD(fma) __Y_STD(frexp) __Y_STD(ldexp) __Y_STD(scalbn) __Y_STD(scalbln) __Y_STD(ilogb) __Y_STD(modf)
__Y_STD(remquo) __Y_STD(lrint) __Y_STD(llrint) __Y_STD(lround) __Y_STD(llround) __Y_STD(nan)
namespace std { using ::abs; using ::isnan; using ::isinf; using ::isfinite; using ::signbit; using ::size_t; }
