// Swaps red and blue: RGB becomes BGR, and BGR becomes RGB.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu access streaming
#pragma yarpgpu threads rounded
#pragma yarpgpu channel_order any

__kernel void FragmentProgram(int w, int h, __global const uchar* in, __global uchar* out)
{
    size_t i = get_global_id(0);
    if (i >= (size_t)w * h) return;
    uchar r = in[3 * i], g = in[3 * i + 1], b = in[3 * i + 2];
    out[3 * i] = b;
    out[3 * i + 1] = g;
    out[3 * i + 2] = r;
}
