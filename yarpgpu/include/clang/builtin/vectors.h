// Vector types, dim3, and the variables that place a thread in its launch.

// Two and four elements are aligned to their size, up to 16 bytes.
#define __Y_VECTORS(name, T) \
    struct name##1 { T x; }; \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; }; \
    struct name##3 { T x, y, z; }; \
    struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    static __Y_BOTH constexpr name##1 make_##name##1(T x) { return {x}; } \
    static __Y_BOTH constexpr name##2 make_##name##2(T x, T y) { return {x, y}; } \
    static __Y_BOTH constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    static __Y_BOTH constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
__Y_VECTORS(char, signed char) __Y_VECTORS(uchar, unsigned char)
__Y_VECTORS(short, short) __Y_VECTORS(ushort, unsigned short)
__Y_VECTORS(int, int) __Y_VECTORS(uint, unsigned)
__Y_VECTORS(long, long) __Y_VECTORS(ulong, unsigned long)
__Y_VECTORS(longlong, long long) __Y_VECTORS(ulonglong, unsigned long long)
__Y_VECTORS(float, float) __Y_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    __Y_BOTH constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    __Y_BOTH constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    __Y_BOTH constexpr operator uint3() const { return {x, y, z}; }
};

#define __Y_AXIS(reg, axis) \
    __declspec(property(get = __##axis)) unsigned axis; \
    __Y_DEVICE unsigned __##axis() { return __nvvm_read_ptx_sreg_##reg##_##axis(); }
#define __Y_PLACE(name, reg) \
    struct __y_##name { \
        __Y_AXIS(reg, x) __Y_AXIS(reg, y) __Y_AXIS(reg, z) \
        __Y_METHOD operator uint3() const { return {__x(), __y(), __z()}; } \
        __Y_METHOD operator dim3() const { return {__x(), __y(), __z()}; } \
    }; \
    extern const __device__ __attribute__((weak)) __y_##name name;
__Y_PLACE(threadIdx, tid) __Y_PLACE(blockIdx, ctaid) __Y_PLACE(blockDim, ntid) __Y_PLACE(gridDim, nctaid)

constexpr int warpSize = 32;
