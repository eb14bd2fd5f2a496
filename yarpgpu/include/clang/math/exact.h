// Functions that work on the format itself, remainders, and lengths.

__Y_REAL T round(T x) { return __builtin_elementwise_trunc(x + with_sign((T)0.5 - epsilon<T>() / 2, x)); }
__Y_REAL T fdim(T x, T y) { return pick(x <= y, (T)0, x - y); }
__Y_REAL T frexp(T x, int* exponent) {
    split<T> parts(size(x), 0.5);
    *exponent = pick(is_ordinary(x), parts.exponent, 0);
    return pick(is_ordinary(x), with_sign(parts.part, x), x);
}
__Y_REAL T ldexp(T x, long n) {
    int exponent, limit = format<T>::bias + 60;
    T part = frexp(x, &exponent);
    return scale(part, clamp(exponent + (int)clamp(n, -5000, 5000), -limit, limit));
}
__Y_REAL int ilogb(T x) {
    return pick(is_ordinary(x), split<T>(size(x), 1).exponent, pick(size(x) > 0, __INT_MAX__, -__INT_MAX__ - 1));
}
__Y_REAL T logb(T x) { return pick(is_ordinary(x), (T)ilogb(x), pick(x == 0, -infinity<T>(), size(x))); }
__Y_REAL T modf(T x, T* whole) {
    *whole = __builtin_elementwise_trunc(x);
    return with_sign(pick(x == *whole, (T)0, x - *whole), x);
}
__Y_REAL T nextafter(T x, T y) {
    T next = bits<T>(bits<Whole<T>>(x) + pick((x < y) == (x > 0), 1, -1));
    next = pick(x == 0, with_sign(bits<T>((Whole<T>)1), y), next);
    return pick((x != x) | (y != y), x + y, pick(x == y, y, next));
}

// Each round takes off as many bits as a quotient holds exactly. One round does for all usual arguments.
__Y_REAL T fmod(T x, T y) {
    T r = size(x), b = size(y);
    bool is_valid = (r < infinity<T>()) & (b > 0);
    while (is_valid & (r >= b)) {
        T step = b;
        if (r > b * by_type<T>(0x1p20, 0x1p50)) step = ldexp(b, ilogb(r) - ilogb(b) - (format<T>::fraction - 4));
        r = mad(-nearest(r / step), step, r);
        r = pick(r < 0, r + step, r);
    }
    return pick(is_valid, with_sign(r, x), not_a_number<T>());
}
__Y_REAL T remquo(T x, T y, int* low_bits) {
    T b = size(y), r = size(fmod(x, 8 * b));
    int q = 0;
    for (int bit = 4; bit; bit /= 2)
        if (r >= bit * b) r -= bit * b, q += bit;
    if ((r > b - r) | ((r == b - r) & q & 1)) r -= b, q++;
    *low_bits = pick(is_negative(x) != is_negative(y), -(q & 7), q & 7);
    return pick(is_negative(x), -r, r);
}
__Y_REAL T remainder(T x, T y) { int unused; return remquo(x, y, &unused); }

__Y_REAL T rsqrt(T x) {
    T r = root(x);
    return pick(is_ordinary(x), quotient(pair<T>{1, 0}, pair<T>{r, mad(-r, r, x) / (2 * r)}), 1 / r);
}
// The length of a vector, or its inverse. Scaling by a power of two keeps the squares in range.
template <bool is_inverse, class T> __Y_METHOD T length(int count, const T* x) {
    T largest = 0, squares = 0;
    for (int i = 0; i < count; i++) largest = __builtin_elementwise_maxnum(largest, size(x[i]));
    T far = by_type<T>(0x1p50, 0x1p400), shrink = by_type<T>(0x1p-90, 0x1p-600);
    T factor = pick(largest > far, shrink, pick(largest < 1 / far, 1 / shrink, 1));
    for (int i = 0; i < count; i++) squares = mad(x[i] * factor, x[i] * factor, squares);
    squares = pick(largest == infinity<T>(), largest, squares);
    return is_inverse ? rsqrt(squares) * factor : root(squares) / factor;
}
