#version 430
// Blurs with the 5 x 5 binomial kernel, a Gaussian of sigma 1. Pixels past the border repeat the border.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu channel_order any

#include "pixels.glsl"

uniform sampler2D image;
out vec3 colour;

void main()
{
    const int weights[5] = {1, 4, 6, 4, 1};
    ivec3 sum = ivec3(0);
    for (int dy = -2; dy <= 2; dy++)
        for (int dx = -2; dx <= 2; dx++)
            sum += weights[dy + 2] * weights[dx + 2] * pixel(image, ivec2(dx, dy));
    colour = to_colour((sum + 128) >> 8);
}
