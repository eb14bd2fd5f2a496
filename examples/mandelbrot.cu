// For each pixel's c, the steps of z = z^2 + c before z escapes, or 0 if it has not by `limit`.
__global__ void escape(int w, int h, double2 centre, double pixel, int limit, float* steps)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h) return;

    double2 c = {centre.x + (x + 0.5 - 0.5 * w) * pixel, centre.y - (y + 0.5 - 0.5 * h) * pixel};
    double2 z = {0, 0};
    double square = 0;
    int n = 0;
    for (; n < limit && square <= 65536; n++) {
        z = {z.x * z.x - z.y * z.y + c.x, 2 * z.x * z.y + c.y};
        square = z.x * z.x + z.y * z.y;
    }
    // How far z overshot gives a fraction of a step, which smooths away the bands of colour.
    steps[(size_t)y * w + x] = square <= 65536 ? 0 : n + 1 - log2f(log2f(square) / 16);
}
