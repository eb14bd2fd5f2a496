// Draws edges: |gx| + |gy| of the 3 x 3 Sobel gradients of the gray image, halved and capped at 255.
// Pixels past the border repeat the border.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu output_coverage full
#pragma yarpgpu threads rounded
#pragma yarpgpu channel_order any

__kernel void FragmentProgram(int w, int h, __global const uchar* in, __global uchar* out)
{
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= w || y >= h) return;
    int gx = 0, gy = 0;
#pragma unroll
    for (int dy = -1; dy <= 1; dy++) {
        __global const uchar* row = in + 3 * (size_t)w * clamp(y + dy, 0, h - 1);
#pragma unroll
        for (int dx = -1; dx <= 1; dx++) {
            __global const uchar* pixel = row + 3 * (size_t)clamp(x + dx, 0, w - 1);
            int gray = (pixel[0] + pixel[1] + pixel[2]) / 3;
            gx += dx * (dy ? 1 : 2) * gray;
            gy += dy * (dx ? 1 : 2) * gray;
        }
    }
    __global uchar* pixel = out + 3 * ((size_t)y * w + x);
    pixel[0] = pixel[1] = pixel[2] = min((abs(gx) + abs(gy)) / 2, 255u);
}
