// CUB's reductions and scans of a warp or a block. An operator must be associative, and need not be commutative.
#pragma once

namespace cub {
struct Sum { template <class Left, class Right> __Y_BOTH auto operator()(const Left& a, const Right& b) const -> decltype(a + b) { return a + b; } };
struct Max { template <class Type> __Y_BOTH Type operator()(const Type& a, const Type& b) const { return b > a ? b : a; } };
struct Min { template <class Type> __Y_BOTH Type operator()(const Type& a, const Type& b) const { return b < a ? b : a; } };

// These choose a speed, and no result.
enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

// `count` neighbouring lanes of a warp, of which this thread is number `rank`.
struct __y_lanes {
    int rank, count;
    template <class Type> __Y_METHOD Type from(Type v, int other) const {
        int words[(sizeof(Type) + 3) / 4] = {}, first = __nvvm_read_ptx_sreg_laneid() - rank;
        int lane = first + (other >= 0 && other < count ? other : rank);
        __builtin_memcpy(words, &v, sizeof(Type));
        for (int& word : words) word = __shfl_sync(~0u >> (32 - count) << first, word, lane);
        return __builtin_memcpy(&v, words, sizeof(Type)), v;
    }
    template <class Type, class Op> __Y_METHOD Type reduce(Type v, Op op, int valid) const {
        for (int by = 1; by < count; by *= 2) {
            Type after = from(v, rank + by);
            if (rank + by < min(valid, count)) v = op(v, after);
        }
        return v;
    }
    template <class Type, class Op> __Y_METHOD Type scan(Type v, Op op) const {
        for (int by = 1; by < count; by *= 2) {
            Type before = from(v, rank - by);
            if (rank >= by) v = op(before, v);
        }
        return v;
    }
};

// A warp and a block are groups of threads. `__scan` returns whether any thread comes before this one.
template <class Type, int Size> struct __y_warp {
    static_assert(Size > 0 && Size <= 32 && !(Size & (Size - 1)), "with Clang, a logical warp is a power of two");
    struct TempStorage {};
    __y_lanes lanes;
    __Y_METHOD __y_warp(TempStorage&) : lanes{int(__nvvm_read_ptx_sreg_laneid() % Size), Size} {}
    template <class Op> __Y_METHOD Type __reduce(Type v, Op op, int valid) { return lanes.reduce(v, op, valid); }
    template <class Op> __Y_METHOD bool __scan(Type v, Op op, Type& before, Type& total) {
        v = lanes.scan(v, op);
        before = lanes.from(v, lanes.rank - 1), total = lanes.from(v, Size - 1);
        return lanes.rank;
    }
};

template <class Type, int Width, int Height, int Depth> struct __y_block {
    enum { Size = Width * Height * Depth, Warps = (Size + 31) / 32 };
    struct TempStorage { alignas(Type) char bytes[(Warps + 1) * sizeof(Type)]; };
    Type* slots;
    int rank = threadIdx.x + (Height > 1) * threadIdx.y * Width + (Depth > 1) * threadIdx.z * Width * Height, warp = rank / 32;
    __y_lanes lanes{rank % 32, Size % 32 ? min(32, Size - 32 * warp) : 32};
    __Y_METHOD __y_block(TempStorage& storage) : slots((Type*)storage.bytes) {}
    template <class Op> __Y_METHOD Type __reduce(Type v, Op op, int valid) {
        v = lanes.reduce(v, op, valid - 32 * warp);
        if (lanes.rank == 0) slots[warp] = v;
        __syncthreads();
        for (int each = 1; rank == 0 && each < Warps && 32 * each < valid; each++) v = op(v, slots[each]);
        return v;
    }
    template <class Op> __Y_METHOD bool __scan(Type v, Op op, Type& before, Type& total) {
        v = lanes.scan(v, op);
        before = lanes.from(v, lanes.rank - 1);
        if (lanes.rank == lanes.count - 1) slots[warp] = v;
        __syncthreads();
        total = slots[0];
        for (int each = 1; each < Warps; total = op(total, slots[each++]))
            if (each == warp) before = lanes.rank ? op(total, before) : total;
        return rank;
    }
    // The first warp calls, and its first thread's answer counts.
    template <class Callback> __Y_METHOD Type __ask(Callback& callback, Type total) {
        if (warp == 0) total = callback(total);
        if (rank == 0) slots[Warps] = total;
        __syncthreads();
        return slots[Warps];
    }
};

template <class Type, int Items, class Op> __Y_METHOD Type __y_fold(Type (&items)[Items], Op op) {
    Type all = items[0];
    for (int k = 1; k < Items; k++) all = op(all, items[k]);
    return all;
}

// Only a group's first thread gets the result.
template <class Type, class Group> struct __y_reduce : Group {
    using Group::Group;
    template <class Op> __Y_METHOD Type Reduce(Type v, Op op, int valid = 1024) { return this->__reduce(v, op, valid); }
    template <int Items, class Op> __Y_METHOD Type Reduce(Type (&items)[Items], Op op) { return Reduce(__y_fold(items, op), op); }
    __Y_METHOD Type Sum(Type v, int valid = 1024) { return Reduce(v, cub::Sum(), valid); }
    template <int Items> __Y_METHOD Type Sum(Type (&items)[Items]) { return Reduce(items, cub::Sum()); }
};

template <class Type, class Group> class __y_scan : public Group {
    // `start` turns the total into what precedes the first item. With `starts` false, nothing does.
    template <bool inclusive, bool starts, int Items, class Op, class Start>
    __Y_METHOD Type run(Type (&in)[Items], Type (&out)[Items], Op op, Start start) {
        Type sum = in[0], total = in[0];
        bool follows = this->__scan(__y_fold(in, op), op, sum, total);
        if (starts) {
            Type first = start(total);
            sum = follows ? op(first, sum) : first;
        }
        for (int k = 0; k < Items; k++) {
            Type next = starts || follows || k ? op(sum, in[k]) : in[k];
            out[k] = inclusive ? next : sum, sum = next;
        }
        return total;
    }
    struct given { Type first; __Y_METHOD Type operator()(Type) const { return first; } };
    template <class Callback> struct asked {
        Group& group;
        Callback& callback;
        __Y_METHOD Type operator()(Type total) const { return group.__ask(callback, total); }
    };
public:
    using Group::Group;
#define __Y_ITEMS Type (&in)[Items], Type (&out)[Items]
    template <int Items, class Op> __Y_METHOD void InclusiveScan(__Y_ITEMS, Op op) { run<true, false>(in, out, op, given{in[0]}); }
    template <int Items, class Op> __Y_METHOD void InclusiveScan(__Y_ITEMS, Op op, Type& total) {
        total = run<true, false>(in, out, op, given{in[0]});
    }
    template <int Items, class Op> __Y_METHOD void ExclusiveScan(__Y_ITEMS, Type first, Op op) { run<false, true>(in, out, op, given{first}); }
    template <int Items, class Op> __Y_METHOD void ExclusiveScan(__Y_ITEMS, Type first, Op op, Type& total) {
        total = run<false, true>(in, out, op, given{first});
    }
#define __Y_SUM(name, inclusive) \
    template <int Items> __Y_METHOD void name(__Y_ITEMS) { run<inclusive, !inclusive>(in, out, Sum(), given{Type()}); } \
    template <int Items> __Y_METHOD void name(__Y_ITEMS, Type& total) { total = run<inclusive, !inclusive>(in, out, Sum(), given{Type()}); } \
    template <int Items, class Callback> __Y_METHOD void name(__Y_ITEMS, Callback& callback) { \
        run<inclusive, true>(in, out, Sum(), asked<Callback>{*this, callback}); \
    }
    __Y_SUM(InclusiveSum, true) __Y_SUM(ExclusiveSum, false)
#define __Y_ONE_ITEM(name) \
    template <class... Rest> __Y_METHOD void name(Type in, Type& out, Rest&&... rest) { name((Type (&)[1])in, (Type (&)[1])out, rest...); }
    __Y_ONE_ITEM(InclusiveScan) __Y_ONE_ITEM(ExclusiveScan) __Y_ONE_ITEM(InclusiveSum) __Y_ONE_ITEM(ExclusiveSum)
};

template <class Type, int Size = 32> using WarpReduce = __y_reduce<Type, __y_warp<Type, Size>>;
template <class Type, int Size = 32> using WarpScan = __y_scan<Type, __y_warp<Type, Size>>;
template <class Type, int Width, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Height = 1, int Depth = 1>
using BlockReduce = __y_reduce<Type, __y_block<Type, Width, Height, Depth>>;
template <class Type, int Width, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Height = 1, int Depth = 1>
using BlockScan = __y_scan<Type, __y_block<Type, Width, Height, Depth>>;
}
