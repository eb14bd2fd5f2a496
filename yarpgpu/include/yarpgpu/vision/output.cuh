// *Sinks*, which take runs of pixels, and the launch that reads a whole source into one.

namespace yarpgpu::vision {

template <class T> DEVICE unsigned bits_of(Value<T> value)
{
    if constexpr (!Element<T>::IS_FLOAT) return value;
    else if constexpr (sizeof(T) == 4) return __float_as_uint(value);
    else {
        u16 half;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
        return half;
    }
}

// Writes `value(i)` for COUNT elements. With ALIGNED, `first` suits the widest words that they are made of.
template <bool ALIGNED, int COUNT, class T, class F> DEVICE void store(T* first, F value)
{
    constexpr int BYTES = COUNT * sizeof(T), IN_WORD = 4 / sizeof(T);
    if constexpr (!ALIGNED || BYTES % 4) {
        EACH(i, COUNT) {
            if constexpr (sizeof(T) == 2) ((u16*)first)[i] = bits_of<T>(value(i));
            else first[i] = value(i);
        }
    } else {
        using W = Words<BYTES>;
        EACH(piece, BYTES / sizeof(W)) {
            W words;
            EACH(j, W::COUNT) {
                auto bits = [&](int k) { return bits_of<T>(value((piece * W::COUNT + j) * IN_WORD + k % IN_WORD)); };
                unsigned low = IN_WORD == 4 ? __byte_perm(bits(0), bits(1), 0x40) : bits(0);
                unsigned high = IN_WORD == 4 ? __byte_perm(bits(2), bits(3), 0x40) : bits(1);
                words.word[j] = IN_WORD == 1 ? low : __byte_perm(low, high, 0x5410);
            }
            ((W*)first)[piece] = words;
        }
    }
}

// An array of (h, w, channels).
template <class T, bool ALIGNED = false> struct Packed {
    int w, h;
    T* pixels;

    template <class P, int N> DEVICE void write(int x, int y, const P (&run)[N]) const
    {
        store<ALIGNED, N * P::C>(pixels + (y * w + x) * P::C, [&](int i) { return run[i / P::C][i % P::C]; });
    }
};

// An array of (channels, h, w).
template <class T, bool ALIGNED = false> struct Planar {
    int w, h;
    T* planes;

    template <class P, int N> DEVICE void write(int x, int y, const P (&run)[N]) const
    {
        EACH(c, P::C) store<ALIGNED, N>(planes + ((c * h + y) * w + x), [&](int i) { return run[i][c]; });
    }
};

// Y, U and V as an array of (h * 3 / 2, w). Four pixels take the chroma of the top-left one.
template <class T, bool ALIGNED, Chroma LAYOUT> struct To420 {
    int w, h;
    T* planes;

    template <class P, int N> DEVICE void write(int x, int y, const P (&run)[N]) const
    {
        constexpr int PAIRS = (N + 1) / 2;
        store<ALIGNED, N>(planes + (y * w + x), [&](int i) { return run[i][0]; });
        if ((x | y) & 1) return;
        if constexpr (LAYOUT == I420) {
            EACH(c, 2) {
                T* first = planes + (h * w + (c * (h >> 1) + (y >> 1)) * (w >> 1) + (x >> 1));
                store<ALIGNED, PAIRS>(first, [&](int i) { return run[2 * i][1 + c]; });
            }
        } else {
            T* first = planes + ((h + (y >> 1)) * w + x);
            store<ALIGNED, 2 * PAIRS>(first, [&](int i) { return run[i & ~1][1 + (i & 1 ^ LAYOUT == NV21)]; });
        }
    }
};

template <class K, class P> DEVICE void put(const K& sink, int x, int y, P pixel)
{
    P run[1] = {pixel};
    sink.write(x, y, run);
}

// Each thread reads one tile of N x R pixels, from the tile column `first` up to `end`. With EDGES, more threads do the
// pixels on both sides of those, one by one. They are a column of blocks at x = 0. Or, where threads run IN_ROWS, they
// are the rest of each row of threads from the next multiple of 32, so that the row's blocks can run as one loop.
// There, a thread's number is its tile's column, which aligns the stores of 32 threads as the rows are aligned.
// The height is at least R, and with WHOLE a multiple of it.
template <int N, int R, bool WHOLE, bool EDGES, bool IN_ROWS, class S, class K>
DEVICE void cover(const S& source, const K& sink, int first, int end, int block_row)
{
    unsigned inner = (end - first) * N, outer = source.w - inner;
    auto edge = [&](int x, int y) {
        x += x < first * N ? 0 : inner;
        put(sink, x, y, at(source, x, y));
    };
    if (EDGES && !IN_ROWS && blockIdx.x == 0) {
        int top = block_row * blockDim.y * R;
        unsigned count = outer * min(blockDim.y * R, source.h - top);
#pragma unroll 1
        for (unsigned i = threadIdx.y * blockDim.x + threadIdx.x; i < count; i += blockDim.x * blockDim.y)
            edge(i % outer, top + i / outer);
        return;
    }
    int column = (IN_ROWS ? blockIdx.x * blockDim.x : first + (blockIdx.x - EDGES) * blockDim.x) + threadIdx.x;
    int y = (block_row * blockDim.y + threadIdx.y) * R;
    if (EDGES && IN_ROWS && column >= end) {
        int tiles = (end + 31) & ~31;
#pragma unroll 1
        for (unsigned i = column - tiles; i < outer * R; i += gridDim.x * blockDim.x - tiles)
            if (y + i % R < source.h) edge(i / R, y + i % R);
    }
    if ((EDGES && IN_ROWS && column < first) || column >= end || y >= source.h) return;
    Band<R, WHOLE> rows{WHOLE ? y : min(y, source.h - R)};
    auto tile = source.template read<N>(column * N, rows);
    EACH(r, R) if (WHOLE || rows[r] >= y) sink.write(column * N, rows[r], tile[r]);
}

template <int N, int R, bool WHOLE, bool EDGES, bool IN_ROWS, class S, class K>
DEVICE void run(const S& source, const K& sink, int first, int end)
{
    cover<N, R, WHOLE, EDGES, IN_ROWS>(source, sink, first, end, blockIdx.y);
}

// For kernels that must be right under any launch: `work(x, y)` for each of w x h pixels.
template <class F> DEVICE void each_pixel(int w, int h, F work)
{
    for (int y = blockIdx.y * blockDim.y + threadIdx.y; y < h; y += blockDim.y * gridDim.y)
        for (int x = blockIdx.x * blockDim.x + threadIdx.x; x < w; x += blockDim.x * gridDim.x) work(x, y);
}

// Likewise, writes `change` of the pixels at each place in frames of one size. They are taken as one long row.
template <class T, class F, class... Frames> DEVICE void map_pixels(T* out, int count, F change, Frames... frames)
{
    for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (size_t)blockDim.x * gridDim.x)
        put(Packed<T>{count, 1, out}, i, 0, change(at(frames, i, 0)...));
}

}
