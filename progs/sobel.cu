// Draws edges: |gx| + |gy| of the 3 x 3 Sobel gradients of the gray image, halved and capped at 255.
// Pixels past the border repeat the border.

#include <yarpgpu/vision.cuh>

using namespace yarpgpu::vision;

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb";
extern "C" __device__ const char yarpgpu_output_coverage[] = "full";
extern "C" __device__ const char yarpgpu_channel_order[] = "any";

extern "C" __global__ void FragmentProgram(int w, int h, const unsigned char* in, unsigned char* out)
{
    Image<u8, 3> image{w, h, in};
    each_pixel(w, h, [&](int x, int y) {
        auto gray = [&](int dx, int dy) {
            Pixel<u8, 3> rgb = at(image, clamp(x + dx, 0, w - 1), clamp(y + dy, 0, h - 1));
            return (rgb[0] + rgb[1] + rgb[2]) / 3;
        };
        int falling = gray(1, 1) - gray(-1, -1), rising = gray(1, -1) - gray(-1, 1);
        int gx = falling + rising + 2 * (gray(1, 0) - gray(-1, 0)), gy = falling - rising + 2 * (gray(0, 1) - gray(0, -1));
        int edge = min((abs(gx) + abs(gy)) / 2, 255);
        put(Packed<u8>{w, h, out}, x, y, Pixel<u8, 3>{{edge, edge, edge}});
    });
}
