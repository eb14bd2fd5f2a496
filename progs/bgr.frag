#version 430
// Swaps red and blue: RGB becomes BGR, and BGR becomes RGB.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu channel_order any

uniform sampler2D image;
in vec2 uv;
out vec3 colour;

void main()
{
    colour = texture(image, uv).bgr;
}
