// Reductions over a tile, or a group within a warp. Every thread gets the result.
#pragma once
#include "scan.h"

namespace cooperative_groups {
template <class T, class Op> __Y_METHOD T reduce(const coalesced_group& group, T v, Op op) {
    return group.shfl(inclusive_scan(group, v, op), group.size() - 1);
}
template <unsigned N, class Parent, class T, class Op>
__Y_METHOD T reduce(const thread_block_tile<N, Parent, false>& tile, T v, Op op) {
    for (unsigned by = N / 2; by; by /= 2) v = op(v, tile.shfl_xor(v, by));
    return v;
}
template <unsigned N, class Parent, class T, class Op>
__Y_METHOD T reduce(const thread_block_tile<N, Parent, true>& tile, T v, Op op) {
    return tile.__across_warps(reduce(tiled_partition<32>(tile), v, op), op);
}
}
