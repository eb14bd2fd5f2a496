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

// How a kernel writes: by elements, or in whole words to rows that start on a multiple of 16 bytes.
// A thread's several words leave gaps in each store of its warp, which cost a GPU a sixth of its speed. With STAGED,
// the warp first sorts them in shared memory. A block's rows are then whole warps, and it has at most 256 threads.
enum Writes { ELEMENTS, WORDS, STAGED };

// Writes `value(i)` for COUNT elements. `lanes` is how many threads of the warp write next to each other.
template <Writes HOW, int COUNT, class T, class F> DEVICE void store(T* first, int lanes, F value)
{
    constexpr int BYTES = COUNT * sizeof(T), IN_WORD = 4 / sizeof(T);
    if constexpr (HOW == ELEMENTS || BYTES % 4) {
        EACH(i, COUNT) {
            if constexpr (sizeof(T) == 2) ((u16*)first)[i] = bits_of<T>(value(i));
            else first[i] = value(i);
        }
    } else {
        using W = Words<BYTES>;
        constexpr int PIECES = BYTES / sizeof(W);
        W pieces[PIECES];
        EACH(j, BYTES / 4) {
            auto bits = [&](int k) { return bits_of<T>(value(j * IN_WORD + k % IN_WORD)); };
            unsigned low = IN_WORD == 4 ? __byte_perm(bits(0), bits(1), 0x40) : bits(0);
            unsigned high = IN_WORD == 4 ? __byte_perm(bits(2), bits(3), 0x40) : bits(1);
            pieces[j / W::COUNT].word[j % W::COUNT] = IN_WORD == 1 ? low : __byte_perm(low, high, 0x5410);
        }
        if constexpr (HOW == STAGED && PIECES > 1) {
            if (lanes > 1) {
                __shared__ W stage[256 * PIECES];
                int thread = threadIdx.y * blockDim.x + threadIdx.x, lane = thread & 31;
                unsigned mask = ~0u >> (32 - lanes);
                __syncwarp(mask);
                EACH(j, PIECES) stage[thread * PIECES + j] = pieces[j];
                __syncwarp(mask);
                EACH(j, PIECES) {
                    int place = j * lanes + lane - lane * PIECES;
                    ((W*)first)[place] = stage[thread * PIECES + place];
                }
                return;
            }
        }
        EACH(j, PIECES) ((W*)first)[j] = pieces[j];
    }
}

// An array of (h, w, channels).
template <class T, Writes HOW = ELEMENTS> struct Packed {
    int w, h;
    T* pixels;

    template <class P, int N> DEVICE void write(int x, int y, const P (&run)[N], int lanes) const
    {
        store<HOW, N * P::C>(pixels + (y * w + x) * P::C, lanes, [&](int i) { return run[i / P::C][i % P::C]; });
    }
};

// An array of (channels, h, w).
template <class T, Writes HOW = ELEMENTS> struct Planar {
    int w, h;
    T* planes;

    template <class P, int N> DEVICE void write(int x, int y, const P (&run)[N], int lanes) const
    {
        EACH(c, P::C) store<HOW, N>(planes + ((c * h + y) * w + x), lanes, [&](int i) { return run[i][c]; });
    }
};

// Y, U and V as an array of (h * 3 / 2, w). Four pixels take the chroma of the top-left one.
template <class T, Writes HOW, Chroma LAYOUT> struct To420 {
    int w, h;
    T* planes;

    template <class P, int N> DEVICE void write(int x, int y, const P (&run)[N], int lanes) const
    {
        constexpr int PAIRS = (N + 1) / 2;
        store<HOW, N>(planes + (y * w + x), lanes, [&](int i) { return run[i][0]; });
        if ((x | y) & 1) return;
        if constexpr (LAYOUT == I420) {
            EACH(c, 2) {
                T* first = planes + (h * w + (c * (h >> 1) + (y >> 1)) * (w >> 1) + (x >> 1));
                store<HOW, PAIRS>(first, lanes, [&](int i) { return run[2 * i][1 + c]; });
            }
        } else {
            T* first = planes + ((h + (y >> 1)) * w + x);
            store<HOW, 2 * PAIRS>(first, lanes, [&](int i) { return run[i & ~1][1 + (i & 1 ^ LAYOUT == NV21)]; });
        }
    }
};

template <class K, class P> DEVICE void put(const K& sink, int x, int y, P pixel)
{
    P run[1] = {pixel};
    sink.write(x, y, run, 1);
}

// Each thread reads one tile of N x R pixels, from the tile column `first` up to `end`. With EDGES, the grid has
// one more column of blocks, at x = 0, which does the pixels on both sides of those, one by one.
// The height is at least R, and with WHOLE a multiple of it.
template <int N, int R, bool WHOLE, bool EDGES, class S, class K>
DEVICE void cover(const S& source, const K& sink, int first, int end, int block_row)
{
    int top = block_row * blockDim.y * R;
    if (EDGES && blockIdx.x == 0) {
        unsigned inner = (end - first) * N, outer = source.w - inner, count = outer * min(blockDim.y * R, source.h - top);
#pragma unroll 1
        for (unsigned i = threadIdx.y * blockDim.x + threadIdx.x; i < count; i += blockDim.x * blockDim.y) {
            int y = top + i / outer, x = i % outer;
            x += x < first * N ? 0 : inner;
            put(sink, x, y, at(source, x, y));
        }
        return;
    }
    int column = first + (blockIdx.x - EDGES) * blockDim.x + threadIdx.x, y = (block_row * blockDim.y + threadIdx.y) * R;
    if (column >= end || y >= source.h) return;
    Band<R, WHOLE> rows{WHOLE ? y : min(y, source.h - R)};
    auto tile = source.template read<N>(column * N, rows);
    int lanes = min(32, end - column + int(threadIdx.x & 31));
    EACH(r, R) if (WHOLE || rows[r] >= y) sink.write(column * N, rows[r], tile[r], lanes);
}

template <int N, int R, bool WHOLE, bool EDGES, class S, class K>
DEVICE void run(const S& source, const K& sink, int first, int end)
{
    cover<N, R, WHOLE, EDGES>(source, sink, first, end, blockIdx.y);
}

// For kernels that must be right under any launch: `work(x, y)` for each of w x h pixels.
template <class F> DEVICE void each_pixel(int w, int h, F work)
{
    for (int y = blockIdx.y * blockDim.y + threadIdx.y; y < h; y += blockDim.y * gridDim.y)
        for (int x = blockIdx.x * blockDim.x + threadIdx.x; x < w; x += blockDim.x * gridDim.x) work(x, y);
}

}
