#version 430
// Prepares a frame for a neural network: scales it to fit out_w x out_h with its shape kept, centres it on
// gray, and writes three planes of floats from 0 to 1.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb_float
#pragma yarpgpu output_layout planar
#pragma yarpgpu output_size arguments
#pragma yarpgpu channel_order any
#pragma kernel FragmentProgram(out_w, out_h, w, h, uint8 image, planes)

#include "bilinear.glsl"

layout(local_size_x = 32, local_size_y = 8) in;
layout(std430) readonly buffer Image { uint image[]; };
layout(std430) writeonly buffer Planes { float planes[]; };
uniform int out_w, out_h, w, h;

const int BACKGROUND = 114;  // The gray that the YOLO detectors are trained with.

int byte_at(int i)
{
    return int(bitfieldExtract(image[i >> 2], 8 * (i & 3), 8));
}

ivec3 pixel_at(int x, int y)
{
    int i = 3 * (y * w + x);
    return ivec3(byte_at(i), byte_at(i + 1), byte_at(i + 2));
}

// size * numerator / denominator, with halves to the even side as in Ultralytics, and from 1 to limit.
int scaled(int size, int numerator, int denominator, int limit)
{
    double product = double(size) * numerator, whole = min(quotient(product, denominator), limit);
    return clamp(int(whole) + int(2 * (product - whole * denominator) + (int(whole) & 1) > denominator), 1, limit);
}

void main()
{
    int x = int(gl_GlobalInvocationID.x), y = int(gl_GlobalInvocationID.y);
    if (x >= out_w || y >= out_h) return;
    int fit_w = scaled(w, out_h, h, out_w), fit_h = scaled(h, out_w, w, out_h);
    int left = (out_w - fit_w) / 2, top = (out_h - fit_h) / 2;
    ivec3 rgb = ivec3(BACKGROUND);
    if (x >= left && x < left + fit_w && y >= top && y < top + fit_h)
        rgb = bilinear(taps(x - left, w, fit_w), taps(y - top, h, fit_h));
    // In doubles, since a division of floats need not be rounded correctly.
    for (int c = 0; c < 3; c++) planes[(c * out_h + y) * out_w + x] = float(rgb[c] / 255.0lf);
}
