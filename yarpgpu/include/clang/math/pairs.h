// What the math functions are built from: the two formats, polynomials, and numbers of twice the precision.

#define __Y_REAL template <class T> __Y_METHOD

template <class T> struct format;
template <> struct format<float> { typedef int Whole; enum { fraction = 23, bias = 127 }; };
template <> struct format<double> { typedef i64 Whole; enum { fraction = 52, bias = 1023 }; };
template <class T> using Whole = typename format<T>::Whole;

__Y_REAL constexpr T by_type(double for_float, double for_double) { return sizeof(T) == 4 ? for_float : for_double; }
__Y_REAL constexpr T infinity() { return __builtin_inf(); }
__Y_REAL constexpr T not_a_number() { return __builtin_nan(""); }
__Y_REAL constexpr T epsilon() { return by_type<T>(0x1p-24, 0x1p-53); }
__Y_REAL T mad(T a, typename same<T>::type b, typename same<T>::type c) { return __builtin_elementwise_fma(a, b, c); }
__Y_REAL T size(T x) { return __builtin_elementwise_abs(x); }
__Y_REAL T root(T x) { return __builtin_elementwise_sqrt(x); }
__Y_REAL T nearest(T x) { return __builtin_elementwise_rint(x); }
__Y_REAL T with_sign(T x, T sign) { return __builtin_elementwise_copysign(x, sign); }
__Y_REAL bool is_negative(T x) { return bits<Whole<T>>(x) < 0; }
__Y_REAL bool is_ordinary(T x) { return (size(x) > 0) & (size(x) < infinity<T>()); }
// Both values are computed, so there is no branch.
__Y_REAL T pick(bool test, T yes, typename same<T>::type no) { return test ? yes : no; }
// A NaN passes through.
__Y_REAL T clamp(T x, typename same<T>::type low, typename same<T>::type high) {
    return pick(x < low, low, pick(x > high, high, x));
}
__Y_REAL T two_to(int n) { return bits<T>((Whole<T>)(n + format<T>::bias) << format<T>::fraction); }
// In two steps, so that the result may be subnormal or infinite.
__Y_REAL T scale(T x, int n) { return x * two_to<T>(n >> 1) * two_to<T>(n - (n >> 1)); }

// x * factor, rounded to a whole number. Adding 1.5 * 2^fraction leaves that number in the lowest bits.
template <class T> struct rounded {
    T real;
    int whole;
    __Y_METHOD rounded(T x, T factor) {
        T shift = by_type<T>(0x1.8p23, 0x1.8p52), sum = mad(x, factor, shift);
        real = sum - shift, whole = bits<Whole<T>>(sum) - bits<Whole<T>>(shift);
    }
};

// A positive x as part * 2^exponent, with `least` <= part < 2 * least.
template <class T> struct split {
    T part;
    int exponent;
    __Y_METHOD split(T x, T least) {
        bool is_tiny = x < by_type<T>(0x1p-126, 0x1p-1022);
        auto all = bits<Whole<T>>(pick(is_tiny, x * (T)0x1p60, x));
        auto steps = (all - bits<Whole<T>>(least)) >> format<T>::fraction;
        part = bits<T>(all - (steps << format<T>::fraction)), exponent = steps - pick(is_tiny, 60, 0);
    }
};

__Y_REAL T horner(T, T last) { return last; }
template <class T, class... More> __Y_METHOD T horner(T x, T first, T second, More... more) {
    return mad(horner(x, second, more...), x, first);
}

// The number high + low.
template <class T> struct pair {
    T high, low;
    __Y_METHOD T value() const { return high + low; }
    __Y_METHOD pair operator-() const { return {-high, -low}; }
};
__Y_REAL constexpr pair<T> constant(double high, double low) { return {(T)high, (T)(high - (T)high + low)}; }
__Y_REAL constexpr pair<T> ln2() { return constant<T>(0.6931471805599453, 2.3190468138462996e-17); }
__Y_REAL constexpr pair<T> pi() { return constant<T>(3.141592653589793, 1.2246467991473532e-16); }
__Y_REAL constexpr pair<T> half_pi() { return {pi<T>().high / 2, pi<T>().low / 2}; }
__Y_REAL constexpr pair<T> third() { return constant<T>(1 / 3., 1.850371707708594e-17); }

// These three are exact. `ordered_sum` needs a to be zero, or no smaller than b.
__Y_REAL pair<T> ordered_sum(T a, T b) { T s = a + b; return {s, (a - s) + b}; }
__Y_REAL pair<T> sum(T a, T b) { T s = a + b, part = s - a; return {s, (a - (s - part)) + (b - part)}; }
__Y_REAL pair<T> product(T a, T b) { T p = a * b; return {p, mad(a, b, -p)}; }

__Y_REAL pair<T> plus(pair<T> a, pair<T> b) { auto s = sum(a.high, b.high); return {s.high, s.low + (a.low + b.low)}; }
__Y_REAL pair<T> plus(pair<T> a, T b) { auto s = sum(a.high, b); return {s.high, s.low + a.low}; }
__Y_REAL pair<T> times(pair<T> a, T b) { auto p = product(a.high, b); return {p.high, mad(a.low, b, p.low)}; }
__Y_REAL pair<T> times(pair<T> a, pair<T> b) { auto p = times(a, b.high); return {p.high, mad(a.high, b.low, p.low)}; }
__Y_REAL pair<T> tidy(pair<T> a) { return ordered_sum(a.high, a.low); }
__Y_REAL pair<T> choose(bool test, pair<T> a, pair<T> b) { return {pick(test, a.high, b.high), pick(test, a.low, b.low)}; }
__Y_REAL T quotient(pair<T> a, pair<T> b) {
    T inverse = 1 / b.high, q = a.high * inverse;
    return mad(mad(-q, b.low, mad(-q, b.high, a.high) + a.low), inverse, q);
}
