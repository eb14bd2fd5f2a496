// Exponentials, logarithms, powers and the hyperbolic functions.

// e^x as 2^n (1 + r + rest), with r exact and no larger than ln(2) / 2.
template <class T> struct exp_parts {
    int n;
    T r, rest;
    __Y_METHOD exp_parts(T high, T low) {
        rounded<T> steps(high, 1.4426950408889634);
        n = steps.whole, r = mad(steps.real, -ln2<T>().high, high), low = mad(steps.real, -ln2<T>().low, low);
        T whole = r + low;
        rest = mad(whole * whole, exp_series(whole), low);
    }
};
__Y_REAL T exp_range(T x) { return clamp(x, by_type<T>(-110, -760), by_type<T>(95, 720)); }

// e^x * 2^extra. Where that is a number of the format, it comes out exactly.
__Y_REAL T exp(pair<T> x, int extra = 0) {
    T high = exp_range(x.high);
    exp_parts<T> e(high, pick(high == x.high, x.low, 0));
    auto lead = ordered_sum((T)1, e.r);
    return scale(lead.high + (lead.low + e.rest), e.n + extra);
}
__Y_REAL T exp(T x) {
    exp_parts<T> e(exp_range(x), 0);
    return scale(1 + (e.r + e.rest), e.n);
}
__Y_REAL T exp2(T x) {
    x = clamp(x, by_type<T>(-160, -1100), by_type<T>(130, 1030));
    rounded<T> n(x, 1);
    T f = x - n.real, r = f * ln2<T>().high;
    return scale(1 + mad(f, ln2<T>().high, mad(r * r, exp_series(r), f * ln2<T>().low)), n.whole);
}
__Y_REAL T exp10(T x) { return exp(times(constant<T>(2.302585092994046, -2.1707562233822494e-16), x)); }

// (e^x - 1) / 2, which does not overflow before e^x does.
__Y_REAL pair<T> half_expm1(T x) {
    exp_parts<T> e(x, 0);
    T half = two_to<T>(e.n - 1);
    auto lead = ordered_sum(half - (T)0.5, half * e.r);
    return {lead.high, mad(half, e.rest, lead.low)};
}
__Y_REAL T expm1(T x) {
    T top = by_type<T>(88.8, 709.9);
    return pick(size(x) < epsilon<T>(), x, 2 * half_expm1(clamp(x, -40, top)).value());
}

// log(m) = 2 atanh(s) for s = (m - 1) / (m + 1), and m near 1. A power needs the term in s^3 to full precision too.
template <bool for_power, class T> __Y_METHOD pair<T> log_near_1(T m) {
    T f = m - 1, inverse = 1 / (m + 1), s = f * inverse, z = s * s;
    T s_low = mad(-s, f, mad(s, -2, f)) * inverse;
    if (!for_power) return {2 * s, 2 * mad(s * z, mad(z, atanh_series(z), third<T>().high), s_low)};
    auto cubic = times(times(product(s, s), s), tidy<T>({third<T>().high, mad(z, atanh_series(z), third<T>().low)}));
    auto lead = ordered_sum(s, cubic.high);
    return {2 * lead.high, 2 * (lead.low + (cubic.low + mad(s_low, mad(z, z, z), s_low)))};
}
// For an x that is positive and finite.
template <bool for_power = false, class T> __Y_METHOD pair<T> log_pair(T x) {
    split<T> parts(x, 0.7071067811865476);
    auto whole = times(ln2<T>(), (T)parts.exponent), rest = log_near_1<for_power>(parts.part);
    auto lead = ordered_sum(whole.high, rest.high);
    return {lead.high, lead.low + (whole.low + rest.low)};
}
__Y_REAL T log_or_special(T x, T usual) {
    T special = pick(x == 0, -infinity<T>(), pick(x < 0, not_a_number<T>(), x));
    return pick((x > 0) & (x < infinity<T>()), usual, special);
}
__Y_REAL T log(T x) { return log_or_special(x, log_pair(x).value()); }
__Y_REAL T log2(T x) {
    return log_or_special(x, times(log_pair(x), constant<T>(1.4426950408889634, 2.0355273740931033e-17)).value());
}
__Y_REAL T log10(T x) {
    return log_or_special(x, times(log_pair(x), constant<T>(0.4342944819032518, 1.098319650216765e-17)).value());
}
__Y_REAL T log1p(T x) {
    auto u = sum((T)1, x);
    T slope = u.low / u.high, usual = plus(log_pair(u.high), pair<T>{slope, slope * slope * (T)-0.5}).value();
    return pick(size(x) < epsilon<T>(), x, log_or_special(u.high, usual));
}

__Y_REAL T pow(T x, T y) {
    if (__builtin_constant_p(y) && y == 2) return x * x;
    T a = size(x), usual = exp(times(tidy(log_pair<true>(a)), y));
    T result = pick(is_ordinary(a), usual, pick((a == 0) == (y < 0), infinity<T>(), 0));
    bool is_whole = nearest(y) == y, is_odd = is_whole & (nearest(y / 2) != y / 2);
    result = pick(a == 1, (T)1, result);
    result = pick(is_negative(x) & is_odd, -result, result);
    result = pick((x != x) | (y != y) | ((x < 0) & is_ordinary(x) & !is_whole), not_a_number<T>(), result);
    return pick((x == 1) | (y == 0), (T)1, result);
}
__Y_REAL pair<T> third_of_log(T x) { return times(tidy(log_pair(size(x))), third<T>()); }
__Y_REAL T cbrt(T x) { return pick(is_ordinary(x), with_sign(exp(third_of_log(x)), x), x); }
__Y_REAL T rcbrt(T x) { return pick(is_ordinary(x), with_sign(exp(-third_of_log(x)), x), 1 / x); }

__Y_REAL T cosh(T x) { T half = exp(pair<T>{size(x), 0}, -1); return half + (T)0.25 / half; }
__Y_REAL T sinh(T x) {
    T a = size(x), z = x * x, half = exp(pair<T>{a, 0}, -1);
    return with_sign(pick(a < 1, mad(a * z, sinh_series(z), a), half - (T)0.25 / half), x);
}
__Y_REAL T tanh(T x) {
    auto e = tidy(half_expm1(2 * clamp(size(x), 0, 20)));
    return with_sign(quotient(e, plus(e, (T)1)), x);
}
__Y_REAL T asinh(T x) {
    T a = size(x);
    bool is_large = a > (T)0x1p30;
    T result = log1p(pick(is_large, a, a + a * a / (1 + root(mad(a, a, 1)))));
    return with_sign(pick(is_large, result + (ln2<T>().high - 1 / a), result), x);
}
__Y_REAL T acosh(T x) {
    T t = x - 1;
    bool is_large = x > (T)0x1p30;
    T result = log1p(pick(is_large, t, t + root(mad(t, t, 2 * t))));
    return pick(x < 1, not_a_number<T>(), pick(is_large, result + ln2<T>().high, result));
}
__Y_REAL T atanh(T x) {
    T a = size(x), ratio = pick(a < 1, quotient(pair<T>{2 * a, 0}, sum((T)1, -a)), 2 * a / (1 - a));
    return with_sign(log1p(ratio) / 2, x);
}
