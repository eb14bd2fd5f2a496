// Histograms, and points from depth.

namespace yarpgpu::vision {

// A sink that counts each channel's values into (channels, LEVELS) bins, which start at zero. Each bin has COPIES.
template <class T, bool, int LEVELS, int COPIES = 1> struct Histogram {
    int w, h;
    T* bins;

    template <class P, int N> DEVICE void write(int, int, const P (&run)[N]) const
    {
        EACH(i, N) EACH(c, P::C) atomicAdd(bins + ((c * LEVELS + run[i][c]) * COPIES | int(threadIdx.x % COPIES)), 1);
    }
};

// A block counts bytes in shared memory, and takes several rows of tiles so that it adds to the result less often.
template <int N, int R, bool WHOLE, bool EDGES, bool IN_ROWS, class S, class T, bool ALIGNED, int LEVELS>
DEVICE void run(const S& source, const Histogram<T, ALIGNED, LEVELS>& sink, int first, int end)
{
    // Threads that run one after another count into different copies, or each would wait for the last in a flat area.
    constexpr int OWN = LEVELS == 256 ? 256 * S::P::C : 0, COPIES = OWN && IN_ROWS ? 8 : 1;
    __shared__ T bins[OWN * COPIES + !OWN];
    int thread = threadIdx.y * blockDim.x + threadIdx.x, threads = blockDim.x * blockDim.y;
    for (int i = thread; i < OWN * COPIES; i += threads) bins[i] = 0;
    __syncthreads();
    Histogram<T, ALIGNED, LEVELS, COPIES> counter{0, 0, OWN ? bins : sink.bins};
    for (int row = blockIdx.y; row * blockDim.y * R < source.h; row += gridDim.y) {
        cover<N, R, WHOLE, EDGES, IN_ROWS>(source, counter, first, end, row);
        if (IN_ROWS) __syncthreads();  // Or else a few threads would go down their columns alone, and miss the cache.
    }
    __syncthreads();
    for (int i = thread; i < OWN; i += threads) {
        T sum = 0;
        EACH(copy, COPIES) sum += bins[i * COPIES + copy];
        if (sum) atomicAdd(sink.bins + i, sum);
    }
}

// The table that spreads a histogram evenly. A block of 256 threads does one channel.
template <class T> DEVICE void equalising(const unsigned* bins, T* table, int pixels)
{
    constexpr int LEVELS = Element<T>::WHITE + 1, OWN = LEVELS / 256;
    __shared__ unsigned sums[2][256], darkest;
    int thread = threadIdx.x, first = blockIdx.x * LEVELS + thread * OWN;
    unsigned own = 0, lowest = 0;
    for (int i = OWN - 1; i >= 0; i--) {
        own += bins[first + i];
        lowest = bins[first + i] ? bins[first + i] : lowest;
    }
    unsigned sum = own;
    EACH(round, 8) {
        sums[round & 1][thread] = sum;
        __syncthreads();
        if (thread >= 1 << round) sum += sums[round & 1][thread - (1 << round)];
    }
    if (own && sum == own) darkest = lowest;
    __syncthreads();
    sum -= own;
    float scale = __fdiv_rn(LEVELS - 1, pixels - darkest);
    for (int i = 0; i < OWN; i++) {
        sum += bins[first + i];
        table[first + i] = darkest == pixels ? thread * OWN + i : saturate<T>(__fmul_rn(max(int(sum - darkest), 0), scale));
    }
}

// Each channel through its own row of a table.
template <class T> struct LookUp {
    const T* table;
    template <class P> DEVICE P operator()(P pixel, int = 0, int = 0) const
    {
        EACH(c, P::C) pixel[c] = table[c * (Element<T>::WHITE + 1) + pixel[c]];
        return pixel;
    }
};

// The point that a pinhole camera sees at a pixel of this depth. `over_fx` is 1 / fx.
struct Point {
    float scale, cx, cy, over_fx, over_fy;
    template <class P> DEVICE Pixel<float, 3> operator()(P depth, int x, int y) const
    {
        float z = __fmul_rn(depth[0], scale);
        z = z != 0 && fabsf(z) <= 3.4e38f ? z : __int_as_float(0x7fffffff);
        return {{__fmul_rn(__fmul_rn(x - cx, over_fx), z), __fmul_rn(__fmul_rn(y - cy, over_fy), z), z}};
    }
};

}
