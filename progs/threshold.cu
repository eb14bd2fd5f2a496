// White where a pixel's gray, (r + g + b) / 3, is at least `level`, and black elsewhere.

#include <yarpgpu/vision.cuh>

using namespace yarpgpu::vision;

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb";
extern "C" __device__ const char yarpgpu_access[] = "streaming";
extern "C" __device__ const char yarpgpu_default_args[] = "128";
extern "C" __device__ const char yarpgpu_channel_order[] = "any";

extern "C" __global__ void FragmentProgram(int level, int w, int h, const unsigned char* in,
                                           unsigned char* out)
{
    auto split = [&](Pixel<u8, 3> rgb) {
        return Channels<0, 0, 0>()(Pixel<u8, 1>{{(rgb[0] + rgb[1] + rgb[2]) / 3 >= level ? 255 : 0}});
    };
    map_pixels(out, w * h, split, Image<u8, 3>{w, h, in});
}
