#version 430

layout(binding = 0) uniform sampler2D picture;

in vec2 place;

out vec4 color;

void main() {
    vec2 rim = 0.5 / vec2(textureSize(picture, 0));  // so that a texture that repeats does not bleed
    color = texture(picture, clamp(place, rim, 1.0 - rim));
}
