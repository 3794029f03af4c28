#version 430
// The start of every shader of the scene. Colours are linear light until `encode`.

const vec3 SUNLIGHT = vec3(0.95, 0.75, 0.45), SKYLIGHT = vec3(0.4, 0.48, 0.72), BOUNCE = vec3(0.5, 0.4, 0.36);

uniform mat4 camera, sun_view;
uniform vec3 sun;

layout(binding = 1) uniform sampler2DShadow shadows;

// 1 in the sun, and 0 in shadow.
float sunshine(vec3 world) {
    vec3 seen = (sun_view * vec4(world, 1)).xyz;
    return max(abs(seen.x), abs(seen.y)) > 1.0 ? 1.0 : textureLod(shadows, min(seen * 0.5 + 0.499, 1.0), 0.0);
}

vec4 encode(vec3 light) {
    return vec4(sqrt(light), 1);
}
