// Filters over a square of pixels. A separable one is `Down` of `Across`.
//
// Filters treat all channels alike, so a frame can be read as one channel that is C times as wide, which saves
// taking its pixels apart. `stride` is then C, the distance to the same channel of the next pixel. Otherwise it is 1.

namespace yarpgpu::vision {

// Where a pixel past the border comes from: aaa|abcd|ddd with REPEATS, and else dcb|abcd|cba.
// With NEAR, it is less than `size` past the border.
template <bool REPEATS, bool NEAR = false> DEVICE int inside(int i, int size)
{
    if (REPEATS) return clamp(i, 0, size - 1);
    if (NEAR) return min(abs(i), 2 * size - 2 - abs(i));
    while (size > 1 && unsigned(i) >= size) i = i < 0 ? -i : 2 * size - 2 - i;
    return size > 1 ? i : 0;
}

// The column that is `distance` pixels from column x.
template <bool EDGE, bool REPEATS, bool NEAR> DEVICE int beside(int x, int distance, int stride, int w)
{
    if (!EDGE) return x + distance * stride;
    unsigned pixel = unsigned(x) / stride;
    return x + (inside<REPEATS, NEAR>(pixel + distance, unsigned(w) / stride) - pixel) * stride;
}

// N columns from x, after and before RADIUS * STRIDE more.
template <int N, int RADIUS, int STRIDE, bool REPEATS, class S, class Y> DEVICE auto widened(const S& in, int x, Y rows)
{
    constexpr int R = Y::COUNT, SIDE = RADIUS * STRIDE, PIECE = N < 4 ? N : 4;
    Tile<typename S::P, N + 2 * SIDE, R> wide;
    auto middle = in.template read<N>(x, rows);
    EACH(r, R) EACH(i, N) wide[r][SIDE + i] = middle[r][i];
    EACH(j, N == 1 ? RADIUS : (SIDE + PIECE - 1) / PIECE) {
        int far = (j + 1) * (N == 1 ? STRIDE : PIECE);
        int left = N == 1 ? beside<Y::EDGE, REPEATS, true>(x, -j - 1, STRIDE, in.w) : x - far;
        int right = N == 1 ? beside<Y::EDGE, REPEATS, true>(x, j + 1, STRIDE, in.w) : x + N + far - PIECE;
        auto before = in.template read<PIECE>(left, rows), after = in.template read<PIECE>(right, rows);
        EACH(r, R) EACH(i, PIECE) {
            if (far - i <= SIDE) wide[r][SIDE - far + i] = before[r][i];
            if (far - PIECE + i < SIDE) wide[r][SIDE + N + far - PIECE + i] = after[r][i];
        }
    }
    return wide;
}

// COUNT rows from y, and RADIUS more above and below.
template <int COUNT, int RADIUS, bool REPEATS, bool EDGE> DEVICE auto heightened(int y, int h)
{
    Rows<COUNT + 2 * RADIUS, EDGE> rows;
    EACH(r, COUNT + 2 * RADIUS) {
        bool is_own = r >= RADIUS && r < RADIUS + COUNT;
        rows.y[r] = is_own ? y + r - RADIUS : inside<REPEATS, true>(y + r - RADIUS, h);
    }
    return rows;
}

// *Taps* fold a line of pixels, from its centre outwards, into a value of type `Out`.

template <class T, bool MOST> struct Extreme {
    using Out = T;
    using Sum = Value<T>;
    static constexpr bool REPEATS = true;
    static DEVICE Sum pick(Sum a, Sum b) { return MOST ? max(a, b) : min(a, b); }
    DEVICE Sum centre(Sum value) const { return value; }
    DEVICE Sum pair(Sum sum, Sum before, Sum after, int) const { return pick(sum, pick(before, after)); }
    DEVICE Sum finish(Sum sum) const { return sum; }
};

// Weights by the distance from the centre.
template <class T> struct Listed {
    const T* weights;
    DEVICE T operator[](int distance) const { return weights[distance]; }
};
template <int CENTRE, int NEXT, int REST> struct Whole {
    DEVICE int operator[](int distance) const { return distance == 0 ? CENTRE : distance == 1 ? NEXT : REST; }
};

// The two ends of a weighted sum: a rounding shift whose result is known to fit, or a factor.
template <class T, int BITS> struct Shifted {
    using Out = T;
    DEVICE int operator()(int sum) const { return T((sum + (1 << BITS >> 1)) >> BITS); }
};
template <class T> struct Scaled {
    using Out = T;
    float factor;
    DEVICE Value<T> operator()(float sum) const { return saturate<T>(__fmul_rn(sum, factor)); }
};

// The end of a sum that may be any float. NaN gives the least value, whatever sign a machine gave it.
template <class T> struct Clipped {
    using Out = T;
    DEVICE int operator()(float sum) const { return nearest(fminf(fmaxf(sum, Element<T>::LEAST), Element<T>::WHITE)); }
};

// The pixels before the centre are weighted by SIGN times the weight of those after it.
template <class Total, int SIGN, class Weights, class Finish> struct Weighted {
    using Out = typename Finish::Out;
    using Sum = Total;
    static constexpr bool REPEATS = false;
    Weights weights;
    Finish finish;

    static DEVICE int add(int sum, int weight, int value) { return sum + weight * value; }
    static DEVICE float add(float sum, float weight, float value) { return __fmaf_rn(weight, value, sum); }
    DEVICE Sum centre(Sum value) const { return add(Sum(0), Sum(weights[0]), value); }
    DEVICE Sum pair(Sum sum, Sum before, Sum after, int distance) const
    {
        return add(sum, Sum(weights[distance]), SIGN > 0 ? after + before : after - before);
    }
};

// Folds lines of a known size. `pixel(i, r, distance)` is the one at that distance from a result.
template <int N, int R, int RADIUS, class Taps, class F> DEVICE auto folded(const Taps& taps, F pixel)
{
    return tile_of<N, R>([&](int i, int r) {
        Pixel<typename Taps::Out, decltype(pixel(0, 0, 0))::C> result;
        EACH(c, result.C) {
            auto sum = taps.centre(pixel(i, r, 0)[c]);
            EACH(d, RADIUS) sum = taps.pair(sum, pixel(i, r, -d - 1)[c], pixel(i, r, d + 1)[c], d + 1);
            result[c] = taps.finish(sum);
        }
        return result;
    });
}

// The same in a loop, for any size. An even one has a pixel more before the centre than after it.
template <int N, int R, class Taps, class F> DEVICE auto looped(const Taps& taps, int size, F read)
{
    auto middle = read(0);
    constexpr int C = sizeof(middle) / (4 * N * R);
    typename Taps::Sum sums[R][N][C];
    EACH(r, R) EACH(i, N) EACH(c, C) sums[r][i][c] = taps.centre(middle[r][i][c]);
#pragma unroll 1
    for (int d = 1; d <= size / 2; d++) {
        bool is_pair = 2 * d < size;
        auto before = read(-d), after = read(is_pair ? d : -d);
        EACH(r, R) EACH(i, N) EACH(c, C) {
            auto other = is_pair || Taps::REPEATS ? after[r][i][c] : 0;
            sums[r][i][c] = taps.pair(sums[r][i][c], before[r][i][c], other, d);
        }
    }
    Tile<Pixel<typename Taps::Out, C>, N, R> tile;
    EACH(r, R) EACH(i, N) EACH(c, C) tile[r][i][c] = taps.finish(sums[r][i][c]);
    return tile;
}

// Along rows, keeping every STEP-th result. A known size is odd, and its radius is less than the picture's sides.
// Any other size takes N = 1.
template <class S, int STEP, class Size, class Stride, class Taps> struct Across {
    using P = Pixel<typename Taps::Out, S::P::C>;
    int w, h;
    S in;
    Size size;
    Stride stride;
    Taps taps;

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        if constexpr (IS_KNOWN<Size>) {
            constexpr int RADIUS = Size::value / 2, STRIDE = Stride::value;
            auto wide = widened<N == 1 ? 1 : N * STEP, RADIUS, STRIDE, Taps::REPEATS>(in, x * STEP, rows);
            return folded<N, Y::COUNT, RADIUS>(
                taps, [&](int i, int r, int d) { return wide[r][i * STEP + (RADIUS + d) * STRIDE]; });
        } else {
            return looped<N, Y::COUNT>(taps, size, [&](int d) {
                return in.template read<N>(beside<Y::EDGE, Taps::REPEATS, false>(x * STEP, d, stride, in.w), rows);
            });
        }
    }
};

// Along columns.
template <class S, int STEP, class Size, class Taps> struct Down {
    using P = Pixel<typename Taps::Out, S::P::C>;
    int w, h;
    S in;
    Size size;
    Taps taps;

    template <int N, class Y> DEVICE Tile<P, N, Y::COUNT> read(int x, Y rows) const
    {
        if constexpr (!IS_KNOWN<Size> || Y::EDGE) {
            return looped<N, Y::COUNT>(taps, size, [&](int d) {
                auto move = [&](int y) { return inside<Taps::REPEATS, IS_KNOWN<Size>>(y * STEP + d, in.h); };
                return in.template read<N>(x, moved(rows, move));
            });
        } else if constexpr (Y::IS_BAND) {
            constexpr int RADIUS = Size::value / 2, COUNT = (Y::COUNT - 1) * STEP + 1;
            auto high = in.template read<N>(x, heightened<COUNT, RADIUS, Taps::REPEATS, false>(rows[0] * STEP, in.h));
            return folded<N, Y::COUNT, RADIUS>(
                taps, [&](int i, int r, int d) { return high[r * STEP + RADIUS + d][i]; });
        } else {
            return row_by_row<N>(*this, x, rows);
        }
    }
};

// Bose and Nelson's sorting network. The compiler drops the comparisons that no used result depends on.
template <int A, int M, int B, int N, class V> DEVICE void merge(V* v)
{
    if constexpr (M == 1 && N == 1) {
        V low = min(v[A], v[B]);
        v[B] = max(v[A], v[B]);
        v[A] = low;
    } else if constexpr (M == 1 && N == 2) {
        merge<A, 1, B + 1, 1>(v), merge<A, 1, B, 1>(v);
    } else if constexpr (M == 2 && N == 1) {
        merge<A, 1, B, 1>(v), merge<A + 1, 1, B, 1>(v);
    } else {
        constexpr int P = M / 2, Q = M % 2 ? N / 2 : (N + 1) / 2;
        merge<A, P, B, Q>(v), merge<A + P, M - P, B + Q, N - Q>(v), merge<A + P, M - P, B, Q>(v);
    }
}
template <int N, int FIRST = 0, class V> DEVICE void sort(V* v)
{
    if constexpr (N > 1) {
        sort<N / 2, FIRST>(v), sort<N - N / 2, FIRST + N / 2>(v);
        merge<FIRST, N / 2, FIRST + N / 2, N - N / 2>(v);
    }
}

// An unsigned number that sorts as the value does, and back.
template <class T> DEVICE unsigned rank_of(Value<T> value)
{
    if constexpr (Element<T>::IS_FLOAT) return __float_as_int(value) ^ (__float_as_int(value) >> 31 | 1u << 31);
    else return value - Element<T>::LEAST;
}
template <class T> DEVICE Value<T> of_rank(unsigned rank)
{
    if constexpr (Element<T>::IS_FLOAT) return __int_as_float(rank ^ (int(~rank) >> 31 | 1u << 31));
    else return int(rank) + Element<T>::LEAST;
}

// A known size is 3 or 5. Any other takes N = 1.
template <class S, class Size, class Stride> struct Median {
    using P = typename S::P;
    using T = typename P::T;
    int w, h;
    S in;
    Size size;
    Stride stride;

    template <int N, class Y> DEVICE Tile<P, N, Y::COUNT> read(int x, Y rows) const
    {
        if constexpr (!Y::IS_BAND) return row_by_row<N>(*this, x, rows);
        else if constexpr (IS_KNOWN<Size>) return by_sorting<N, Size::value, Stride::value>(x, rows);
        else return tile_of<N, Y::COUNT>([&](int i, int r) { return by_counting<Y::EDGE>(x + i, rows[r]); });
    }

    // With a square's rows sorted and then its columns, the corners are too small or too large to be the median.
    template <int N, int K, int STRIDE, class Y> DEVICE auto by_sorting(int x, Y rows) const
    {
        constexpr int R = Y::COUNT, HALF = K * K / 2 + 1, LEFT = K == 3 ? 3 : 13;
        auto wide = widened<N, K / 2, STRIDE, true>(in, x, heightened<R, K / 2, true, Y::EDGE>(rows[0], h));
        Tile<P, N, R> tile;
        EACH(i, N) EACH(c, P::C) {
            unsigned lines[R + K - 1][K];
            EACH(r, R + K - 1) {
                EACH(k, K) lines[r][k] = rank_of<T>(wide[r][i + k * STRIDE][c]);
                sort<K>(lines[r]);
            }
            EACH(r, R) {
                unsigned left[LEFT];
                int count = 0;
                EACH(k, K) {
                    unsigned column[K];
                    EACH(j, K) column[j] = lines[r + j][k];
                    sort<K>(column);
                    EACH(j, K) if ((j + 1) * (k + 1) <= HALF && (K - j) * (K - k) <= HALF) left[count++] = column[j];
                }
                sort<LEFT>(left);
                tile[r][i][c] = of_rank<T>(left[LEFT / 2]);
            }
        }
        return tile;
    }

    // Finds the median bit by bit: it is the largest value that at most half of the others are below.
    template <bool EDGE> DEVICE P by_counting(int x, int y) const
    {
        unsigned found[P::C] = {};
#pragma unroll 1
        for (unsigned bit = 1u << (8 * sizeof(T) - 1); bit; bit >>= 1) {
            int below[P::C] = {};
#pragma unroll 1
            for (int dy = -size / 2; dy <= size / 2; dy++) {
                Rows<1, EDGE> row{{clamp(y + dy, 0, h - 1)}};
#pragma unroll 1
                for (int dx = -size / 2; dx <= size / 2; dx++) {
                    P pixel = in.template read<1>(beside<EDGE, true, false>(x, dx, stride, w), row)[0][0];
                    EACH(c, P::C) below[c] += rank_of<T>(pixel[c]) < (found[c] | bit);
                }
            }
            EACH(c, P::C) found[c] |= below[c] <= size * size / 2 ? bit : 0;
        }
        P median;
        EACH(c, P::C) median[c] = of_rank<T>(found[c]);
        return median;
    }
};

}
