// Texture and surface objects. An element is a number, or a vector of one, two or four.

typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t;
enum cudaSurfaceBoundaryMode { cudaBoundaryModeZero, cudaBoundaryModeClamp, cudaBoundaryModeTrap };

namespace __y {
template <class T, class = void> struct channel { typedef T type; };
template <class T> struct channel<T, decltype((void)T::x)> { typedef decltype(T::x) type; };
template <class T> struct texel {
    typedef typename channel<T>::type Channel;
    enum { is_float = __is_same(Channel, float), is_signed = Channel(-1) < 0 };
    u32 got[4];
    __Y_METHOD operator T() const {
        struct { Channel at[sizeof(T) / sizeof(Channel)]; } all;
        for (auto& each : all.at) each = is_float ? (Channel)bits<float>(got[&each - all.at]) : (Channel)got[&each - all.at];
        return bits<T>(all);
    }
};
}

#define __Y_LIST(...) __VA_ARGS__
#define __Y_FETCH(op, type, from, place, ...) \
    asm(op ".v4." type from " {%0, %1, %2, %3}, [%4, " place ";" \
        : "=r"(t.got[0]), "=r"(t.got[1]), "=r"(t.got[2]), "=r"(t.got[3]) : "l"(texture), __VA_ARGS__)
#define __Y_TEXTURE(name, parameters, arguments, op, from, place, ...) \
    template <class T> __Y_METHOD T name(cudaTextureObject_t texture, __Y_LIST parameters) { \
        __y::texel<T> t; \
        if (t.is_float) __Y_FETCH(op, "f32", from, place, __VA_ARGS__); \
        else if (t.is_signed) __Y_FETCH(op, "s32", from, place, __VA_ARGS__); \
        else __Y_FETCH(op, "u32", from, place, __VA_ARGS__); \
        return t; \
    } \
    template <class T> __Y_METHOD void name(T* out, cudaTextureObject_t texture, __Y_LIST parameters) { \
        *out = name<T>(texture, __Y_LIST arguments); \
    }
__Y_TEXTURE(tex1Dfetch, (int x), (x), "tex.1d", ".s32", "{%5}]", "r"(x))
// With and without a level of detail, which is operand `next`.
#define __Y_LEVELS(name, parameters, arguments, shape, place, next, ...) \
    __Y_TEXTURE(name, parameters, arguments, "tex." shape, ".f32", place "]", __VA_ARGS__) \
    __Y_TEXTURE(name##Lod, (__Y_LIST parameters, float level), (__Y_LIST arguments, level), "tex.level." shape, ".f32", \
                place "], " next, __VA_ARGS__, "f"(level))
#define __Y_XYZ "f"(x), "f"(y), "f"(z)
__Y_LEVELS(tex1D, (float x), (x), "1d", "{%5}", "%6", "f"(x))
__Y_LEVELS(tex2D, (float x, float y), (x, y), "2d", "{%5, %6}", "%7", "f"(x), "f"(y))
__Y_LEVELS(tex3D, (float x, float y, float z), (x, y, z), "3d", "{%5, %6, %7, %7}", "%8", __Y_XYZ)

// `gpu.texture` makes nothing for the rest. They let a file compile, so that its other kernels run.
__Y_LEVELS(tex1DLayered, (float x, int layer), (x, layer), "a1d", "{%5, %6}", "%7", "r"(layer), "f"(x))
__Y_LEVELS(tex2DLayered, (float x, float y, int layer), (x, y, layer), "a2d", "{%5, %6, %7, %7}", "%8",
           "r"(layer), "f"(x), "f"(y))
__Y_LEVELS(texCubemap, (float x, float y, float z), (x, y, z), "cube", "{%5, %6, %7, %7}", "%8", __Y_XYZ)
__Y_LEVELS(texCubemapLayered, (float x, float y, float z, int layer), (x, y, z, layer), "acube", "{%5, %6, %7, %8}", "%9",
           "r"(layer), __Y_XYZ)
__Y_TEXTURE(tex2DGrad, (float x, float y, float2 dx, float2 dy), (x, y, dx, dy), "tex.grad.2d", ".f32",
            "{%5, %6}], {%7, %8}, {%9, %10}", "f"(x), "f"(y), "f"(dx.x), "f"(dx.y), "f"(dy.x), "f"(dy.y))
#define __Y_GATHER(c) __Y_TEXTURE(__y_gather_##c, (float x, float y), (x, y), "tld4." #c ".2d", ".f32", "{%5, %6}]", "f"(x), "f"(y))
__Y_GATHER(r) __Y_GATHER(g) __Y_GATHER(b) __Y_GATHER(a)
template <class T> __Y_METHOD T tex2Dgather(cudaTextureObject_t texture, float x, float y, int channel = 0) {
    return channel == 0 ? __y_gather_r<T>(texture, x, y) : channel == 1 ? __y_gather_g<T>(texture, x, y)
         : channel == 2 ? __y_gather_b<T>(texture, x, y) : __y_gather_a<T>(texture, x, y);
}

// A surface moves an element by its size alone, and counts x in bytes. Operands 0 to 3 are the element's words.
#define __Y_BY_MODE(before, after, ...) \
    if (mode == cudaBoundaryModeZero) asm volatile(before ".zero " after __VA_ARGS__ : "memory"); \
    else if (mode == cudaBoundaryModeClamp) asm volatile(before ".clamp " after __VA_ARGS__ : "memory"); \
    else asm volatile(before ".trap " after __VA_ARGS__ : "memory");
#define __Y_BY_SIZE(move, ...) \
    if (sizeof(T) == 1) { move(".b8", "{%0}", __VA_ARGS__) } \
    else if (sizeof(T) == 2) { move(".b16", "{%0}", __VA_ARGS__) } \
    else if (sizeof(T) == 4) { move(".b32", "{%0}", __VA_ARGS__) } \
    else if (sizeof(T) == 8) { move(".v2.b32", "{%0, %1}", __VA_ARGS__) } \
    else { move(".v4.b32", "{%0, %1, %2, %3}", __VA_ARGS__) }
#define __Y_READ(type, words, shape, place, ...) \
    __Y_BY_MODE("suld.b." shape type, words ", [%4, " place "];", \
                : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(surface), __VA_ARGS__)
#define __Y_WRITE(type, words, shape, place, ...) \
    __Y_BY_MODE("sust.b." shape type, "[%4, " place "], " words ";", \
                : : "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "l"(surface), __VA_ARGS__)
#define __Y_AT(parameters) \
    cudaSurfaceObject_t surface, __Y_LIST parameters, cudaSurfaceBoundaryMode mode = cudaBoundaryModeTrap
#define __Y_SURFACE(name, parameters, arguments, ...) \
    template <class T> __Y_METHOD T name##read(__Y_AT(parameters)) { \
        unsigned w[4]; \
        T value; \
        __Y_BY_SIZE(__Y_READ, __VA_ARGS__) \
        return __builtin_memcpy(&value, w, sizeof(T)), value; \
    } \
    template <class T> __Y_METHOD void name##read(T* out, __Y_AT(parameters)) { \
        *out = name##read<T>(surface, __Y_LIST arguments, mode); \
    } \
    template <class T> __Y_METHOD void name##write(T value, __Y_AT(parameters)) { \
        unsigned w[4] = {}; \
        __builtin_memcpy(w, &value, sizeof(T)); \
        __Y_BY_SIZE(__Y_WRITE, __VA_ARGS__) \
    }
__Y_SURFACE(surf1D, (int x), (x), "1d", "{%5}", "r"(x))
__Y_SURFACE(surf2D, (int x, int y), (x, y), "2d", "{%5, %6}", "r"(x), "r"(y))
__Y_SURFACE(surf3D, (int x, int y, int z), (x, y, z), "3d", "{%5, %6, %7, %7}", "r"(x), "r"(y), "r"(z))
__Y_SURFACE(surf1DLayered, (int x, int layer), (x, layer), "a1d", "{%5, %6}", "r"(layer), "r"(x))
__Y_SURFACE(surf2DLayered, (int x, int y, int layer), (x, y, layer), "a2d", "{%5, %6, %7, %7}", "r"(layer), "r"(x), "r"(y))
