// NVRTC has no alloca.
#ifdef __CUDACC_RTC__
__device__ __forceinline__ void* alloca(size_t size) {
    void* room;
    asm volatile("alloca.u64 %0, %1, 16; cvta.local.u64 %0, %0;" : "=l"(room) : "l"(size));
    return room;
}
#endif
