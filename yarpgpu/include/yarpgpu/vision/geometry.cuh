// Operations that move pixels, and those that sample between them. A pixel's centre has whole coordinates.

namespace yarpgpu::vision {

// Bytes are weighted in fixed point, and everything else in float.
template <class T> struct Share {
    using Weight = float;
    static constexpr int BITS = 24;
    static DEVICE float of(float share) { return share; }
    static DEVICE float of_bits(int bits) { return bits * (1.f / (1 << BITS)); }
};
template <> struct Share<u8> {
    using Weight = int;
    static constexpr int BITS = 11;
    static DEVICE int of(float share) { return nearest(share * (1 << BITS)) & (2 << BITS) - 1; }
    static DEVICE int of_bits(int bits) { return bits & (2 << BITS) - 1; }
};

// Two neighbours on one axis: the place of the first, and the weight of each.
template <class T> struct Between {
    int first;
    typename Share<T>::Weight weight[2];
};

// A neighbour with no weight does not count, even if it is NaN.
DEVICE float mixed(float first, float second, const float (&weight)[2])
{
    return __fmaf_rn(weight[1] ? second : 0, weight[1], __fmul_rn(weight[0] ? first : 0, weight[0]));
}

// Bilinear interpolation. With `next` 0, a picture may be one pixel wide.
template <class S, class B> DEVICE auto blend(const S& in, B x, B y, int next = 1)
{
    using P = typename S::P;
    int below = min(y.first + 1, in.h - 1);
    P a = at(in, x.first, y.first), b = at(in, x.first + next, y.first);
    P c = at(in, x.first, below), d = at(in, x.first + next, below), result;
    EACH(i, P::C) {
        if constexpr (sizeof(typename P::T) == 1) {
            int top = a[i] * x.weight[0] + b[i] * x.weight[1], bottom = c[i] * x.weight[0] + d[i] * x.weight[1];
            result[i] = u8((top * y.weight[0] + bottom * y.weight[1] + (1 << 21)) >> 22);
        } else {
            float top = mixed(a[i], b[i], x.weight), bottom = mixed(c[i], d[i], x.weight);
            result[i] = saturate<typename P::T>(mixed(top, bottom, y.weight));
        }
    }
    return result;
}

// The neighbours of a place, with no weight for those outside. The weights come from the distances, so no branch is needed.
template <class T, class Real> DEVICE Between<T> around(Real place, int size)
{
    Real first = floor(fmin(fmax(place, Real(0)), Real(size - 2)));
    float past = place - first;
    float weights[2] = {fmaxf(1 - fabsf(past), 0), fmaxf(1 - fabsf(past - 1), 0)};
    return {nearest(first), {Share<T>::of(weights[0]), Share<T>::of(weights[1])}};
}

// The picture at any place, with black outside. It has at least 2 x 2 pixels.
template <class S, class Real> DEVICE auto sample(const S& in, Real x, Real y)
{
    using T = typename S::P::T;
    return blend(in, around<T>(x, in.w), around<T>(y, in.h));
}

// The neighbours of result `i` when an axis is scaled. `step` is input pixels for each result, times 2^32.
template <class T> DEVICE Between<T> scaled(int i, long long step, int size)
{
    constexpr int BITS = Share<T>::BITS;
    long long centre = (unsigned)i * step + (step / 2 - (1LL << 31) + (1 << (31 - BITS)));
    int whole = centre >> 32, first = max(min(whole, size - 2), 0);
    int part = whole < 0 ? 0 : whole > first ? 1 << BITS : unsigned(centre) >> (32 - BITS);
    return {first, {Share<T>::of_bits((1 << BITS) - part), Share<T>::of_bits(part)}};
}

// Bilinear scaling. With WIDE, the picture has at least 2 columns, and a CPU reads two neighbours at once.
template <class S, bool WIDE = true> struct Resize {
    using P = typename S::P;
    int w, h;
    S in;
    long long step_x, step_y;

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        using T = typename P::T;
        return tile_of<N, Y::COUNT>([&](int i, int r) {
            return blend(in, scaled<T>(x + i, step_x, in.w), scaled<T>(rows[r], step_y, in.h), WIDE || in.w > 1);
        });
    }
};

template <class S> DEVICE Resize<S, false> resized(const S& in, int w, int h)
{
    return {w, h, in, ((long long)in.w << 32) / w, ((long long)in.h << 32) / h};
}

// The pixels in the listed columns and rows.
template <class S> struct Pick {
    using P = typename S::P;
    int w, h;
    S in;
    const int *column, *row;

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        return tile_of<N, Y::COUNT>([&](int i, int r) { return at(in, column[x + i], row[rows[r]]); });
    }
};

// Scaling by a whole factor: the mean of `size` x `size` pixels, `start` into each cell. Unknown numbers take N = 1.
template <class S, class Factor, class Start, class Size> struct Shrink {
    using P = typename S::P;
    int w, h;
    S in;
    Factor factor;
    Start start;
    Size size;

    template <class F> DEVICE P mean(F pixel) const
    {
        typename P::V sums[P::C] = {};
        auto add = [&](P one) { EACH(c, P::C) sums[c] += one[c]; };
        if constexpr (IS_KNOWN<Size>) {
            EACH(dy, Size::value) EACH(dx, Size::value) add(pixel(start + dx, dy));
        } else {
#pragma unroll 1
            for (int i = 0; i < size * size; i++) add(pixel(start + i % size, i / size));
        }
        P result;
        int area = size * size, least = 0;
        EACH(c, P::C) {
            if constexpr (Element<typename P::T>::IS_FLOAT) result[c] = __fmul_rn(sums[c], __fdiv_rn(1, area));
            else least = Element<typename P::T>::LEAST, result[c] = unsigned(sums[c] - least * area + area / 2) / area + least;
        }
        return result;
    }

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        if constexpr (N == 1) {
            return tile_of<1, Y::COUNT>([&](int, int r) {
                return mean([&](int dx, int dy) { return at(in, x * factor + dx, rows[r] * factor + start + dy); });
            });
        } else {
            constexpr int K = Size::value, F = Factor::value;
            Rows<Y::COUNT * K> used;
            EACH(r, used.COUNT) used.y[r] = rows[r / K] * F + start + r % K;
            Tile<P, N, used.COUNT> cells[F];
            EACH(j, F) cells[j] = in.template read<N>(x * F + j * N, used);
            return tile_of<N, Y::COUNT>([&](int i, int r) {
                return mean([&](int dx, int dy) { return cells[(i * F + dx) / N][r * K + dy][(i * F + dx) % N]; });
            });
        }
    }
};

// Each result is a weighted sum of `count` columns and rows from its `first`. The weights of tap k start at k * w or k * h.
template <class S, class Columns, class Lines> struct Area {
    using P = typename S::P;
    int w, h;
    S in;
    Columns count_x;
    Lines count_y;
    const int *first_x, *first_y;
    const float *weight_x, *weight_y;

    DEVICE P pixel(int x, int y) const
    {
        float sums[P::C] = {};
        int left = first_x[x], top = first_y[y];
#pragma unroll 1
        for (int j = 0; j < count_y; j++) {
            float line[P::C] = {};
            auto add = [&](float (&to)[P::C], auto values, float weight) {
                bool counts = weight || !Element<typename P::T>::IS_FLOAT;
                EACH(c, P::C) to[c] = __fmaf_rn(counts ? values[c] : 0, weight, to[c]);
            };
            if constexpr (IS_KNOWN<Columns>) {
                EACH(k, Columns::value) add(line, at(in, left + k, top + j), weight_x[k * w + x]);
            } else {
#pragma unroll 1
                for (int k = 0; k < count_x; k++) add(line, at(in, left + k, top + j), weight_x[k * w + x]);
            }
            add(sums, line, weight_y[j * h + y]);
        }
        P result;
        EACH(c, P::C) result[c] = saturate<typename P::T>(sums[c]);
        return result;
    }

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        return tile_of<N, Y::COUNT>([&](int i, int r) { return pixel(x + i, rows[r]); });
    }
};

// `table` has x and y for each result.
template <class S> struct Remap {
    using P = typename S::P;
    int w, h;
    S in;
    const float* table;

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        auto places = Image<float, 2, true>{w, h, table}.template read<1>(x, rows);
        static_assert(N == 1);
        return tile_of<1, Y::COUNT>([&](int, int r) { return sample(in, places[r][0][0], places[r][0][1]); });
    }
};

// `m` takes a result's place to the input's, and has 2 or 3 rows. Floats are exact enough only for bytes.
template <class S, class Real, int ROWS> struct Warp {
    using P = typename S::P;
    int w, h;
    S in;
    Real m[3 * ROWS];

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        return tile_of<N, Y::COUNT>([&](int i, int r) {
            Real place[ROWS];
            EACH(k, ROWS) place[k] = fma(m[3 * k], Real(x + i), fma(m[3 * k + 1], Real(rows[r]), m[3 * k + 2]));
            if constexpr (ROWS == 3) EACH(k, 2) place[k] /= place[2];
            return sample(in, place[0], place[1]);
        });
    }
};

// `left` is a multiple of N.
template <class S> struct Crop {
    using P = typename S::P;
    int w, h;
    S in;
    int left, top;

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        return in.template read<N>(x + left, moved(rows, [&](int y) { return y + top; }));
    }
};

// `left` and the input's width are multiples of N.
template <class S> struct Pad {
    using P = typename S::P;
    int w, h;
    S in;
    int left, top;
    P fill;

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        bool shows[Y::COUNT], any = false;
        EACH(r, Y::COUNT) any |= shows[r] = unsigned(rows[r] - top) < in.h;
        auto tile = tile_of<N, Y::COUNT>([&](int, int) { return fill; });
        if (any && unsigned(x - left) < in.w) {
            auto inner = in.template read<N>(x - left, moved(rows, [&](int y) { return clamp(y - top, 0, in.h - 1); }));
            EACH(r, Y::COUNT) EACH(i, N) EACH(c, P::C) tile[r][i][c] = shows[r] ? inner[r][i][c] : fill[c];
        }
        return tile;
    }
};

// With SIDES, the width is a multiple of N.
template <class S, bool SIDES, bool ENDS> struct Flip {
    using P = typename S::P;
    int w, h;
    S in;

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        auto tile = in.template read<N>(SIDES ? w - N - x : x, moved(rows, [&](int y) { return ENDS ? h - 1 - y : y; }));
        return tile_of<N, Y::COUNT>([&](int i, int r) { return tile[r][SIDES ? N - 1 - i : i]; });
    }
};

template <class S, bool CLOCKWISE> struct Turn {
    using P = typename S::P;
    int w, h;
    S in;

    template <int N, class Y> DEVICE Tile<P, N, Y::COUNT> read(int x, Y rows) const
    {
        constexpr int R = Y::COUNT;
        if constexpr (Y::WHOLE) {
            Rows<N, Y::EDGE> lines;
            EACH(i, N) lines.y[i] = CLOCKWISE ? w - 1 - x - i : x + i;
            auto tile = in.template read<R>(CLOCKWISE ? rows[0] : h - R - rows[0], lines);
            return tile_of<N, R>([&](int i, int r) { return tile[i][CLOCKWISE ? r : R - 1 - r]; });
        } else {
            return row_by_row<N>(*this, x, rows);
        }
    }
};

}
