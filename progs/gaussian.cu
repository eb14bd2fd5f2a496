// Blurs with the 5 x 5 binomial kernel, a Gaussian of sigma 1. Pixels past the border repeat the border.

#include <yarpgpu/vision.cuh>

using namespace yarpgpu::vision;

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb";
extern "C" __device__ const char yarpgpu_output_coverage[] = "full";
extern "C" __device__ const char yarpgpu_channel_order[] = "any";

template <class T, int BITS> using Binomial = Weighted<int, 1, Whole<6, 4, 1>, Shifted<T, BITS>>;

extern "C" __global__ void FragmentProgram(int w, int h, const unsigned char* in, unsigned char* out)
{
    Image<u8, 3> image{w, h, in};
    each_pixel(w, h, [&](int x, int y) {
        auto across = [&](int, int, int dy) {
            auto pixel = [&](int, int, int dx) { return at(image, clamp(x + dx, 0, w - 1), clamp(y + dy, 0, h - 1)); };
            return folded<1, 1, 2>(Binomial<u16, 0>(), pixel)[0][0];
        };
        put(Packed<u8>{w, h, out}, x, y, folded<1, 1, 2>(Binomial<u8, 8>(), across)[0][0]);
    });
}
