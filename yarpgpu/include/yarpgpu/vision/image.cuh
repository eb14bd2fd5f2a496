// Pixels, the rows that a source can be asked for, and frames in memory.

namespace yarpgpu::vision {

using u8 = unsigned char;
using u16 = unsigned short;
struct Half { u16 bits; };

// `Value` is what arithmetic on an element is done in.
template <class T> struct Element {
    using Value = int;
    static constexpr bool IS_FLOAT = false;
    static constexpr int LEAST = T(-1) < 0 ? -32768 : 0, WHITE = T(-1) < 0 ? 32767 : T(-1);
};
template <> struct Element<float> {
    using Value = float;
    static constexpr bool IS_FLOAT = true;
    static constexpr int WHITE = 1;
};
template <> struct Element<Half> : Element<float> {};
template <class T> using Value = typename Element<T>::Value;

template <class Type, int CHANNELS> struct Pixel {
    using T = Type;
    using V = Value<T>;
    static constexpr int C = CHANNELS;
    V channel[C];
    DEVICE V& operator[](int c) { return channel[c]; }
    DEVICE V operator[](int c) const { return channel[c]; }
};

template <class P, int N, int R> struct Tile {
    P row[R][N];
    DEVICE auto& operator[](int r) { return row[r]; }
    DEVICE auto& operator[](int r) const { return row[r]; }
};

// A number that is fixed when the kernel is compiled. Where a member's type is a template parameter, it is this or int.
template <int VALUE> struct Known {
    static constexpr int value = VALUE;
    DEVICE constexpr operator int() const { return VALUE; }
};
template <class Number> constexpr bool IS_KNOWN = false;
template <int VALUE> constexpr bool IS_KNOWN<Known<VALUE>> = true;

// The rows of a read. Its x is a multiple of its N, and far enough from the sides that no filter reaches past them.
// With EDGE, N is 1 and x may be any column. Neighbouring rows share work, so a `Band` says that they are neighbours,
// and with WHOLE, that y is a multiple of R.
template <int R, bool IS_EDGE = false> struct Rows {
    static constexpr int COUNT = R;
    static constexpr bool EDGE = IS_EDGE, IS_BAND = R == 1, WHOLE = R == 1;
    int y[R];
    DEVICE int operator[](int r) const { return y[r]; }
};
template <int R, bool IS_WHOLE> struct Band {
    static constexpr int COUNT = R;
    static constexpr bool EDGE = false, IS_BAND = true, WHOLE = IS_WHOLE;
    int y;
    DEVICE int operator[](int r) const { return y + r; }
};

// One pixel, which must be inside the picture.
template <class S> DEVICE typename S::P at(const S& source, int x, int y)
{
    return source.template read<1>(x, Rows<1, true>{{y}})[0][0];
}

// A tile whose pixels are `pixel(column in the tile, row in the tile)`.
template <int N, int R, class F> DEVICE auto tile_of(F pixel)
{
    Tile<decltype(pixel(0, 0)), N, R> tile;
    EACH(r, R) EACH(i, N) tile[r][i] = pixel(i, r);
    return tile;
}

// A read of rows that are not neighbours, as one read for each.
template <int N, class S, class Y> DEVICE auto row_by_row(const S& source, int x, Y rows)
{
    Tile<typename S::P, N, Y::COUNT> tile;
    EACH(r, Y::COUNT) {
        auto one = source.template read<N>(x, Rows<1, Y::EDGE>{{rows[r]}});
        EACH(i, N) tile[r][i] = one[0][i];
    }
    return tile;
}

template <class Y, class F> DEVICE Rows<Y::COUNT, Y::EDGE> moved(Y rows, F move)
{
    Rows<Y::COUNT, Y::EDGE> others;
    EACH(r, Y::COUNT) others.y[r] = move(rows[r]);
    return others;
}

DEVICE int clamp(int value, int least, int most) { return min(max(value, least), most); }

// To the nearest integer, and halves to the even one, below 2^22. The sum is quicker than a conversion on a GPU.
DEVICE int nearest(float value) { return __float_as_int(__fadd_rn(value, 12582912.f)) - 0x4b400000; }

template <class T> DEVICE Value<T> saturate(float value)
{
    if constexpr (Element<T>::IS_FLOAT) return value;
    else return clamp(nearest(value), Element<T>::LEAST, Element<T>::WHITE);
}

// The widest words that BYTES are made of, up to a GPU's 16 bytes.
template <int BYTES> struct alignas(BYTES % 16 == 0 ? 16 : BYTES % 8 == 0 ? 8 : 4) Words {
    static constexpr int COUNT = BYTES % 16 == 0 ? 4 : BYTES % 8 == 0 ? 2 : 1;
    unsigned word[COUNT];
};

template <class T> DEVICE Value<T> unpacked(unsigned word, int index)
{
    if constexpr (Element<T>::IS_FLOAT) return __uint_as_float(word);
    else return T(word >> 8 * sizeof(T) * index);
}

// A frame in memory. `pitch` counts the elements from one row to the next. With ALIGNED, every row starts on a
// multiple of 16 bytes, and is read in whole words.
template <class T, int C, bool ALIGNED = false> struct Image {
    using P = Pixel<T, C>;
    int w, h;
    const T* pixels;
    int pitch = w * C;

    template <int N, class Y> DEVICE Tile<P, N, Y::COUNT> read(int x, Y rows) const
    {
        constexpr int BYTES = N * C * sizeof(T), IN_WORD = 4 / sizeof(T), IN_WORDS = IN_WORD * Words<BYTES>::COUNT;
        Tile<P, N, Y::COUNT> tile;
        EACH(r, Y::COUNT) {
            const T* first = pixels + (rows[r] * pitch + x * C);
            if constexpr (ALIGNED && BYTES % 4 == 0) {
                EACH(j, N * C / IN_WORDS) {
                    Words<BYTES> words = ((const Words<BYTES>*)first)[j];
                    EACH(k, IN_WORDS) {
                        int i = j * IN_WORDS + k;
                        tile[r][i / C][i % C] = unpacked<T>(words.word[k / IN_WORD], k % IN_WORD);
                    }
                }
            } else if constexpr (ALIGNED && BYTES == 2 && sizeof(T) == 1) {
                unsigned word = *(const u16*)first;
                EACH(i, 2) tile[r][i / C][i % C] = unpacked<T>(word, i);
            } else {
                EACH(i, N * C) tile[r][i / C][i % C] = first[i];
            }
        }
        return tile;
    }
};

// Each pixel of `in` through `change(pixel, x, y)`.
template <class S, class F> struct Map {
    int w, h;
    S in;
    F change;
    using P = decltype(change(typename S::P(), 0, 0));

    template <int N, class Y> DEVICE auto read(int x, Y rows) const
    {
        auto tile = in.template read<N>(x, rows);
        return tile_of<N, Y::COUNT>([&](int i, int r) { return change(tile[r][i], x + i, rows[r]); });
    }
};

}
