// Scales the image to out_w x out_h, bilinearly. To shrink it by much more than half, blur it first.

#include <yarpgpu/vision.cuh>

using namespace yarpgpu::vision;

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb";
extern "C" __device__ const char yarpgpu_output_size[] = "arguments";
extern "C" __device__ const char yarpgpu_output_coverage[] = "full";
extern "C" __device__ const char yarpgpu_channel_order[] = "any";

extern "C" __global__ void FragmentProgram(int out_w, int out_h, int w, int h, const unsigned char* in,
                                           unsigned char* out)
{
    auto scaled = resized(Image<u8, 3>{w, h, in}, out_w, out_h);
    each_pixel(out_w, out_h, [&](int x, int y) { put(Packed<u8>{out_w, out_h, out}, x, y, at(scaled, x, y)); });
}
