// The absolute difference of two frames, channel by channel: black where nothing changed.

#include <yarpgpu/vision.cuh>

using namespace yarpgpu::vision;

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb";
extern "C" __device__ const char yarpgpu_access[] = "streaming";
extern "C" __device__ const char yarpgpu_channel_order[] = "any";

extern "C" __global__ void FragmentProgram(int w, int h, const unsigned char* before,
                                           const unsigned char* after, unsigned char* out)
{
    auto change = [](Pixel<u8, 3> a, Pixel<u8, 3> b) {
        return Pixel<u8, 3>{{abs(a[0] - b[0]), abs(a[1] - b[1]), abs(a[2] - b[2])}};
    };
    map_pixels(out, w * h, change, Image<u8, 3>{w, h, before}, Image<u8, 3>{w, h, after});
}
