// Prepares a frame for a neural network: scales it to fit out_w x out_h with its shape kept, centres it on
// gray, and writes three planes of floats from 0 to 1.

#include <yarpgpu/vision.cuh>

using namespace yarpgpu::vision;

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb_float";
extern "C" __device__ const char yarpgpu_output_layout[] = "planar";
extern "C" __device__ const char yarpgpu_output_size[] = "arguments";
extern "C" __device__ const char yarpgpu_output_coverage[] = "full";
extern "C" __device__ const char yarpgpu_channel_order[] = "any";

// size * numerator / denominator, with halves to the even side as in Ultralytics, and from 1 to limit.
__device__ int fitted(int size, int numerator, int denominator, int limit)
{
    long long product = (long long)size * numerator, whole = product / denominator;
    whole += 2 * (product - whole * denominator) + (whole & 1) > denominator;
    return min(max(whole, 1LL), (long long)limit);
}

extern "C" __global__ void FragmentProgram(int out_w, int out_h, int w, int h, const unsigned char* in,
                                           float* out)
{
    auto scaled = resized(Image<u8, 3>{w, h, in}, fitted(w, out_h, h, out_w), fitted(h, out_w, w, out_h));
    // The gray that the YOLO detectors are trained with.
    Pad<decltype(scaled)> boxed{out_w, out_h, scaled, (out_w - scaled.w) / 2, (out_h - scaled.h) / 2, {{114, 114, 114}}};
    each_pixel(out_w, out_h, [&](int x, int y) {
        Pixel<u8, 3> rgb = at(boxed, x, y);
        put(Planar<float>{out_w, out_h, out}, x, y, Pixel<float, 3>{{rgb[0] / 255.f, rgb[1] / 255.f, rgb[2] / 255.f}});
    });
}
