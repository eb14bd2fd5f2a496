// Swaps red and blue: RGB becomes BGR, and BGR becomes RGB.

#include <yarpgpu/vision.cuh>

using namespace yarpgpu::vision;

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb";
extern "C" __device__ const char yarpgpu_access[] = "streaming";
extern "C" __device__ const char yarpgpu_channel_order[] = "any";

extern "C" __global__ void FragmentProgram(int w, int h, const unsigned char* in, unsigned char* out)
{
    map_pixels(out, w * h, Channels<2, 1, 0>(), Image<u8, 3>{w, h, in});
}
