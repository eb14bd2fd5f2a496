// Votes, shuffles, matches and reductions among the threads of a warp.

__Y_DEVICE unsigned __activemask() { return __nvvm_activemask(); }
__Y_DEVICE void __syncwarp(unsigned mask = ~0u) { __nvvm_bar_warp_sync(mask); }
__Y_DEVICE int __all_sync(unsigned mask, int test) { return __nvvm_vote_all_sync(mask, test); }
__Y_DEVICE int __any_sync(unsigned mask, int test) { return __nvvm_vote_any_sync(mask, test); }
__Y_DEVICE int __uni_sync(unsigned mask, int test) { return __nvvm_vote_uni_sync(mask, test); }
__Y_DEVICE unsigned __ballot_sync(unsigned mask, int test) { return __nvvm_vote_ballot_sync(mask, test); }
// Older source has these without a mask, for whichever threads are there.
__Y_DEVICE int __all(int test) { return __all_sync(__activemask(), test); }
__Y_DEVICE int __any(int test) { return __any_sync(__activemask(), test); }
__Y_DEVICE unsigned __ballot(int test) { return __ballot_sync(__activemask(), test); }

#define __Y_SHUFFLE_AS(name, T, Word, Lane) \
    __Y_DEVICE T name##_sync(unsigned mask, T v, Lane lane, int width = 32) { \
        return __y::bits<T>(name##_sync(mask, __y::bits<Word>(v), lane, width)); \
    }
// The last operand has the bits that tell segments apart, above the lane at which a segment ends.
#define __Y_SHUFFLE(name, mode, Lane, end) \
    __Y_DEVICE int name##_sync(unsigned mask, int v, Lane lane, int width = 32) { \
        return __nvvm_shfl_sync_##mode##_i32(mask, v, lane, (32 - width) << 8 | end); \
    } \
    __Y_DEVICE long long name##_sync(unsigned mask, long long v, Lane lane, int width = 32) { \
        unsigned low = name##_sync(mask, (int)v, lane, width); \
        return (__y::u64)name##_sync(mask, (int)(v >> 32), lane, width) << 32 | low; \
    } \
    __Y_SHUFFLE_AS(name, unsigned, int, Lane) __Y_SHUFFLE_AS(name, float, int, Lane) \
    __Y_SHUFFLE_AS(name, long, __y::i64, Lane) __Y_SHUFFLE_AS(name, unsigned long, __y::i64, Lane) \
    __Y_SHUFFLE_AS(name, __y::u64, __y::i64, Lane) __Y_SHUFFLE_AS(name, double, __y::i64, Lane) \
    template <class T> __Y_METHOD T name(T v, Lane lane, int width = 32) { \
        return name##_sync(__activemask(), v, lane, width); \
    }
__Y_SHUFFLE(__shfl, idx, int, 31) __Y_SHUFFLE(__shfl_up, up, unsigned, 0)
__Y_SHUFFLE(__shfl_down, down, unsigned, 31) __Y_SHUFFLE(__shfl_xor, bfly, int, 31)

#if __CUDA_ARCH__ >= 700
#define __Y_MATCH(T, Word, size) \
    __Y_DEVICE unsigned __match_any_sync(unsigned mask, T v) { \
        return __nvvm_match_any_sync_##size(mask, __y::bits<Word>(v)); \
    } \
    __Y_DEVICE unsigned __match_all_sync(unsigned mask, T v, int* all) { \
        return __nvvm_match_all_sync_##size##p(mask, __y::bits<Word>(v), all); \
    }
__Y_MATCH(int, int, i32) __Y_MATCH(unsigned, int, i32) __Y_MATCH(float, int, i32) __Y_MATCH(double, long, i64)
__Y_MATCH(long, long, i64) __Y_MATCH(unsigned long, long, i64)
__Y_MATCH(__y::i64, long, i64) __Y_MATCH(__y::u64, long, i64)
#endif

#if __CUDA_ARCH__ >= 800
#define __Y_REDUCE(name, T, op) \
    __Y_DEVICE T __reduce_##name##_sync(unsigned mask, T v) { return __nvvm_redux_sync_##op(v, mask); }
__Y_REDUCE(add, int, add) __Y_REDUCE(min, int, min) __Y_REDUCE(max, int, max)
__Y_REDUCE(add, unsigned, add) __Y_REDUCE(min, unsigned, umin) __Y_REDUCE(max, unsigned, umax)
__Y_REDUCE(and, unsigned, and) __Y_REDUCE(or, unsigned, or) __Y_REDUCE(xor, unsigned, xor)
#endif
