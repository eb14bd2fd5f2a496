// IEEE arithmetic with integers, in any format and rounding mode. Every value comes and goes as its bits.

// A format is the width of its fraction, and 64 times that of its exponent.
enum { F16 = 10 + 64 * 5, BF16 = 7 + 64 * 8, F32 = 23 + 64 * 8, F64 = 52 + 64 * 11 };
enum { RN, RZ, RM, RP };
#define FRACTION(f) ((f) % 64)
#define BIAS(f) ((1 << ((f) / 64 - 1)) - 1)
#define SIGN(f) (1ul << (FRACTION(f) + (f) / 64))
#define INFINITE(f) (SIGN(f) - (1ul << FRACTION(f)))
#define NOT_A_NUMBER(f) (SIGN(f) - 1)

INLINE ulong real_size(ulong a, int f) { return a & (SIGN(f) - 1); }
INLINE bool real_is_nan(ulong a, int f) { return real_size(a, f) > INFINITE(f); }
INLINE long real_rank(ulong a, int f) { return a & SIGN(f) ? -(long)real_size(a, f) : (long)a; }
INLINE ulong real_flushed(ulong a, int f) { return a & INFINITE(f) ? a : a & SIGN(f); }
INLINE ulong real_sat(ulong a, int f) { return a > INFINITE(f) ? 0 : min(a, (ulong)BIAS(f) << FRACTION(f)); }
INLINE ulong real_relu(ulong a, int f) { return real_is_nan(a, f) ? NOT_A_NUMBER(f) : a & SIGN(f) ? 0 : a; }
INLINE ulong real_satfinite(ulong a, int f) { return a - (real_size(a, f) == INFINITE(f)); }

INLINE uint real_huge_as_infinite(uint a)
{
    return (a & 0x7fffffff) - 0x7e800001 < 0xffffff ? (a & 0x80000000) | 0x7f800000 : a;
}

INLINE float real_from_half(ushort bits) { return vload_half(0, (const half*)&bits); }

INLINE ushort real_to_half(float number)
{
    ushort bits;
    vstore_half_rte(number, 0, (half*)&bits);
    return number != number ? 0x7fff : bits;
}

INLINE uint real_min_of_floats(uint a, uint b)
{
    float x = as_float(a), y = as_float(b);
    return x == y ? a | b : x < y || y != y ? a : b;
}

INLINE uint real_max_of_floats(uint a, uint b)
{
    float x = as_float(a), y = as_float(b);
    return x == y ? a & b : x > y || y != y ? a : b;
}

INLINE ulong real_extreme(ulong a, ulong b, bool is_max, bool keeps_nan, int f)
{
    if (real_is_nan(a, f) || real_is_nan(b, f)) return keeps_nan ? NOT_A_NUMBER(f) : real_is_nan(a, f) ? b : a;
    if (!real_size(a | b, f)) return is_max ? a & b : a | b;
    return (real_rank(a, f) > real_rank(b, f)) == is_max ? a : b;
}

// A finite size is digits * 2^exponent. Unless it is zero, the highest digit is bit 61.
typedef struct { ulong digits; int exponent; } Parts;

INLINE Parts real_parts(ulong a, int f)
{
    int biased = real_size(a, f) >> FRACTION(f);
    ulong digits = (a & ((1ul << FRACTION(f)) - 1)) | (ulong)(biased > 0) << FRACTION(f);
    int shift = (int)clz(digits) - 2;
    Parts parts = {digits << shift, max(biased, 1) - BIAS(f) - FRACTION(f) - shift};
    return parts;
}

// `digits` without its `count` lowest, of which there is at least one.
INLINE ulong real_shortened(bool is_negative, ulong digits, int count, int mode)
{
    ulong kept = count < 64 ? digits >> count : 0;
    ulong rest = count <= 64 ? digits << (64 - count) : digits != 0;
    return kept + (mode == RN ? (rest | (kept & 1)) > 1ul << 63 : rest && mode == (is_negative ? RM : RP));
}

// If digits were lost on the way here, the lowest bit must be set, and lie two below those of the format.
INLINE ulong real_rounded(bool is_negative, ulong digits, int exponent, int mode, int f)
{
    ulong sign = is_negative ? SIGN(f) : 0;
    if (!digits) return sign;
    int zeros = clz(digits), biased = exponent - zeros + 63 + BIAS(f);
    ulong bits = (ulong)(clamp(biased, 1, 2 * BIAS(f) + 1) - 1) << FRACTION(f);
    bits += real_shortened(is_negative, digits << zeros, 63 - FRACTION(f) + max(1 - biased, 0), mode);
    return sign | min(bits, INFINITE(f) - (mode != RN && mode != (is_negative ? RM : RP)));
}

INLINE ulong real_converted(ulong a, int from, int mode, int f)
{
    if (real_is_nan(a, from)) return NOT_A_NUMBER(f);
    if (real_size(a, from) == INFINITE(from)) return (a & SIGN(from) ? SIGN(f) : 0) | INFINITE(f);
    Parts x = real_parts(a, from);
    return real_rounded(a & SIGN(from), x.digits, x.exponent, mode, f);
}

INLINE ulong real_whole(ulong a, int mode, int f)
{
    Parts x = real_parts(a, f);
    if (x.exponent >= FRACTION(f) - 61) return a;
    return real_rounded(a & SIGN(f), real_shortened(a & SIGN(f), x.digits, -x.exponent, mode), 0, mode, f);
}

INLINE ulong real_to_integer(ulong a, int width, bool is_signed, int mode, int f)
{
    Parts x = real_parts(a, f);
    bool is_negative = a & SIGN(f);
    ulong size = x.exponent > 2 || real_size(a, f) == INFINITE(f) ? ~0ul
        : x.exponent >= 0 ? x.digits << x.exponent : real_shortened(is_negative, x.digits, -x.exponent, mode);
    ulong most = ~0ul >> (64 - width + is_signed);
    return !is_negative ? min(size, most) : is_signed ? 0 - min(size, most + 1) : 0;
}

// A number of 128 bits, low half first, shifted right. Its lowest bit tells whether any were lost.
INLINE ulong2 real_shifted(ulong2 a, int count)
{
    if (count >= 64) a = (ulong2)(a.y | (a.x != 0), 0), count -= 64;
    if (count >= 64) return (ulong2)((ulong)(a.x != 0), 0);
    return count ? (ulong2)(a.x >> count | a.y << (64 - count) | (a.x << (64 - count) != 0), a.y >> count) : a;
}

static ulong real_fma(ulong a, ulong b, ulong c, int mode, int f)
{
    ulong sign = (a ^ b) & SIGN(f), larger = max(real_size(a, f), real_size(b, f));
    bool is_zero = !real_size(a, f) || !real_size(b, f), subtracts = sign != (c & SIGN(f));
    if (larger > INFINITE(f) || real_is_nan(c, f)) return NOT_A_NUMBER(f);
    if (larger == INFINITE(f))
        return is_zero || (subtracts && real_size(c, f) == INFINITE(f)) ? NOT_A_NUMBER(f) : sign | INFINITE(f);
    if (real_size(c, f) == INFINITE(f) || (is_zero && real_size(c, f))) return c;

    Parts x = real_parts(a, f), y = real_parts(b, f), z = real_parts(c, f);
    int of_product = x.exponent + y.exponent, of_term = z.digits ? z.exponent - 64 : of_product;
    int exponent = max(of_product, of_term);
    ulong2 p = real_shifted((ulong2)(x.digits * y.digits, mul_hi(x.digits, y.digits)), exponent - of_product);
    ulong2 q = real_shifted((ulong2)(0, z.digits), exponent - of_term);
    if (subtracts) q = (ulong2)(0 - q.x, ~q.y + !q.x);
    ulong2 sum = (ulong2)(p.x + q.x, p.y + q.y + (p.x + q.x < p.x));
    if ((long)sum.y < 0) sum = (ulong2)(0 - sum.x, ~sum.y + !sum.x), sign ^= SIGN(f);
    if (subtracts && !(sum.x | sum.y)) return mode == RM ? SIGN(f) : 0;
    int excess = 64 - (int)clz(sum.y);
    return real_rounded(sign, real_shifted(sum, excess).x, exponent + excess, mode, f);
}

static ulong real_div(ulong a, ulong b, int mode, int f)
{
    ulong sign = (a ^ b) & SIGN(f), above = real_size(a, f), below = real_size(b, f), digits = 0;
    if (max(above, below) > INFINITE(f) || (above == below && (!above || above == INFINITE(f))))
        return NOT_A_NUMBER(f);
    if (above == INFINITE(f) || !below) return sign | INFINITE(f);
    if (below == INFINITE(f)) return sign;
    Parts x = real_parts(a, f), y = real_parts(b, f);
    int count = FRACTION(f) + 4;
    for (int n = 0; n < count; n++) {
        bool fits = x.digits >= y.digits;
        digits = digits << 1 | fits;
        x.digits = (x.digits - (fits ? y.digits : 0)) << 1;
    }
    return real_rounded(sign, digits | (x.digits != 0), x.exponent - y.exponent - count + 1, mode, f);
}

static ulong real_sqrt(ulong a, int mode, int f)
{
    if (!real_size(a, f) || a == INFINITE(f)) return a;
    if (a > INFINITE(f)) return NOT_A_NUMBER(f);
    Parts x = real_parts(a, f);
    int odd = x.exponent & 1, count = FRACTION(f) + 4;
    ulong left = x.digits << (2 - odd), digits = 0, rest = 0;
    for (int n = 0; n < count; n++, left <<= 2) {
        rest = rest << 2 | left >> 62;
        bool fits = rest > digits << 2;
        rest -= fits ? digits << 2 | 1 : 0;
        digits = digits << 1 | fits;
    }
    return real_rounded(false, digits | (rest != 0), (x.exponent + odd) / 2 + 31 - count, mode, f);
}
