// The error function and its relatives, and the gamma function.

// erfcx(a) for a >= 0. Times 1 + 2a, it is a smooth function of (a - 4) / (a + 4).
__Y_REAL T erfcx_positive(T a) {
    T b = clamp(a, 0, 0x1p60), t = quotient(sum(b, (T)-4), sum(b, (T)4));
    T excess = pick(a == 0, (T)0, erfcx_series(t));
    return pick(a > b, (T)0.5641895835477563 / a, quotient(ordered_sum((T)1, excess), sum((T)1, 2 * b)));
}
__Y_REAL T erfc_positive(T a) { return exp(product(-a, a)) * erfcx_positive(a); }
__Y_REAL T erf(T x) {
    T a = size(x);
    return with_sign(pick(a < 1, mad(a, erf_series(a * a), a), 1 - erfc_positive(a)), x);
}
__Y_REAL T erfc(T x) { T tail = erfc_positive(size(x)); return pick(x < 0, 2 - tail, tail); }
__Y_REAL T erfcx(T x) { T tail = erfcx_positive(size(x)); return pick(x < 0, exp(product(x, x), 1) - tail, tail); }
__Y_REAL T normcdf(T x) {
    T tail = exp(product(x / -2, x), -1) * erfcx_positive(size(x) * (T)0.7071067811865476);
    return pick(x < 0, tail, 1 - tail);
}

// The x >= 0 with erf(x) = p and erfc(x) = q, by Newton's method on whichever of the two is smaller.
__Y_METHOD double invert_erf(double p, double q) {
    const double slope = 0.886226925452758;  // sqrt(pi) / 2
    auto log_q = tidy(log_pair(q));
    double x = pick(p < q, slope * p, root(-log_q.high));
#pragma nounroll
    for (int step = 0; step < 6; step++) {
        double scaled = erfcx_positive(x), miss = plus(plus(product(-x, x), -log_q), log_pair(scaled)).value();
        x = mad(pick(p < q, mad(-x, erf_series(x * x), p - x) * exp(x * x), miss * scaled), slope, x);
    }
    return pick(q > 0, x, pick(q == 0, infinity<double>(), not_a_number<double>()));
}
__Y_METHOD double erfinv(double p) { return with_sign(invert_erf(size(p), 1 - size(p)), p); }
__Y_METHOD double erfcinv(double q) { return with_sign(invert_erf(size(1 - q), pick(q > 1, 2 - q, q)), 1 - q); }
__Y_METHOD double normcdfinv(double p) { return 0 - 1.4142135623730951 * erfcinv(2 * p); }

// Gamma(a) = factor * e^logarithm, for a > 0; under 1/2, it is Gamma(a + 1). From 10 on, this is Stirling's series.
struct gamma_parts {
    pair<double> logarithm;
    double factor = 1;
    __Y_METHOD gamma_parts(double a) {
        if (a >= 10) {
            auto lead = times(tidy(plus(log_pair<true>(a), -1.0)), sum(a, -0.5));
            logarithm = tidy(plus(lead, 0.4189385332046727 + stirling_series(1 / (a * a)) / a));
            return;
        }
        while (a > 2.5) factor *= --a;
        double t = a - pick(a < 0.5, 0.0, pick(a < 1.5, 1.0, 2));
        logarithm = product(t, pick(a < 1.5, lgamma1_series(t), lgamma2_series(t)));
    }
};
// Both use Gamma(-a) = -pi / (sin(pi a) * a * Gamma(a)).
__Y_METHOD double lgamma(double x) {
    double a = size(x);
    gamma_parts g(a);
    double over = pick(a < 0.5, a, 1), under = size(sinpi(a)) / pi<double>().high * (a / over) * g.factor;
    under = pick(a < 0x1p-60, a, under);
    auto logarithm = log_pair(pick(x < 0, under, pick(a < 0.5, a, g.factor)));
    double result = plus(g.logarithm, choose((x > 0) & (a < 0.5), -logarithm, logarithm)).value();
    bool is_infinite = ((x <= 0) & (nearest(x) == x)) | (x > 2.5599833278516383e305);
    return pick(is_infinite, infinity<double>(), pick(x < 0, -result, result + 0));
}
__Y_METHOD double tgamma(double x) {
    double a = clamp(size(x), 0, 200);
    gamma_parts g(a);
    if (size(x) < 0x1p-60) return 1 / x;
    if (!(x < 0)) return exp(g.logarithm) * g.factor / pick(a < 0.5, a, 1);
    // The square root keeps the steps in range where the result is subnormal.
    double half = exp(times(g.logarithm, pick(a > 100, -0.5, -1)));
    double result = pi<double>().high / (sinpi(x) * pick(a < 0.5, 1.0, a) * g.factor) * half * pick(a > 100, half, 1);
    return pick(nearest(x) == x, not_a_number<double>(), result);
}
