// Tables of detections. A row is left, top, right, bottom, and then perhaps a score, a class and anything else.

namespace yarpgpu::vision {

struct Box {
    float left, top, right, bottom;
    DEVICE float area() const { return __fmul_rn(right - left, bottom - top); }
    DEVICE float overlap(Box other) const
    {
        float w = fmaxf(fminf(right, other.right) - fmaxf(left, other.left), 0);
        float h = fmaxf(fminf(bottom, other.bottom) - fmaxf(top, other.top), 0), both = __fmul_rn(w, h);
        return __fdiv_rn(both, area() + other.area() - both);
    }
};

DEVICE Box box_at(const float* row) { return {row[0], row[1], row[2], row[3]}; }

// Greedy non-maximum suppression by one block of 256 threads. Each round keeps the best box that is left, and drops
// those that it covers. A thread keeps the numbers of its remaining boxes in its own column of `left`.
DEVICE void suppress(const float* table, float* kept, int* left, int count, int columns, int limit, float most_overlap,
                     float least_score, int by_class)
{
    __shared__ unsigned long long ranks[256 + 16];
    int thread = threadIdx.x, own = 0, done = 0;
    auto rank = [&](int i) { return (unsigned long long)rank_of<float>(table[i * columns + 4] + 0.f) << 32 | ~unsigned(i); };
    unsigned long long best = 0;
    for (int i = thread; i < count; i += 256) {
        if (table[i * columns + 4] >= least_score) left[thread + 256 * own++] = i, best = max(best, rank(i));
    }
    for (; done < limit; done++) {
        ranks[thread] = best;
        __syncthreads();
        if (thread < 16) {
            EACH(i, 16) best = max(best, ranks[16 * i + thread]);
            ranks[256 + thread] = best;
        }
        __syncthreads();
        EACH(i, 16) best = max(best, ranks[256 + i]);
        if (!best) break;
        int chosen = ~unsigned(best), before = own;
        const float* winner = table + chosen * columns;
        for (int c = thread; c < columns; c += 256) kept[done * columns + c] = winner[c];
        best = own = 0;
        for (int j = 0; j < before; j++) {
            int i = left[thread + 256 * j];
            const float* row = table + i * columns;
            bool is_rival = !by_class || row[5] == winner[5];
            if (i != chosen && !(is_rival && box_at(winner).overlap(box_at(row)) > most_overlap))
                left[thread + 256 * own++] = i, best = max(best, rank(i));
        }
    }
    for (int i = done * columns + thread; i < limit * columns; i += 256) kept[i] = __int_as_float(0x7fffffff);
}

// The pixels of a box's outline. Its corners are inside, and the line grows inwards.
struct Outline {
    int left, top, right, bottom, width;
    static DEVICE int whole(float place) { return fminf(fmaxf(place, -1e8f), 1e8f); }
    DEVICE Outline(const float* row, int width)
        : left(whole(row[0])), top(whole(row[1])), right(whole(row[2])), bottom(whole(row[3])), width(width) {}
    DEVICE bool has(int x, int y) const { return unsigned(min(min(x - left, right - x), min(y - top, bottom - y))) < width; }
    DEVICE bool meets(Outline other) const
    {
        return max(left, other.left) <= min(right, other.right) && max(top, other.top) <= min(bottom, other.bottom);
    }
};

// Each block draws one of up to 32768 boxes, except where a later one draws. A row that starts with NaN ends the table.
template <class T, int C>
DEVICE void draw(const float* table, T* pixels, const T* colours, int w, int h, int count, int columns, int width,
                 int colour_count)
{
    const float* row = table + blockIdx.x * columns;
    if (!count || row[0] != row[0]) return;
    __shared__ unsigned meets[1024];  // A bit for each later box that reaches into this one.
    __shared__ int first_nan;
    for (int word = threadIdx.x; word * 32 < count; word += blockDim.x) meets[word] = 0;
    if (!threadIdx.x) first_nan = count;
    __syncthreads();
    Outline box(row, width);
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        if (table[i * columns] != table[i * columns]) {
            atomicMin(&first_nan, i);
            break;
        }
        if (i > blockIdx.x && box.meets(Outline(table + i * columns, width))) atomicOr(meets + i / 32, 1u << i % 32);
    }
    __syncthreads();
    int end = first_nan;
    if (blockIdx.x >= end) return;
    const T* colour = colours + C * (columns > 5 ? unsigned(abs(Outline::whole(row[5]))) % colour_count : 0);
    int inner_top = min(box.top + width, box.bottom + 1), inner_bottom = max(box.bottom - width, inner_top - 1);
    int inner_left = min(box.left + width, box.right + 1), inner_right = max(box.right - width, inner_left - 1);
#pragma unroll 1
    for (int side = 0; side < 4; side++) {
        int left = max(side == 3 ? inner_right + 1 : box.left, 0);
        int right = min(side == 2 ? inner_left - 1 : box.right, w - 1);
        int top = max(side == 0 ? box.top : side == 1 ? inner_bottom + 1 : inner_top, 0);
        int bottom = min(side == 0 ? inner_top - 1 : side == 1 ? box.bottom : inner_bottom, h - 1);
        int across = max(right - left + 1, 0), area = across * max(bottom - top + 1, 0);
        for (int i = threadIdx.x; i < area; i += blockDim.x) {
            int x = left + i % across, y = top + i / across;
            bool shows = true;
            for (int word = blockIdx.x / 32; shows && word * 32 < end; word++)
                for (unsigned bits = meets[word]; bits; bits &= bits - 1) {
                    int later = word * 32 + __ffs(bits) - 1;
                    shows &= later >= end || !Outline(table + later * columns, width).has(x, y);
                }
            if (shows) EACH(c, C) pixels[(y * w + x) * C + c] = colour[c];
        }
    }
}

}
