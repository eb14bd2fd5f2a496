#version 430
// Black and white: each channel becomes (r + g + b) / 3.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu channel_order any

#include "pixels.glsl"

uniform sampler2D image;
out vec3 colour;

void main()
{
    colour = to_colour(ivec3(gray(pixel(image))));
}
