// Floating-point intrinsics: bit casts, conversions and arithmetic in each rounding mode, and the fast forms.

#ifdef __Y_FLUSH
#define __Y_FTZ ".ftz"
#else
#define __Y_FTZ ""
#endif

__Y_DEVICE float __int_as_float(int x) { return __y::bits<float>(x); }
__Y_DEVICE float __uint_as_float(unsigned x) { return __y::bits<float>(x); }
__Y_DEVICE int __float_as_int(float x) { return __y::bits<int>(x); }
__Y_DEVICE unsigned __float_as_uint(float x) { return __y::bits<unsigned>(x); }
__Y_DEVICE double __longlong_as_double(long long x) { return __y::bits<double>(x); }
__Y_DEVICE long long __double_as_longlong(double x) { return __y::bits<long long>(x); }
__Y_DEVICE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__Y_DEVICE int __double2loint(double x) { return __double_as_longlong(x); }
__Y_DEVICE double __hiloint2double(int hi, int lo) { return __y::bits<double>((__y::u64)hi << 32 | (unsigned)lo); }

#define __Y_OP1(To, t, name, From, f, op) \
    __Y_DEVICE To name(From a) { To d; asm(op " %0, %1;" : "=" t(d) : f(a)); return d; }
#define __Y_WHOLE(m, r, I, reg, name, type) \
    __Y_OP1(I, reg, __float2##name##_##m, float, "f", "cvt." r "i" __Y_FTZ type ".f32") \
    __Y_OP1(I, reg, __double2##name##_##m, double, "d", "cvt." r "i" type ".f64") \
    __Y_OP1(float, "f", __##name##2float_##m, I, reg, "cvt." r ".f32" type) \
    __Y_OP1(double, "d", __##name##2double_##m, I, reg, "cvt." r ".f64" type)
#define __Y_ROUNDED(m, r, T, reg, f, type) \
    __Y_OP2(T, reg, __##f##add_##m, "add." r type) __Y_OP2(T, reg, __##f##sub_##m, "sub." r type) \
    __Y_OP2(T, reg, __##f##mul_##m, "mul." r type) __Y_OP2(T, reg, __##f##div_##m, "div." r type) \
    __Y_OP1(T, reg, __##f##rcp_##m, T, reg, "rcp." r type) __Y_OP1(T, reg, __##f##sqrt_##m, T, reg, "sqrt." r type)
#define __Y_MODE(m, r) \
    __Y_WHOLE(m, r, int, "r", int, ".s32") __Y_WHOLE(m, r, unsigned, "r", uint, ".u32") \
    __Y_WHOLE(m, r, __y::i64, "l", ll, ".s64") __Y_WHOLE(m, r, __y::u64, "l", ull, ".u64") \
    __Y_OP1(float, "f", __double2float_##m, double, "d", "cvt." r __Y_FTZ ".f32.f64") \
    __Y_ROUNDED(m, r, float, "f", f, __Y_FTZ ".f32") __Y_ROUNDED(m, r, double, "d", d, ".f64") \
    __Y_OP3(float, "f", __fmaf_##m, "fma." r __Y_FTZ ".f32") __Y_OP3(float, "f", __fmaf_ieee_##m, "fma." r ".f32") \
    __Y_OP3(double, "d", __fma_##m, "fma." r ".f64")
__Y_MODE(rn, "rn") __Y_MODE(rz, "rz") __Y_MODE(rd, "rm") __Y_MODE(ru, "rp")

__Y_OP1(float, "f", __saturatef, float, "f", "cvt" __Y_FTZ ".sat.f32.f32")
__Y_OP1(float, "f", __y_exp2, float, "f", "ex2.approx" __Y_FTZ ".f32")
__Y_OP1(float, "f", __log2f, float, "f", "lg2.approx" __Y_FTZ ".f32")
__Y_OP1(float, "f", __sinf, float, "f", "sin.approx" __Y_FTZ ".f32")
__Y_OP1(float, "f", __cosf, float, "f", "cos.approx" __Y_FTZ ".f32")
__Y_OP1(float, "f", rsqrtf, float, "f", "rsqrt.approx" __Y_FTZ ".f32")
__Y_OP2(float, "f", __fdividef, "div.approx" __Y_FTZ ".f32")
__Y_DEVICE float __frsqrt_rn(float x) { return 1 / __builtin_sqrt(x); }
__Y_DEVICE float __expf(float x) { return __y_exp2(x * 1.4426950408889634f); }
__Y_DEVICE float __exp10f(float x) { return __y_exp2(x * 3.3219280948873623f); }
__Y_DEVICE float __logf(float x) { return __log2f(x) * 0.6931471805599453f; }
__Y_DEVICE float __log10f(float x) { return __log2f(x) * 0.3010299956639812f; }
__Y_DEVICE float __powf(float x, float y) { return __y_exp2(y * __log2f(x)); }
__Y_DEVICE float __tanf(float x) { return __fdividef(__sinf(x), __cosf(x)); }
__Y_DEVICE void __sincosf(float x, float* s, float* c) { *s = __sinf(x), *c = __cosf(x); }
