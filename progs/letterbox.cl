// Prepares a frame for a neural network: scales it to fit out_w x out_h with its shape kept, centres it on
// gray, and writes three planes of floats from 0 to 1.

#include "bilinear.cl"

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb_float
#pragma yarpgpu output_layout planar
#pragma yarpgpu output_size arguments
#pragma yarpgpu output_coverage full
#pragma yarpgpu threads rounded
#pragma yarpgpu channel_order any

enum { BACKGROUND = 114 };  // The gray that the YOLO detectors are trained with.

// size * numerator / denominator, with halves to the even side as in Ultralytics, and from 1 to limit.
int scaled(int size, int numerator, int denominator, int limit)
{
    long product = (long)size * numerator, whole = product / denominator;
    return clamp(whole + (2 * (product - whole * denominator) + (whole & 1) > denominator), 1L, (long)limit);
}

__kernel void FragmentProgram(int out_w, int out_h, int w, int h, __global const uchar* in, __global float* out)
{
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= out_w || y >= out_h) return;
    int fit_w = scaled(w, out_h, h, out_w), fit_h = scaled(h, out_w, w, out_h);
    int left = (out_w - fit_w) / 2, top = (out_h - fit_h) / 2;
    bool inside = x >= left && x < left + fit_w && y >= top && y < top + fit_h;
    Taps across = taps(x - left, w, fit_w), down = taps(y - top, h, fit_h);
    for (int c = 0; c < 3; c++) {
        int value = inside ? sample(in, w, across, down, c) : BACKGROUND;
        out[((size_t)c * out_h + y) * out_w + x] = value / 255.0f;
    }
}
