// Scans over a group within a warp, and the operators that they and `reduce` take.
#pragma once
#include "../cooperative_groups.h"

namespace cooperative_groups {
#define __Y_FUNCTOR(name, result) template <class Type> struct name { __Y_METHOD Type operator()(Type a, Type b) const { return result; } };
__Y_FUNCTOR(plus, a + b) __Y_FUNCTOR(less, b < a ? b : a) __Y_FUNCTOR(greater, a < b ? b : a)
__Y_FUNCTOR(bit_and, a & b) __Y_FUNCTOR(bit_or, a | b) __Y_FUNCTOR(bit_xor, a ^ b)

template <class Group, class Type, class Op = plus<Type>> __Y_METHOD Type inclusive_scan(const Group& group, Type v, Op op = {}) {
    for (unsigned by = 1; by < group.size(); by *= 2) {
        Type earlier = group.shfl_up(v, by);
        if (group.thread_rank() >= by) v = op(earlier, v);
    }
    return v;
}
template <class Group, class Type, class Op = plus<Type>> __Y_METHOD Type exclusive_scan(const Group& group, Type v, Op op = {}) {
    Type earlier = group.shfl_up(inclusive_scan(group, v, op), 1);
    return group.thread_rank() ? earlier : Type{};
}
}
