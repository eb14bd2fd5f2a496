#version 430
// The absolute difference of two frames, channel by channel: black where nothing changed.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu channel_order any

#include "pixels.glsl"

uniform sampler2D before, after;
out vec3 colour;

void main()
{
    colour = to_colour(abs(pixel(after) - pixel(before)));
}
