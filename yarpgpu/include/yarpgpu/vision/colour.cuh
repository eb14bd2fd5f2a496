// What cameras send, and changes to single pixels. The functions of a pixel are for `Map`.

namespace yarpgpu::vision {

// Gray as Y, U and V.
struct Colourless {
    DEVICE Pixel<u8, 3> operator()(Pixel<u8, 1> gray, int = 0, int = 0) const { return {{gray[0], 128, 128}}; }
};

// The channels at these places. -1 is an opaque alpha.
template <int... PLACES> struct Channels {
    template <class P> DEVICE auto operator()(P pixel, int = 0, int = 0) const
    {
        using T = typename P::T;
        return Pixel<T, sizeof...(PLACES)>{{PLACES < 0 ? Value<T>(Element<T>::WHITE) : pixel[PLACES < 0 ? 0 : PLACES]...}};
    }
};

// 0.299 R + 0.587 G + 0.114 B, with red in channel 0 or 2. OpenCV rounds those to 15 bits, and for Bayer to 14.
template <int RED = 0, int BITS = 15> struct Gray {
    template <class P> DEVICE Pixel<typename P::T, 1> operator()(P pixel, int = 0, int = 0) const
    {
        auto r = pixel[RED], g = pixel[1], b = pixel[2 - RED];
        constexpr int R = 0.299 * (1 << BITS) + .5, G = 0.587 * (1 << BITS) + .5, B = (1 << BITS) - R - G;
        if constexpr (!Element<typename P::T>::IS_FLOAT) return {{(r * R + g * G + b * B + (1 << BITS >> 1)) >> BITS}};
        else return {{__fmaf_rn(r, 0.299f, __fmaf_rn(g, 0.587f, __fmul_rn(b, 0.114f)))}};
    }
};

// A YUV matrix: BT.709 or BT.601, in the full range of a byte or in video's 16 to 235.
template <bool BT709, bool FULL> struct Matrix {
    static constexpr double R = BT709 ? 0.2126 : 0.299, B = BT709 ? 0.0722 : 0.114, G = 1 - R - B;
    static constexpr double LUMA = FULL ? 1 : 219 / 255., CHROMA = FULL ? 1 : 224 / 255.;
    static constexpr double U = 2 * (1 - B) / CHROMA, V = 2 * (1 - R) / CHROMA;
    static constexpr int BLACK = FULL ? 0 : 16;
};

template <bool BT709 = false, bool FULL = false> struct YuvToRgb {
    DEVICE Pixel<u8, 3> operator()(Pixel<u8, 3> yuv, int = 0, int = 0) const
    {
        using M = Matrix<BT709, FULL>;
        constexpr int Y = 8192 / M::LUMA + .5, RV = 8192 * M::V + .5, BU = 8192 * M::U + .5;
        constexpr int GV = 8192 * M::V * M::R / M::G + .5, GU = 8192 * M::U * M::B / M::G + .5;
        constexpr int START = 4096 - M::BLACK * Y;
        int y = max(yuv[0], M::BLACK) * Y, u = yuv[1], v = yuv[2];
        int chroma[3] = {START + RV * (v - 128), START - GU * (u - 128) - GV * (v - 128), START + BU * (u - 128)};
        Pixel<u8, 3> rgb;
        EACH(c, 3) rgb[c] = clamp((y + chroma[c]) >> 13, 0, 255);
        return rgb;
    }
};

template <bool BT709 = false, bool FULL = false> struct RgbToYuv {
    DEVICE Pixel<u8, 3> operator()(Pixel<u8, 3> rgb, int = 0, int = 0) const
    {
        using M = Matrix<BT709, FULL>;
        constexpr int YR = 32768 * M::LUMA * M::R + .5, YG = 32768 * M::LUMA * M::G + .5, YB = 32768 * M::LUMA * M::B + .5;
        constexpr int UR = 32768 * M::R / M::U + .5, UG = 32768 * M::G / M::U + .5;
        constexpr int VG = 32768 * M::G / M::V + .5, VB = 32768 * M::B / M::V + .5;
        int r = rgb[0], g = rgb[1], b = rgb[2];
        int u = (UR * (b - r) + UG * (b - g) + 257 * 16384) >> 15, v = (VG * (r - g) + VB * (r - b) + 257 * 16384) >> 15;
        int y = (YR * r + YG * g + YB * b + (2 * M::BLACK + 1) * 16384) >> 15;
        return {{y, FULL ? min(u, 255) : u, FULL ? min(v, 255) : v}};
    }
};

enum Chroma { NV12, NV21, I420 };

// Y, U and V from a frame of one channel and h * 3 / 2 rows.
template <class S, Chroma LAYOUT> struct From420 {
    using P = Pixel<u8, 3>;
    int w, h;
    S in;

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        constexpr int PAIRS = (N + 1) / 2, R = Y::COUNT;
        auto luma = in.template read<N>(x, moved(rows, [](int y) { return y; }));
        if constexpr (LAYOUT == I420) {
            // A row of the frame holds two rows of a chroma plane.
            auto plane = [&](int first, int r) {
                int half = first + (rows[r] >> 1);
                return in.template read<PAIRS>((half & 1) * (w >> 1) + (x >> 1), Rows<1, Y::EDGE>{{h + (half >> 1)}});
            };
            Tile<P, N, R> tile;
            EACH(r, R) {
                auto u = plane(0, r), v = plane(h >> 1, r);
                EACH(i, N) tile[r][i] = {{luma[r][i][0], u[0][i / 2][0], v[0][i / 2][0]}};
            }
            return tile;
        } else {
            auto both = in.template read<2 * PAIRS>(N == 1 ? x & ~1 : x, moved(rows, [&](int y) { return h + (y >> 1); }));
            constexpr int U = LAYOUT == NV21;
            return tile_of<N, R>([&](int i, int r) {
                return P{{luma[r][i][0], both[r][(i & ~1) + U][0], both[r][(i & ~1) + 1 - U][0]}};
            });
        }
    }
};

// Y, U and V from two channels: luma in channel LUMA, and U and V in turn in the other.
template <class S, int LUMA> struct From422 {
    using P = Pixel<u8, 3>;
    int w, h;
    S in;

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        auto two = in.template read<N == 1 ? 2 : N>(N == 1 ? x & ~1 : x, rows);
        return tile_of<N, Y::COUNT>([&](int i, int r) {
            int luma = N == 1 && x & 1 ? two[r][1][LUMA] : two[r][i][LUMA];
            return P{{luma, two[r][i & ~1][1 - LUMA], two[r][i | 1][1 - LUMA]}};
        });
    }
};

template <class S, int LUMA> struct To422 {
    using P = Pixel<u8, 2>;
    int w, h;
    S in;

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        auto yuv = in.template read<N == 1 ? 2 : N>(N == 1 ? x & ~1 : x, rows);
        return tile_of<N, Y::COUNT>([&](int i, int r) {
            auto even = yuv[r][i & ~1], odd = yuv[r][i | 1];
            bool is_odd = (N == 1 ? x : i) & 1;
            P pixel;
            pixel[LUMA] = is_odd ? odd[0] : even[0];
            pixel[1 - LUMA] = ((is_odd ? even[2] + odd[2] : even[1] + odd[1]) + 1) >> 1;
            return pixel;
        });
    }
};

// Bilinear demosaicing to RGB. `red` is x + 2 * y of the red cell in the top-left 2 x 2.
// The outermost pixels repeat their neighbours, so the frame has at least 3 x 3.
template <class S, class Cell> struct FromBayer {
    using P = Pixel<typename S::P::T, 3>;
    int w, h;
    S in;
    Cell red;

    template <int N, class Y> DEVICE Tile<P, N, Y::COUNT> read(int x, Y rows) const
    {
        constexpr int R = Y::COUNT;
        if constexpr (!Y::IS_BAND) {
            return row_by_row<N>(*this, x, rows);
        } else {
            int y = R == 1 ? clamp(rows[0], 1, h - 2) : rows[0];
            x = Y::EDGE ? clamp(x, 1, w - 2) : x;
            auto cells = widened<N, 1, 1, true>(in, x, heightened<R, 1, true, Y::EDGE>(y, h));
            auto tile = tile_of<N, R>([&](int i, int r) {
                auto cell = [&](int dx, int dy) { return cells[r + 1 + dy][i + 1 + dx][0]; };
                int own = cell(0, 0), across = cell(-1, 0) + cell(1, 0), down = cell(0, -1) + cell(0, 1);
                int corners = (cell(-1, -1) + cell(1, -1) + cell(-1, 1) + cell(1, 1) + 2) >> 2;
                bool red_column = !((x + i ^ red) & 1), red_row = !((y + r ^ red >> 1) & 1);
                bool is_green = red_column != red_row;
                int of_row = is_green ? (across + 1) >> 1 : own, other = is_green ? (down + 1) >> 1 : corners;
                return P{{red_row ? of_row : other, is_green ? own : (across + down + 2) >> 2, red_row ? other : of_row}};
            });
            if constexpr (R > 1) {
                if (y == 0) EACH(i, N) tile[0][i] = tile[1][i];
                if (y + R == h) EACH(i, N) tile[R - 1][i] = tile[R - 2][i];
            }
            return tile;
        }
    }
};

struct ToBayer {
    int red;
    template <class P> DEVICE Pixel<typename P::T, 1> operator()(P rgb, int x, int y) const
    {
        int place = ((x ^ red) & 1) + ((y ^ red >> 1) & 1);
        return {{place == 0 ? rgb[0] : place == 1 ? rgb[1] : rgb[2]}};
    }
};

// `value` from `least` up, and 0 below it.
template <class T> struct Threshold {
    Value<T> least, value;
    template <class P> DEVICE P operator()(P pixel, int = 0, int = 0) const
    {
        EACH(c, P::C) pixel[c] = pixel[c] >= Value<T>(T(least)) ? Value<T>(T(value)) : 0;
        return pixel;
    }
};

// value * gain + offset, in float or Half.
template <class T, int C> struct Normalise {
    float gain[C], offset[C];
    template <class P> DEVICE Pixel<T, C> operator()(P pixel, int = 0, int = 0) const
    {
        Pixel<T, C> result;
        EACH(c, C) result[c] = __fmaf_rn(pixel[c], gain[c], offset[c]);
        return result;
    }
};

}
