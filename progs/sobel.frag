#version 430
// Draws edges: |gx| + |gy| of the 3 x 3 Sobel gradients of the gray image, halved and capped at 255.
// Pixels past the border repeat the border.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu channel_order any

#include "pixels.glsl"

uniform sampler2D image;
out vec3 colour;

void main()
{
    ivec2 gradient = ivec2(0);
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            gradient += ivec2(dx * (2 - abs(dy)), dy * (2 - abs(dx))) * gray(pixel(image, ivec2(dx, dy)));
    colour = to_colour(ivec3(min((abs(gradient.x) + abs(gradient.y)) / 2, 255)));
}
