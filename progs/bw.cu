// Black and white: each channel becomes (r + g + b) / 3. Any launch shape and any alignment will do.
//
// A thread writes 16 bytes at a time, next to its neighbour's. Whole pixels a thread would be simpler, but
// then each store of a warp has gaps, and that is up to five times slower across the bus.

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb";
extern "C" __device__ const char yarpgpu_channel_order[] = "any";
extern "C" __device__ const char yarpgpu_access[] = "streaming";
// Several turns of the loop for each thread, so that the bus carries reads and writes at once.
extern "C" __device__ const char yarpgpu_pixels_per_thread[] = "64";

// The mean of the low bytes. For sums up to 765, this product and shift divide by 3 exactly.
__device__ inline unsigned mean(unsigned r, unsigned g, unsigned b)
{
    return ((r & 255) + (g & 255) + (b & 255)) * 21846 >> 16;
}

// Three words hold four pixels.
__device__ inline uint3 gray(unsigned a, unsigned b, unsigned c)
{
    unsigned p = mean(a, a >> 8, a >> 16), q = mean(a >> 24, b, b >> 8);
    unsigned r = mean(b >> 16, b >> 24, c), s = mean(c >> 8, c >> 16, c >> 24);
    return make_uint3(p * 0x00010101 | q << 24, q * 0x00000101 | r * 0x01010000, r | s * 0x01010100);
}

extern "C" __global__ void FragmentProgram(int w, int h, const unsigned char* in, unsigned char* out)
{
    int first = blockIdx.x * blockDim.x + threadIdx.x, stride = blockDim.x * gridDim.x;
    // Three chunks hold 16 pixels. In place, a chunk's neighbours might be gray before it has read them.
    bool wide = ((size_t)in | (size_t)out) % 16 == 0 && in != out;
    int groups = wide ? w * h / 16 : 0, chunks = 3 * groups;

#pragma unroll 1
    for (int i = first; i < chunks; i += stride) {
        uint4 own = ((const uint4*)in)[i];
        unsigned before = ((const unsigned*)in)[max(4 * i - 1, 0)];
        unsigned after = ((const unsigned*)in)[min(4 * i + 4, 4 * chunks - 1)];
        // The chunk starts i % 3 bytes into a pixel. Shift that pixel's start to the front, and later back.
        unsigned bits = (unsigned)i % 3 * 8;
        uint3 low = gray(__funnelshift_l(before, own.x, bits), __funnelshift_l(own.x, own.y, bits),
                         __funnelshift_l(own.y, own.z, bits));
        uint3 high = gray(__funnelshift_l(own.z, own.w, bits), __funnelshift_l(own.w, after, bits), 0);
        ((uint4*)out)[i] = make_uint4(__funnelshift_r(low.x, low.y, bits), __funnelshift_r(low.y, low.z, bits),
                                      __funnelshift_r(low.z, high.x, bits), __funnelshift_r(high.x, high.y, bits));
    }

#pragma unroll 1
    for (int i = 16 * groups + first; i < w * h; i += stride)
        out[3 * i] = out[3 * i + 1] = out[3 * i + 2] = mean(in[3 * i], in[3 * i + 1], in[3 * i + 2]);
}
