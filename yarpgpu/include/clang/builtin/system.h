// The C library that a kernel has, barriers and fences, clocks, and loads and stores with cache hints.

extern "C" {
__device__ int printf(const char*, ...);
__device__ int vprintf(const char*, const char*);
__device__ void* malloc(size_t) __attribute__((nothrow, malloc));
__device__ void* __nv_aligned_device_malloc(size_t, size_t alignment) asm("__cuda_syscall_aligned_malloc");
__device__ void free(void*) __attribute__((nothrow));
__device__ void __assertfail(const char*, const char*, unsigned, const char*, size_t);
// What Clang turns <<<>>> into. Host code is never emitted.
int cudaConfigureCall(dim3, dim3, size_t = 0, struct CUstream_st* = 0);
}
__Y_DEVICE void* memcpy(void* to, const void* from, size_t n) { return __builtin_memcpy(to, from, n); }
__Y_DEVICE void* memset(void* to, int byte, size_t n) { return __builtin_memset(to, byte, n); }
#define alloca __builtin_alloca

__Y_DEVICE void __trap() { asm volatile("trap;" ::: "memory"); }
__Y_DEVICE void __brkpt() { asm volatile("brkpt;"); }
__Y_DEVICE void __assert_fail(const char* text, const char* file, int line, const char* function) {
    __assertfail(text, file, line, function, 1);
}
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : __assert_fail(#__VA_ARGS__, __FILE__, __LINE__, __PRETTY_FUNCTION__))
#endif
extern "C" __attribute__((noreturn)) void __assert_fail(const char*, const char*, int, const char*);
extern "C" __device__ inline __attribute__((nodebug)) void __cxa_pure_virtual() { __trap(); }

__Y_METHOD void* operator new(size_t n) { return malloc(n); }
__Y_METHOD void* operator new[](size_t n) { return malloc(n); }
__Y_METHOD void* operator new(size_t, void* place) noexcept { return place; }
__Y_METHOD void* operator new[](size_t, void* place) noexcept { return place; }
__Y_METHOD void operator delete(void* p) noexcept { free(p); }
__Y_METHOD void operator delete[](void* p) noexcept { free(p); }
__Y_METHOD void operator delete(void* p, size_t) noexcept { free(p); }
__Y_METHOD void operator delete[](void* p, size_t) noexcept { free(p); }
__Y_METHOD void operator delete(void*, void*) noexcept {}
__Y_METHOD void operator delete[](void*, void*) noexcept {}

// __syncthreads is Clang's own.
__Y_DEVICE int __syncthreads_count(int test) { return __nvvm_bar0_popc(test); }
__Y_DEVICE int __syncthreads_and(int test) { return __nvvm_bar0_and(test); }
__Y_DEVICE int __syncthreads_or(int test) { return __nvvm_bar0_or(test); }
__Y_DEVICE void __threadfence_block() { __nvvm_membar_cta(); }
__Y_DEVICE void __threadfence() { __nvvm_membar_gl(); }
__Y_DEVICE void __threadfence_system() { __nvvm_membar_sys(); }

__Y_DEVICE clock_t clock() { return __nvvm_read_ptx_sreg_clock(); }
__Y_DEVICE long long clock64() { return __nvvm_read_ptx_sreg_clock64(); }
#if __CUDA_ARCH__ >= 700
__Y_DEVICE void __nanosleep(unsigned ns) { asm volatile("nanosleep.u32 %0;" ::"r"(ns)); }
#endif

#define __Y_SPACE(Name, name, number) \
    __Y_DEVICE unsigned __is##Name(const void* p) { return __nvvm_isspacep_##name(p); } \
    __Y_DEVICE size_t __cvta_generic_to_##number(const void* p) { \
        return (size_t)(__attribute__((address_space(__y_##number##_space))) const void*)p; \
    } \
    __Y_DEVICE void* __cvta_##number##_to_generic(size_t at) { \
        return (void*)(__attribute__((address_space(__y_##number##_space))) void*)at; \
    }
enum { __y_global_space = 1, __y_shared_space = 3, __y_constant_space = 4, __y_local_space = 5 };
__Y_SPACE(Global, global, global) __Y_SPACE(Shared, shared, shared)
__Y_SPACE(Constant, const, constant) __Y_SPACE(Local, local, local)

// A hint changes no result, but for the loads and stores that pass by a cache. Those are volatile.
namespace __y {
template <class T> struct same { typedef T type; };
template <int> struct word { typedef u64 type; };
template <> struct word<1> { typedef unsigned char type; };
template <> struct word<2> { typedef u16 type; };
template <> struct word<4> { typedef u32 type; };
template <class T> struct words {
    typedef typename word<alignof(T)>::type Word;
    Word at[sizeof(T) / sizeof(Word)];
};
template <class T> __Y_METHOD T load_past_cache(const T* p) {
    words<T> all;
    for (auto& each : all.at) each = ((const volatile typename words<T>::Word*)p)[&each - all.at];
    return bits<T>(all);
}
template <class T> __Y_METHOD void store_past_cache(T* p, T value) {
    auto all = bits<words<T>>(value);
    for (auto& each : all.at) ((volatile typename words<T>::Word*)p)[&each - all.at] = each;
}
}
#define __Y_LOAD(name, how) template <class T> __Y_METHOD T name(const T* p) { return how; }
#define __Y_STORE(name, how) template <class T> __Y_METHOD void name(T* p, typename __y::same<T>::type v) { how; }
__Y_LOAD(__ldg, *p) __Y_LOAD(__ldca, *p) __Y_LOAD(__ldcs, *p) __Y_LOAD(__ldlu, *p)
__Y_LOAD(__ldcg, __y::load_past_cache(p)) __Y_LOAD(__ldcv, __y::load_past_cache(p))
__Y_STORE(__stwb, *p = v) __Y_STORE(__stcs, *p = v)
__Y_STORE(__stcg, __y::store_past_cache(p, v)) __Y_STORE(__stwt, __y::store_past_cache(p, v))
