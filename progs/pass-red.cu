// Keeps the pixels whose red is at least 200, and makes the others black.

#include <yarpgpu/vision.cuh>

using namespace yarpgpu::vision;

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb";
extern "C" __device__ const char yarpgpu_access[] = "streaming";

extern "C" __global__ void FragmentProgram(int w, int h, const unsigned char* in, unsigned char* out)
{
    auto pass = [](Pixel<u8, 3> rgb) {
        int mask = rgb[0] >= 200 ? 255 : 0;
        return Pixel<u8, 3>{{rgb[0] & mask, rgb[1] & mask, rgb[2] & mask}};
    };
    map_pixels(out, w * h, pass, Image<u8, 3>{w, h, in});
}
