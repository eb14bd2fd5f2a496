// Scales the image to out_w x out_h, bilinearly. To shrink it by much more than half, blur it first.

#include "bilinear.cl"

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu output_size arguments
#pragma yarpgpu output_coverage full
#pragma yarpgpu threads rounded
#pragma yarpgpu channel_order any

__kernel void FragmentProgram(int out_w, int out_h, int w, int h, __global const uchar* in, __global uchar* out)
{
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= out_w || y >= out_h) return;
    Taps across = taps(x, w, out_w), down = taps(y, h, out_h);
    for (int c = 0; c < 3; c++)
        out[3 * ((size_t)y * out_w + x) + c] = sample(in, w, across, down, c);
}
