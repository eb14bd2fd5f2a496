// The circular functions and their inverses.

// An angle as quarters * pi / 2 + rest, with `rest` within about pi / 4.
template <class T> struct angle { int quarters; pair<T> rest; };

// For any finite x over 1. With x = m * 2^e, the bits of 2 / pi above 2^(1 - e) only add whole turns, and the next 192
// leave enough after any cancellation.
__Y_METHOD angle<double> reduce_large(double x) {
    u64 all = bits<u64>(x), m = (all & ~0ull >> 12) | 1ull << 52, window[3];
    int first = (int)(all >> 52 & 0x7ff) - 1075 - 2 + 64, word = first >> 6, shift = first & 63;
    for (int i = 0; i < 3; i++)
        window[i] = two_over_pi[word + i] << shift | two_over_pi[word + i + 1] >> 1 >> (63 - shift);
    u64 middle = m * window[1], low = middle + __umul64hi(m, window[2]);
    u64 high = m * window[0] + __umul64hi(m, window[1]) + (low < middle);
    int quarters = (high + (1ull << 61)) >> 62;
    i64 fraction = high << 2;  // Of a quarter turn, with its sign. Each of the three pieces below is exact.
    auto part = sum((fraction >> 12) * 0x1p-52, (double)((high & 0x3ff) << 42 | low >> 22) * 0x1p-104);
    auto rest = times(tidy(plus(part, (double)(low & 0x3fffff) * 0x1p-126)), half_pi<double>());
    return {pick(x < 0, -quarters, quarters), choose(x < 0, -rest, rest)};
}
__Y_METHOD angle<float> reduce(float x) {
    rounded<float> n(x, 0.636619772f);
    float rest = mad(n.real, -half_pi<float>().low, mad(n.real, -half_pi<float>().high, x));
    angle<float> a{n.whole, {mad(n.real, 1.71512451e-15f, rest), -0.f}};
    if (__builtin_expect((size(x) > 32768) & (size(x) < infinity<float>()), 0)) {
        auto exact = reduce_large(x);
        a.quarters = exact.quarters, a.rest.high = exact.rest.high;
    }
    return a;
}
__Y_METHOD angle<double> reduce(double x) {
    if (__builtin_expect((size(x) > 0x1p30) & (size(x) < infinity<double>()), 0)) return reduce_large(x);
    rounded<double> n(x, 0.6366197723675814);
    auto rest = plus(product(n.real, -half_pi<double>().low), mad(n.real, -half_pi<double>().high, x));
    return {n.whole, tidy<double>({rest.high, mad(n.real, 1.4973849048591698e-33, rest.low)})};
}
// The angle x * pi.
__Y_REAL angle<T> reduce_half_turns(T x) {
    x = mad(nearest(x / 2), -2, x);
    rounded<T> n(x, 2);
    return {n.whole, times(pi<T>(), mad(n.real, -0.5, x))};
}

__Y_REAL pair<T> sin_near_0(pair<T> r) {
    T z = r.high * r.high;
    return {r.high, mad(r.high * z, sin_series(z), mad(r.low * z, -0.5, r.low))};
}
__Y_REAL pair<T> cos_near_0(pair<T> r) {
    T z = r.high * r.high, half = r.high * (T)-0.5, lead = mad(half, r.high, 1);
    return {lead, mad(z * z, cos_series(z), mad(-r.high, r.low, mad(half, r.high, 1 - lead)))};
}
__Y_REAL T in_quarter(int quarters, T sine, T cosine) {
    T result = pick(quarters & 1, cosine, sine);
    return pick(quarters & 2, -result, result);
}
__Y_REAL T sine(angle<T> a, int more) {
    return in_quarter(a.quarters + more, sin_near_0(a.rest).value(), cos_near_0(a.rest).value());
}
// The reduced float has no low part, which saves half of the work.
__Y_METHOD float sine(float x, int more) {
    auto a = reduce(x);
    float r = a.rest.high, z = r * r;
    return in_quarter(a.quarters + more, mad(r * z, sin_series(z), r), mad(z, mad(z, cos_series(z), -0.5f), 1));
}
__Y_METHOD double sine(double x, int more) { return sine(reduce(x), more); }

__Y_REAL T sin(T x) { return pick(x == 0, x, sine(x, 0)); }
__Y_REAL T cos(T x) { return sine(x, 1); }
__Y_REAL T tan(T x) {
    auto a = reduce(x);
    auto s = tidy(sin_near_0(a.rest)), c = tidy(cos_near_0(a.rest));
    return pick(x == 0, x, quotient(choose(a.quarters & 1, -c, s), choose(a.quarters & 1, s, c)));
}
__Y_REAL T sinpi(T x) { return pick(nearest(x) == x, x * 0, sine(reduce_half_turns(x), 0)); }
__Y_REAL T cospi(T x) { return sine(reduce_half_turns(x), 1) + 0; }

// The angle whose tangent is t, from 0 to 1, or else its complement.
__Y_REAL T arc(T t, bool is_complement) {
    T z = t * t, a = mad(t * z, atan_series(z), t);
    return pick(is_complement, (half_pi<T>().low - a) + half_pi<T>().high, a);
}
__Y_REAL T atan(T x) { T a = size(x); return with_sign(arc(pick(a > 1, 1 / a, a), a > 1), x); }
__Y_REAL T atan2(T y, T x) {
    T a = size(x), b = size(y), t = pick(b > a, a, b) / pick(b > a, b, a);
    T result = arc(pick(a == b, pick(a == 0, (T)0, 1), t), b > a);
    return with_sign(pick(is_negative(x), (pi<T>().low - result) + pi<T>().high, result), y);
}
// asin(a) up to 1/2. Above that, asin(sqrt((1 - a) / 2)), which is acos(a) / 2.
__Y_REAL pair<T> folded_asin(T a) {
    T z = pick(a > (T)0.5, mad(a, -0.5, 0.5), a * a), s = pick(a > (T)0.5, root(z), a);
    return {s, s * z * asin_series(z)};
}
__Y_REAL T less(pair<T> whole, T factor, pair<T> part) {
    return mad(part.high, -factor, whole.high) + mad(part.low, -factor, whole.low);
}
__Y_REAL T asin(T x) {
    auto p = folded_asin(size(x));
    return with_sign(pick(size(x) > (T)0.5, less(half_pi<T>(), (T)2, p), p.value()), x);
}
__Y_REAL T acos(T x) {
    auto p = folded_asin(size(x));
    T outer = pick(x > 0, 2 * p.value(), less(pi<T>(), (T)2, p));
    return pick(size(x) > (T)0.5, outer, less(half_pi<T>(), with_sign((T)1, x), p));
}
