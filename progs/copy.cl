// Copies the image. Start a program of your own from this one.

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
    out[3 * i] = r;
    out[3 * i + 1] = g;
    out[3 * i + 2] = b;
}
