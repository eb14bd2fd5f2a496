// Reductions over a tile, or a group within a warp. Every thread gets the result.
#pragma once
#include "scan.h"

namespace cooperative_groups {
template <class Type, class Op> __Y_METHOD Type reduce(const coalesced_group& group, Type v, Op op) {
    return group.shfl(inclusive_scan(group, v, op), group.size() - 1);
}
template <unsigned Size, class Parent, class Type, class Op>
__Y_METHOD Type reduce(const thread_block_tile<Size, Parent, false>& tile, Type v, Op op) {
    for (unsigned by = Size / 2; by; by /= 2) v = op(v, tile.shfl_xor(v, by));
    return v;
}
template <unsigned Size, class Parent, class Type, class Op>
__Y_METHOD Type reduce(const thread_block_tile<Size, Parent, true>& tile, Type v, Op op) {
    return tile.__across_warps(reduce(tiled_partition<32>(tile), v, op), op);
}
}
