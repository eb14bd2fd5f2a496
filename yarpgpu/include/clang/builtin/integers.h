// Integer intrinsics, and those that work on the bytes or halves of a word.

#define __Y_MIN_MAX(R, A, B, low, high) \
    static __Y_BOTH R low(A a, B b) { return (R)a < (R)b ? (R)a : (R)b; } \
    static __Y_BOTH R high(A a, B b) { return (R)a > (R)b ? (R)a : (R)b; }
#define __Y_ANY_SIGN(T) \
    __Y_MIN_MAX(T, T, T, min, max) __Y_MIN_MAX(unsigned T, unsigned T, unsigned T, min, max) \
    __Y_MIN_MAX(unsigned T, T, unsigned T, min, max) __Y_MIN_MAX(unsigned T, unsigned T, T, min, max) \
    __Y_DEVICE T abs(T a) { return a < 0 ? -(unsigned T)a : a; }
__Y_ANY_SIGN(int) __Y_ANY_SIGN(long) __Y_ANY_SIGN(long long)
__Y_MIN_MAX(unsigned, unsigned, unsigned, umin, umax)
__Y_MIN_MAX(__y::i64, __y::i64, __y::i64, llmin, llmax) __Y_MIN_MAX(__y::u64, __y::u64, __y::u64, ullmin, ullmax)
__Y_DEVICE long labs(long a) { return abs(a); }
__Y_DEVICE long long llabs(long long a) { return abs(a); }

__Y_DEVICE int __popc(unsigned x) { return __builtin_popcount(x); }
__Y_DEVICE int __popcll(__y::u64 x) { return __builtin_popcountll(x); }
__Y_DEVICE int __clz(int x) { return __builtin_clzg((unsigned)x, 32); }
__Y_DEVICE int __clzll(long long x) { return __builtin_clzg((__y::u64)x, 64); }
__Y_DEVICE int __ffs(int x) { return 32 - __clz(x & -(unsigned)x); }
__Y_DEVICE int __ffsll(long long x) { return 64 - __clzll(x & -(__y::u64)x); }
__Y_DEVICE unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
__Y_DEVICE __y::u64 __brevll(__y::u64 x) { return __builtin_bitreverse64(x); }
__Y_DEVICE int __hadd(int a, int b) { return (a & b) + ((a ^ b) >> 1); }
__Y_DEVICE int __rhadd(int a, int b) { return (a | b) - ((a ^ b) >> 1); }
__Y_DEVICE unsigned __uhadd(unsigned a, unsigned b) { return (a & b) + ((a ^ b) >> 1); }
__Y_DEVICE unsigned __urhadd(unsigned a, unsigned b) { return (a | b) - ((a ^ b) >> 1); }
__Y_DEVICE unsigned __byte_perm(unsigned a, unsigned b, unsigned picks) { return __nvvm_prmt(a, b, picks & 0x7777); }

// One instruction on two or three values of type T, in registers of kind r.
#define __Y_OP2(T, r, name, op) \
    __Y_DEVICE T name(T a, T b) { T d; asm(op " %0, %1, %2;" : "=" r(d) : r(a), r(b)); return d; }
#define __Y_OP3(T, r, name, op) \
    __Y_DEVICE T name(T a, T b, T c) { T d; asm(op " %0, %1, %2, %3;" : "=" r(d) : r(a), r(b), r(c)); return d; }
__Y_OP2(int, "r", __mulhi, "mul.hi.s32") __Y_OP2(unsigned, "r", __umulhi, "mul.hi.u32")
__Y_OP2(__y::i64, "l", __mul64hi, "mul.hi.s64") __Y_OP2(__y::u64, "l", __umul64hi, "mul.hi.u64")
__Y_OP2(int, "r", __mul24, "mul24.lo.s32") __Y_OP2(unsigned, "r", __umul24, "mul24.lo.u32")
__Y_OP3(int, "r", __sad, "sad.s32") __Y_OP3(unsigned, "r", __usad, "sad.u32") __Y_OP3(unsigned, "r", __fns, "fns.b32")
__Y_OP3(unsigned, "r", __funnelshift_l, "shf.l.wrap.b32") __Y_OP3(unsigned, "r", __funnelshift_lc, "shf.l.clamp.b32")
__Y_OP3(unsigned, "r", __funnelshift_r, "shf.r.wrap.b32") __Y_OP3(unsigned, "r", __funnelshift_rc, "shf.r.clamp.b32")

#if __CUDA_ARCH__ >= 610
#define __Y_DOT(name, op, S, U) \
    __Y_OP3(int, "r", name, op ".s32.s32") __Y_OP3(unsigned, "r", name, op ".u32.u32") \
    __Y_DEVICE int name(S a, char4 b, int c) { return name(__y::bits<int>(a), __y::bits<int>(b), c); } \
    __Y_DEVICE unsigned name(U a, uchar4 b, unsigned c) { return name(__y::bits<unsigned>(a), __y::bits<unsigned>(b), c); }
__Y_DOT(__dp4a, "dp4a", char4, uchar4)
__Y_DOT(__dp2a_lo, "dp2a.lo", short2, ushort2) __Y_DOT(__dp2a_hi, "dp2a.hi", short2, ushort2)
#endif

#define __Y_VIDEO(name, op) \
    __Y_DEVICE unsigned name(unsigned a, unsigned b) { \
        unsigned d; asm(op " %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(0)); return d; \
    }
// vset gives 1 in each part where the test holds, and vcmp all bits.
#define __Y_VIDEO_TEST(name, n, types, test, ones) \
    __Y_VIDEO(__vset##name##n, "vset" #n types "." test) \
    __Y_DEVICE unsigned __vcmp##name##n(unsigned a, unsigned b) { return __vset##name##n(a, b) * ones; }
#define __Y_VIDEO_SIGNED(n, s, t, ones) \
    __Y_VIDEO(__vavg##s##n, "vavrg" #n t t t) __Y_VIDEO(__vabsdiff##s##n, "vabsdiff" #n t t t) \
    __Y_VIDEO(__vmin##s##n, "vmin" #n t t t) __Y_VIDEO(__vmax##s##n, "vmax" #n t t t) \
    __Y_VIDEO(__vsad##s##n, "vabsdiff" #n t t t ".add") \
    __Y_VIDEO_TEST(lt##s, n, t t, "lt", ones) __Y_VIDEO_TEST(le##s, n, t t, "le", ones) \
    __Y_VIDEO_TEST(gt##s, n, t t, "gt", ones) __Y_VIDEO_TEST(ge##s, n, t t, "ge", ones)
#define __Y_VIDEO_ALL(n, ones, low_bits) \
    __Y_VIDEO_SIGNED(n, s, ".s32", ones) __Y_VIDEO_SIGNED(n, u, ".u32", ones) \
    __Y_VIDEO(__vaddss##n, "vadd" #n ".s32.s32.s32.sat") __Y_VIDEO(__vaddus##n, "vadd" #n ".u32.u32.u32.sat") \
    __Y_VIDEO(__vsubss##n, "vsub" #n ".s32.s32.s32.sat") __Y_VIDEO(__vsubus##n, "vsub" #n ".u32.u32.u32.sat") \
    __Y_VIDEO(__vadd##n, "vadd" #n ".u32.u32.u32") __Y_VIDEO(__vsub##n, "vsub" #n ".u32.u32.u32") \
    __Y_VIDEO(__y_distance##n, "vabsdiff" #n ".s32.s32.s32.sat") \
    __Y_VIDEO_TEST(eq, n, ".u32.u32", "eq", ones) __Y_VIDEO_TEST(ne, n, ".u32.u32", "ne", ones) \
    __Y_DEVICE unsigned __vabs##n(unsigned a) { return __vabsdiffs##n(a, 0); } \
    __Y_DEVICE unsigned __vabsss##n(unsigned a) { return __y_distance##n(a, 0); } \
    __Y_DEVICE unsigned __vneg##n(unsigned a) { return __vsub##n(0, a); } \
    __Y_DEVICE unsigned __vnegss##n(unsigned a) { return __vsubss##n(0, a); } \
    __Y_DEVICE unsigned __vhaddu##n(unsigned a, unsigned b) { return (a & b) + (((a ^ b) & ~low_bits) >> 1); }
__Y_VIDEO_ALL(2, 0xffffu, 0x00010001u) __Y_VIDEO_ALL(4, 0xffu, 0x01010101u)
