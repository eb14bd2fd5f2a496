#version 430
// Scales the image to out_w x out_h, bilinearly. To shrink it by much more than half, blur it first.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu output_size arguments
#pragma yarpgpu channel_order any
#pragma kernel FragmentProgram(out_w, out_h, w, h, image, colour)

#include "bilinear.glsl"

uniform int out_w, out_h, w, h;
uniform sampler2D image;
out vec3 colour;

ivec3 pixel_at(int x, int y)
{
    return ivec3(texelFetch(image, ivec2(x, y), 0).rgb * 255.0 + 0.5);
}

void main()
{
    colour = bilinear(taps(int(gl_FragCoord.x), w, out_w), taps(int(gl_FragCoord.y), h, out_h)) / 255.0;
}
