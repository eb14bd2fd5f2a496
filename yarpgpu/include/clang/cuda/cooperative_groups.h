// Cooperative groups: the grid, the block, its tiles, and the threads that run together.
#pragma once

namespace cooperative_groups {

// A block, if it has no mask; or else some threads of one warp.
class thread_group {
protected:
    unsigned mask;
public:
    __Y_METHOD explicit thread_group(unsigned mask) : mask(mask) {}
    __Y_METHOD unsigned __mask() const { return mask; }
    __Y_DEVICE unsigned __in_block() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
    __Y_DEVICE unsigned __block_size() { return blockDim.x * blockDim.y * blockDim.z; }
    __Y_METHOD void sync() const { mask ? __syncwarp(mask) : __syncthreads(); }
    __Y_METHOD unsigned num_threads() const { return mask ? __popc(mask) : __block_size(); }
    __Y_METHOD unsigned size() const { return num_threads(); }
    __Y_METHOD unsigned thread_rank() const { return mask ? __popc(mask & __nvvm_read_ptx_sreg_lanemask_lt()) : __in_block(); }
};

struct __y_tile_memory { unsigned arrivals[32]; __y::u64 values[32]; };
template <unsigned = 1024> struct block_tile_memory : __y_tile_memory {};

struct thread_block : thread_group {
    __Y_METHOD thread_block() : thread_group(0) {}
    __Y_DEVICE void sync() { __syncthreads(); }
    __Y_DEVICE unsigned thread_rank() { return __in_block(); }
    __Y_DEVICE unsigned num_threads() { return __block_size(); }
    __Y_DEVICE unsigned size() { return __block_size(); }
    __Y_DEVICE dim3 group_index() { return blockIdx; }
    __Y_DEVICE dim3 thread_index() { return threadIdx; }
    __Y_DEVICE dim3 dim_threads() { return blockDim; }
    __Y_DEVICE dim3 group_dim() { return blockDim; }
};
__Y_METHOD thread_block this_thread_block() { return {}; }
struct __y_block_with_memory : thread_block { __y_tile_memory* __memory; };
__Y_METHOD __y_block_with_memory this_thread_block(__y_tile_memory& memory) {
    __y_block_with_memory block;
    block.__memory = &memory;
    for (unsigned i = block.thread_rank(); i < 32; i += block.size()) memory.arrivals[i] = 0;
    block.sync();
    return block;
}

// Blocks count themselves in, and the last one adds what makes the counter's top bit flip.
static __device__ unsigned __y_grid_arrivals;
struct grid_group {
    __Y_DEVICE bool is_valid() { return true; }
    __Y_DEVICE __y::u64 num_blocks() { return (__y::u64)gridDim.x * gridDim.y * gridDim.z; }
    __Y_DEVICE __y::u64 block_rank() { return ((__y::u64)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
    __Y_DEVICE __y::u64 num_threads() { return num_blocks() * thread_block::size(); }
    __Y_DEVICE __y::u64 size() { return num_threads(); }
    __Y_DEVICE __y::u64 thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
    __Y_DEVICE dim3 dim_blocks() { return gridDim; }
    __Y_DEVICE dim3 group_dim() { return gridDim; }
    __Y_DEVICE dim3 block_index() { return blockIdx; }
    __Y_DEVICE void sync() {
        // Reading %envreg1 marks a kernel whose blocks must all run at once, as it does in NVIDIA's code.
        unsigned unused;
        asm volatile("mov.u32 %0, %%envreg1;" : "=r"(unused));
        __syncthreads();
        if (thread_block::thread_rank() == 0) {
            __threadfence();
            unsigned before = atomicAdd(&__y_grid_arrivals, block_rank() ? 1u : 0x80000001u - (unsigned)num_blocks());
            while ((int)(before ^ *(volatile unsigned*)&__y_grid_arrivals) >= 0) {}
            __threadfence();
        }
        __syncthreads();
    }
};
__Y_METHOD grid_group this_grid() { return {}; }

// What the groups within a warp share. Group gives `__lane` of a rank, and `__ranks` for a mask of lanes.
template <class Group> class __y_warp_group : public thread_group {
    unsigned rank_in_parent, siblings;
    __Y_METHOD const Group& self() const { return static_cast<const Group&>(*this); }
public:
    __Y_METHOD __y_warp_group(unsigned mask, unsigned rank = 0, unsigned siblings = 1)
        : thread_group(mask), rank_in_parent(rank), siblings(siblings) {}
    __Y_METHOD void sync() const { __syncwarp(mask); }
    __Y_METHOD unsigned meta_group_rank() const { return rank_in_parent; }
    __Y_METHOD unsigned meta_group_size() const { return siblings; }
    __Y_METHOD int any(int test) const { return __any_sync(mask, test); }
    __Y_METHOD int all(int test) const { return __all_sync(mask, test); }
    __Y_METHOD unsigned ballot(int test) const { return self().__ranks(__ballot_sync(mask, test)); }
    template <class Type> __Y_METHOD unsigned match_any(Type v) const { return self().__ranks(__match_any_sync(mask, v)); }
    template <class Type> __Y_METHOD unsigned match_all(Type v, int& all) const {
        return self().__ranks(__match_all_sync(mask, v, &all));
    }
    template <class Type> __Y_METHOD Type shfl(Type v, unsigned rank) const {
        int words[(sizeof(Type) + 3) / 4] = {}, lane = self().__lane(rank % self().size());
        __builtin_memcpy(words, &v, sizeof(Type));
        for (int& word : words) word = __shfl_sync(mask, word, lane);
        return __builtin_memcpy(&v, words, sizeof(Type)), v;
    }
    template <class Type> __Y_METHOD Type __from(Type v, unsigned rank) const {
        return shfl(v, rank < self().size() ? rank : self().thread_rank());
    }
    template <class Type> __Y_METHOD Type shfl_up(Type v, unsigned by) const { return __from(v, self().thread_rank() - by); }
    template <class Type> __Y_METHOD Type shfl_down(Type v, unsigned by) const { return __from(v, self().thread_rank() + by); }
    template <class Type> __Y_METHOD Type shfl_xor(Type v, unsigned by) const { return __from(v, self().thread_rank() ^ by); }
};

struct coalesced_group : __y_warp_group<coalesced_group> {
    using __y_warp_group::__y_warp_group;
    __Y_METHOD unsigned __lane(unsigned rank) const { return __fns(mask, 0, rank + 1); }
    __Y_METHOD unsigned __ranks(unsigned lanes) const {
        unsigned ranks = 0, rank = 0;
        for (unsigned left = mask; left; left &= left - 1) ranks |= (lanes & left & -left ? 1u : 0) << rank++;
        return ranks;
    }
};
__Y_METHOD coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

template <unsigned Size, class Parent = void, bool is_wide = (Size > 32)>
struct thread_block_tile : __y_warp_group<thread_block_tile<Size, Parent>> {
    static_assert(Size && !(Size & (Size - 1)), "the size of a tile is a power of two");
    __Y_METHOD thread_block_tile(unsigned rank, unsigned siblings)
        : thread_block_tile::__y_warp_group(~0u >> (32 - Size) << __lane(0), rank, siblings) {}
    template <class Other> __Y_METHOD thread_block_tile(const thread_block_tile<Size, Other>& tile)
        : thread_block_tile(tile.meta_group_rank(), tile.meta_group_size()) {}
    __Y_DEVICE constexpr unsigned num_threads() { return Size; }
    __Y_DEVICE constexpr unsigned size() { return Size; }
    __Y_DEVICE unsigned thread_rank() { return thread_group::__in_block() % Size; }
    __Y_DEVICE unsigned __lane(unsigned rank) { return thread_group::__in_block() % 32 / Size * Size + rank; }
    __Y_METHOD unsigned __ranks(unsigned lanes) const { return (lanes & this->mask) >> __lane(0); }
};

// A tile of several warps. Each warp counts itself in, and waits until the count is a multiple of the tile's warps.
template <unsigned Size, class Parent> struct thread_block_tile<Size, Parent, true> {
    __y_tile_memory* __memory;
    __Y_DEVICE constexpr unsigned num_threads() { return Size; }
    __Y_DEVICE constexpr unsigned size() { return Size; }
    __Y_DEVICE unsigned thread_rank() { return thread_group::__in_block() % Size; }
    __Y_DEVICE unsigned meta_group_rank() { return thread_group::__in_block() / Size; }
    __Y_DEVICE unsigned meta_group_size() { return (thread_group::__block_size() + Size - 1) / Size; }
    __Y_METHOD void sync() const {
        __syncwarp();
        if (thread_rank() % 32 == 0) {
            unsigned* count = &__memory->arrivals[1024 / Size + meta_group_rank()];
            __threadfence_block();
            unsigned round = atomicAdd(count, 1) / (Size / 32);
            while (*(volatile unsigned*)count / (Size / 32) == round) {}
            __threadfence_block();
        }
        __syncwarp();
    }
    // Combines the values of each warp's first thread.
    template <class Type, class Op> __Y_METHOD Type __across_warps(Type v, Op op) const {
        static_assert(sizeof(Type) <= 8, "a tile of several warps passes values of up to 8 bytes");
        __y::u64* slots = __memory->values + meta_group_rank() * (Size / 32);
        if (thread_rank() % 32 == 0) *(Type*)&slots[thread_rank() / 32] = v;
        sync();
        v = *(Type*)slots;
        for (unsigned warp = 1; warp < Size / 32; warp++) v = op(v, *(Type*)&slots[warp]);
        sync();
        return v;
    }
};
template <unsigned Size, class = typename __y::only_if<(Size > 32)>::type>
__Y_METHOD thread_block_tile<Size, void, true> tiled_partition(const __y_block_with_memory& block) { return {block.__memory}; }
template <unsigned Size, class Parent, class = typename __y::only_if<Size <= 32>::type>
__Y_METHOD thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
    return {parent.thread_rank() / Size, (parent.size() + Size - 1) / Size};
}
__Y_METHOD thread_block_tile<1> this_thread() { return {0, 1}; }

__Y_METHOD coalesced_group tiled_partition(const thread_group& parent, unsigned n) {
    unsigned rank = parent.thread_rank(), first = rank / n * n, count = min(n, parent.size() - first);
    unsigned mask = ~0u >> (32 - count) << first % 32;
    if (unsigned lanes = parent.__mask())
        mask = lanes & ~0u << __fns(lanes, 0, first + 1) & ~0u >> (31 - __fns(lanes, 0, first + count));
    return coalesced_group(mask, rank / n, (parent.size() + n - 1) / n);
}
template <class Group> __Y_METHOD coalesced_group binary_partition(const Group& parent, bool test) {
    unsigned yes = __ballot_sync(parent.__mask(), test) & parent.__mask();
    return coalesced_group(test ? yes : parent.__mask() ^ yes);
}
template <class Group, class Label> __Y_METHOD coalesced_group labeled_partition(const Group& parent, Label label) {
    return coalesced_group(__match_any_sync(parent.__mask(), label));
}

template <class Group> __Y_METHOD void sync(const Group& group) { group.sync(); }
template <class Group> __Y_METHOD auto thread_rank(const Group& group) -> decltype(group.size()) { return group.thread_rank(); }
template <class Group> __Y_METHOD auto group_size(const Group& group) -> decltype(group.size()) { return group.size(); }
}
