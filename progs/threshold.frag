#version 430
// White where a pixel's gray, (r + g + b) / 3, is at least `level`, and black elsewhere.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu default_args 128
#pragma yarpgpu channel_order any
#pragma kernel FragmentProgram(level, w, h, image, colour)

#include "pixels.glsl"

uniform int level;
uniform sampler2D image;
out vec3 colour;

void main()
{
    colour = vec3(gray(pixel(image)) >= level);
}
