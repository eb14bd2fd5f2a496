// The primitives for copies from global to shared memory. Before sm_80, a copy is done at once.
#pragma once

__Y_DEVICE void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
#if __CUDA_ARCH__ >= 800
#define __Y_COPY(n) \
    if (bytes == n) \
        asm volatile("cp.async.ca.shared.global [%0], [%1], " #n ", %2;" ::"r"((unsigned)__cvta_generic_to_shared(to)), \
                     "l"(__cvta_generic_to_global(from)), "r"((unsigned)(n - zeros)) : "memory");
    __Y_COPY(4) __Y_COPY(8) __Y_COPY(16)
#else
    memcpy(to, from, bytes - zeros);
    memset((char*)to + bytes - zeros, 0, zeros);
#endif
}

__Y_DEVICE void __pipeline_commit() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// The instruction takes a literal. Waiting for more groups than asked is right too.
__Y_DEVICE void __pipeline_wait_prior(size_t pending) {
#if __CUDA_ARCH__ >= 800
#define __Y_WAIT(n) if (pending >= n) asm volatile("cp.async.wait_group " #n ";" ::: "memory"); else
    __Y_WAIT(4) __Y_WAIT(3) __Y_WAIT(2) __Y_WAIT(1) __Y_WAIT(0) {}
#endif
}
