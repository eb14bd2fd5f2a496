// A 16-bit float __Y_H, its pair __Y_H2, and their functions. cuda_fp16.h and cuda_bf16.h each include this, with
// __Y_NUMBER as Clang's own type, and __Y_NAMED to put the type's word into a name.

#define __Y_RAW(name) __Y_RAW_OF(name)
#define __Y_RAW_OF(name) name##_raw
struct __Y_RAW(__Y_H) { unsigned short x; };
struct __align__(4) __Y_RAW(__Y_H2) { unsigned short x, y; };

struct __Y_H {
    __Y_NUMBER __x;
    __Y_H() = default;
    template <class Number, class = __y::promoted<Number>> __Y_BOTH constexpr __Y_H(Number x) : __x((__Y_NUMBER)x) {}
    __Y_BOTH __Y_H(__Y_RAW(__Y_H) raw) : __x(__y::bits<__Y_NUMBER>(raw)) {}
    __Y_BOTH constexpr operator float() const { return (float)__x; }
    __Y_BOTH operator float() const volatile { return (float)__x; }
#define __Y_SATURATED(Whole, low, high) \
    __Y_BOTH explicit operator Whole() const { return min(max((int)(float)__x, low), high); }
    __Y_SATURATED(char, -128, 127) __Y_SATURATED(signed char, -128, 127) __Y_SATURATED(unsigned char, 0, 255)
    __Y_SATURATED(short, -32768, 32767) __Y_SATURATED(unsigned short, 0, 65535)
    __Y_BOTH operator __Y_RAW(__Y_H)() const { return __y::bits<__Y_RAW(__Y_H)>(__x); }
};
struct __align__(4) __Y_H2 {
    __Y_H x, y;
    __Y_H2() = default;
    __Y_BOTH constexpr __Y_H2(__Y_H x, __Y_H y) : x(x), y(y) {}
    __Y_BOTH __Y_H2(__Y_RAW(__Y_H2) raw) : __Y_H2(__y::bits<__Y_H2>(raw)) {}
    __Y_BOTH operator __Y_RAW(__Y_H2)() const { return __y::bits<__Y_RAW(__Y_H2)>(*this); }
};

// Conversions. A directed rounding is the nearest value, or else its neighbour.
#define __Y_TO(Result, before, after, parameters, ...) \
    static __Y_BOTH Result __Y_NAMED(before, after) parameters { return __VA_ARGS__; }
__Y_TO(short, __, _as_short, (__Y_H h), __y::bits<short>(h))
__Y_TO(unsigned short, __, _as_ushort, (__Y_H h), __y::bits<unsigned short>(h))
__Y_TO(__Y_H, __short_as_, , (short all), __y::bits<__Y_H>(all))
__Y_TO(__Y_H, __ushort_as_, , (unsigned short all), __y::bits<__Y_H>(all))
template <class Type> __Y_BOTH __Y_H __Y_NAMED(__y_round_to_, )(Type x, bool up) {
    __Y_H near = x;
    bool is_wrong_side = up ? (float)near < x : (float)near > x;
    short all = __y::bits<short>(near);
    return __y::bits<__Y_H>((short)(all + is_wrong_side * (up == (all >= 0) ? 1 : -1)));
}
#define __Y_FROM(from, Type, Exact) \
    __Y_TO(__Y_H, from, _rn, (Type x), (Exact)x) \
    __Y_TO(__Y_H, from, _rz, (Type x), __Y_NAMED(__y_round_to_, )((Exact)x, x < 0)) \
    __Y_TO(__Y_H, from, _rd, (Type x), __Y_NAMED(__y_round_to_, )((Exact)x, false)) \
    __Y_TO(__Y_H, from, _ru, (Type x), __Y_NAMED(__y_round_to_, )((Exact)x, true))
__Y_FROM(__float2, float, float) __Y_FROM(__short2, short, float) __Y_FROM(__ushort2, unsigned short, float)
__Y_FROM(__int2, int, double) __Y_FROM(__uint2, unsigned, double)
__Y_TO(__Y_H, __ll2, _rn, (__y::i64 x), x) __Y_TO(__Y_H, __ull2, _rn, (__y::u64 x), x)
__Y_TO(__Y_H, __float2, , (float x), x) __Y_TO(__Y_H, __double2, , (double x), x) __Y_TO(float, __, 2float, (__Y_H h), h)
#define __Y_TO_WHOLE(m) \
    __Y_TO(int, __, 2int_##m, (__Y_H h), __float2int_##m(h)) __Y_TO(unsigned, __, 2uint_##m, (__Y_H h), __float2uint_##m(h)) \
    __Y_TO(__y::i64, __, 2ll_##m, (__Y_H h), __float2ll_##m(h)) __Y_TO(__y::u64, __, 2ull_##m, (__Y_H h), __float2ull_##m(h)) \
    __Y_TO(short, __, 2short_##m, (__Y_H h), min(max(__float2int_##m(h), -32768), 32767)) \
    __Y_TO(unsigned short, __, 2ushort_##m, (__Y_H h), min(__float2uint_##m(h), 65535u))
__Y_TO_WHOLE(rn) __Y_TO_WHOLE(rz) __Y_TO_WHOLE(rd) __Y_TO_WHOLE(ru)

__Y_TO(__Y_H2, make_, 2, (__Y_H x, __Y_H y), {x, y}) __Y_TO(__Y_H2, __halves2, 2, (__Y_H x, __Y_H y), {x, y})
__Y_TO(__Y_H2, __floats2, 2_rn, (float x, float y), {x, y}) __Y_TO(__Y_H2, __float2, 2_rn, (float x), {x, x})
__Y_TO(__Y_H2, __float22, 2_rn, (float2 v), {v.x, v.y}) __Y_TO(float2, __, 22float2, (__Y_H2 v), {v.x, v.y})
__Y_TO(__Y_H, __low2, , (__Y_H2 v), v.x) __Y_TO(__Y_H, __high2, , (__Y_H2 v), v.y)
__Y_TO(__Y_H2, __low2, 2, (__Y_H2 v), {v.x, v.x}) __Y_TO(__Y_H2, __high2, 2, (__Y_H2 v), {v.y, v.y})
__Y_TO(__Y_H2, __lows2, 2, (__Y_H2 a, __Y_H2 b), {a.x, b.x}) __Y_TO(__Y_H2, __highs2, 2, (__Y_H2 a, __Y_H2 b), {a.y, b.y})
static __Y_BOTH float __low2float(__Y_H2 v) { return v.x; }
static __Y_BOTH float __high2float(__Y_H2 v) { return v.y; }
static __Y_BOTH __Y_H2 __lowhigh2highlow(__Y_H2 v) { return {v.y, v.x}; }

// Each of these defines a function of single values, and the one that applies it to both halves of pairs.
#define __Y_EACH1(one, two, ...) \
    static __Y_BOTH __Y_H one(__Y_H a) { return __VA_ARGS__; } \
    static __Y_BOTH __Y_H2 two(__Y_H2 a) { return {one(a.x), one(a.y)}; }
#define __Y_EACH2(one, two, ...) \
    static __Y_BOTH __Y_H one(__Y_H a, __Y_H b) { return __VA_ARGS__; } \
    static __Y_BOTH __Y_H2 two(__Y_H2 a, __Y_H2 b) { return {one(a.x, b.x), one(a.y, b.y)}; }
#define __Y_EACH3(one, two, ...) \
    static __Y_BOTH __Y_H one(__Y_H a, __Y_H b, __Y_H c) { return __VA_ARGS__; } \
    static __Y_BOTH __Y_H2 two(__Y_H2 a, __Y_H2 b, __Y_H2 c) { return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)}; }
#define __Y_ASSIGNING(Type, op) static __Y_BOTH Type& operator op##=(Type& a, Type b) { return a = a op b; }
#define __Y_OPERATOR(name, two, op) \
    __Y_EACH2(name, two, a.__x op b.__x) __Y_EACH2(operator op, operator op, name(a, b)) \
    __Y_ASSIGNING(__Y_H, op) __Y_ASSIGNING(__Y_H2, op)
#define __Y_ARITHMETIC(name, op) \
    __Y_OPERATOR(name, name##2, op) __Y_EACH2(name##_sat, name##2_sat, __saturatef(name(a, b))) \
    __Y_EACH2(name##_rn, name##2_rn, (float)a op (float)b)
__Y_ARITHMETIC(__hadd, +) __Y_ARITHMETIC(__hsub, -) __Y_ARITHMETIC(__hmul, *) __Y_OPERATOR(__hdiv, __h2div, /)
__Y_EACH1(__hneg, __hneg2, -a.__x) __Y_EACH1(operator-, operator-, -a.__x) __Y_EACH1(operator+, operator+, a)
__Y_EACH1(__habs, __habs2, __y::bits<__Y_H>((short)(__y::bits<short>(a) & 0x7fff)))
__Y_EACH2(__hmin, __hmin2, min((float)a, (float)b)) __Y_EACH2(__hmax, __hmax2, max((float)a, (float)b))
__Y_EACH2(__hmin_nan, __hmin2_nan, a.__x != a.__x ? a : b.__x != b.__x ? b : __hmin(a, b))
__Y_EACH2(__hmax_nan, __hmax2_nan, a.__x != a.__x ? a : b.__x != b.__x ? b : __hmax(a, b))
__Y_EACH3(__hfma, __hfma2, __builtin_elementwise_fma(a.__x, b.__x, c.__x))
__Y_EACH3(__hfma_sat, __hfma2_sat, __saturatef(__hfma(a, b, c)))
__Y_EACH3(__hfma_relu, __hfma2_relu, __hmax_nan(__hfma(a, b, c), __Y_H(0)))
static __Y_BOTH __Y_H& operator++(__Y_H& a) { return a += __Y_H(1); }
static __Y_BOTH __Y_H& operator--(__Y_H& a) { return a -= __Y_H(1); }
static __Y_BOTH __Y_H operator++(__Y_H& a, int) { __Y_H old = a; return ++a, old; }
static __Y_BOTH __Y_H operator--(__Y_H& a, int) { __Y_H old = a; return --a, old; }

#define __Y_THROUGH_FLOAT(name) __Y_EACH1(h##name, h2##name, name##f(a))
__Y_THROUGH_FLOAT(sqrt) __Y_THROUGH_FLOAT(rsqrt) __Y_THROUGH_FLOAT(exp) __Y_THROUGH_FLOAT(exp2) __Y_THROUGH_FLOAT(exp10)
__Y_THROUGH_FLOAT(log) __Y_THROUGH_FLOAT(log2) __Y_THROUGH_FLOAT(log10) __Y_THROUGH_FLOAT(sin) __Y_THROUGH_FLOAT(cos)
__Y_THROUGH_FLOAT(tanh) __Y_THROUGH_FLOAT(floor) __Y_THROUGH_FLOAT(ceil) __Y_THROUGH_FLOAT(trunc) __Y_THROUGH_FLOAT(rint)
__Y_EACH1(hrcp, h2rcp, 1 / (float)a)

// A test that ends in u also holds if either value is a NaN.
#define __Y_TEST(name, ...) \
    static __Y_BOTH bool __h##name(__Y_H p, __Y_H q) { __Y_NUMBER a = p.__x, b = q.__x; return __VA_ARGS__; } \
    static __Y_BOTH __Y_H2 __h##name##2(__Y_H2 a, __Y_H2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; } \
    static __Y_BOTH bool __hb##name##2(__Y_H2 a, __Y_H2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }
#define __Y_COMPARE(op, name) \
    static __Y_BOTH bool operator op(__Y_H a, __Y_H b) { return __h##name(a, b); } \
    static __Y_BOTH bool operator op(__Y_H2 a, __Y_H2 b) { return __hb##name##2(a, b); }
__Y_TEST(eq, a == b) __Y_TEST(ne, a < b || a > b) __Y_TEST(lt, a < b) __Y_TEST(le, a <= b) __Y_TEST(gt, a > b)
__Y_TEST(ge, a >= b) __Y_TEST(equ, !(a < b || a > b)) __Y_TEST(neu, a != b) __Y_TEST(ltu, !(a >= b))
__Y_TEST(leu, !(a > b)) __Y_TEST(gtu, !(a <= b)) __Y_TEST(geu, !(a < b))
__Y_COMPARE(==, eq) __Y_COMPARE(!=, neu) __Y_COMPARE(<, lt) __Y_COMPARE(<=, le) __Y_COMPARE(>, gt) __Y_COMPARE(>=, ge)
static __Y_BOTH bool __hisnan(__Y_H a) { return a != a; }
static __Y_BOTH __Y_H2 __hisnan2(__Y_H2 a) { return __hneu2(a, a); }
static __Y_BOTH int __hisinf(__Y_H a) { return ((float)a == __builtin_inff()) - ((float)a == -__builtin_inff()); }

#define __Y_SHUFFLE_SHORT(name, Lane) \
    __Y_SHUFFLE_AS(name, __Y_H2, int, Lane) \
    __Y_DEVICE __Y_H name##_sync(unsigned mask, __Y_H v, Lane lane, int width = 32) { \
        return name##_sync(mask, __Y_H2(v, v), lane, width).x; \
    }
__Y_SHUFFLE_SHORT(__shfl, int) __Y_SHUFFLE_SHORT(__shfl_xor, int)
__Y_SHUFFLE_SHORT(__shfl_up, unsigned) __Y_SHUFFLE_SHORT(__shfl_down, unsigned)

#define __Y_ADD_BY_SWAPPING(Type, Word) \
    __Y_DEVICE Type atomicAdd(Type* p, Type v) { \
        Word seen = 0, old; \
        do old = seen, seen = atomicCAS((Word*)p, old, __y::bits<Word>(__y::bits<Type>(old) + v)); while (seen != old); \
        return __y::bits<Type>(old); \
    }
#ifndef __Y_HAS_HALF
#define __Y_HAS_HALF
static __Y_BOTH __half2 __half2half2(__half h) { return {h, h}; }
#if __CUDA_ARCH__ >= 700
__Y_ATOMIC_PTX(__y_add_half, __y::u16, "h", "add.noftz.f16")
__Y_DEVICE __half atomicAdd(__half* p, __half v) { return __ushort_as_half(__y_add_half((__y::u16*)p, __half_as_ushort(v))); }
#endif
#if __CUDA_ARCH__ >= 600
__Y_ATOMIC_PTX(__y_add_half2, unsigned, "r", "add.noftz.f16x2")
__Y_DEVICE __half2 atomicAdd(__half2* p, __half2 v) { return __y::bits<__half2>(__y_add_half2((unsigned*)p, __y::bits<unsigned>(v))); }
#endif
#else
static __Y_BOTH __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 h) { return {h, h}; }
#if __CUDA_ARCH__ >= 700
__Y_ADD_BY_SWAPPING(__nv_bfloat16, unsigned short) __Y_ADD_BY_SWAPPING(__nv_bfloat162, unsigned)
#endif
#endif

#undef __Y_H
#undef __Y_H2
#undef __Y_NUMBER
#undef __Y_NAMED
