#version 430
// Copies the image. Start a shader of your own from this one.

#pragma yarpgpu input rgb
#pragma yarpgpu output rgb
#pragma yarpgpu channel_order any

uniform sampler2D image;
in vec2 uv;
out vec3 colour;

void main()
{
    colour = texture(image, uv).rgb;
}
