// One radix-2 pass of Stockham's FFT over rows of n numbers. It merges pairs of transforms of `length` into
// ones of twice that, and sorts as it goes, so the last pass needs no bit reversal.
__global__ void merge(size_t butterflies, unsigned n, unsigned length, const float2* in, float2* out)
{
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= butterflies) return;
    unsigned j = i & (n / 2 - 1), k = j & (length - 1);
    size_t row = 2 * (i - j);

    float sine, cosine;
    sincospif(-(float)k / length, &sine, &cosine);
    float2 even = in[row + j], odd = in[row + j + n / 2];
    float2 turned = {odd.x * cosine - odd.y * sine, odd.x * sine + odd.y * cosine};

    out[row + 2 * j - k] = {even.x + turned.x, even.y + turned.y};
    out[row + 2 * j - k + length] = {even.x - turned.x, even.y - turned.y};
}
