// Bilinear scaling of an RGB image, with pixel centres aligned as in OpenCV and PyTorch.
// It is all in integers, so every device gives the same bytes.
#pragma once

enum { WEIGHT_BITS = 11, WEIGHT_ONE = 1 << WEIGHT_BITS };

// The two input pixels that an output pixel lies between, and the weight of the second.
struct Taps {
    int first, second, weight;
};

// Scales one axis from `size` pixels to `scaled_size`.
struct Axis {
    int size;
    long long step;  // Input pixels for each output pixel, with 32 bits after the point.

    __device__ Axis(int size, int scaled_size) : size(size), step(((long long)size << 32) / scaled_size) {}

    __device__ Taps taps(int i) const
    {
        long long centre = i * step + step / 2 - (1LL << 31);
        long long place = max((centre + (1 << (31 - WEIGHT_BITS))) >> (32 - WEIGHT_BITS), 0LL);
        int first = place >> WEIGHT_BITS;
        return {first, min(first + 1, size - 1), int(place & (WEIGHT_ONE - 1))};
    }
};

__device__ inline int blend(int first, int second, int weight)
{
    return first * (WEIGHT_ONE - weight) + second * weight;
}

// Channel `c` of the image at the given taps, rounded to a byte.
__device__ inline int sample(const unsigned char* image, int w, Taps x, Taps y, int c)
{
    const unsigned char* above = image + 3 * (size_t)w * y.first + c;
    const unsigned char* below = image + 3 * (size_t)w * y.second + c;
    size_t left = 3 * (size_t)x.first, right = 3 * (size_t)x.second;
    int top = blend(above[left], above[right], x.weight), bottom = blend(below[left], below[right], x.weight);
    return (blend(top, bottom, y.weight) + WEIGHT_ONE * WEIGHT_ONE / 2) >> 2 * WEIGHT_BITS;
}
