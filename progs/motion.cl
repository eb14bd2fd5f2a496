// The absolute difference of two frames, channel by channel: black where nothing changed.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu access streaming
#pragma yarpgpu threads rounded
#pragma yarpgpu channel_order any

__kernel void FragmentProgram(int w, int h, __global const uchar* before, __global const uchar* after,
                              __global uchar* out)
{
    size_t i = get_global_id(0);
    if (i >= (size_t)w * h) return;
    uchar r = abs_diff(after[3 * i], before[3 * i]);
    uchar g = abs_diff(after[3 * i + 1], before[3 * i + 1]);
    uchar b = abs_diff(after[3 * i + 2], before[3 * i + 2]);
    out[3 * i] = r;
    out[3 * i + 1] = g;
    out[3 * i + 2] = b;
}
