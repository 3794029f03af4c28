// The sky, the far mountains and the sea.

const float PI = 3.14159265;

uniform float time, reach;

layout(binding = 2) uniform sampler2D noise;
layout(binding = 3) uniform sampler2D ground;
layout(binding = 4) uniform sampler2D reflection;

flat in vec3 eye;
in vec3 sight;
in vec2 screen;

out vec4 color;

vec3 haze(vec3 ray) {
    return mix(vec3(0.98, 0.6, 0.42), vec3(1, 0.8, 0.38), dot(ray, sun) * 0.5 + 0.5);
}

vec3 sky(vec3 ray) {
    vec3 light = mix(haze(ray), vec3(0.3, 0.55, 0.85), smoothstep(0.0, 0.16, ray.y));
    light = mix(light, vec3(0.05, 0.2, 0.68), smoothstep(0.08, 0.34, ray.y));

    // A cloud is lit where it thins upward.
    vec2 around = vec2(atan(ray.x, ray.z) / PI, ray.y);
    vec2 layer = vec2(around.x * 1.5 + time * 0.002, sqrt(ray.y + 0.02) * 1.1);
    float cloud = textureLod(noise, layer, 0.0).r, above = textureLod(noise, layer + vec2(0.003, 0.012), 1.0).r;
    vec3 vapour = mix(vec3(0.72, 0.5, 0.6), vec3(1, 0.95, 0.85), smoothstep(-0.08, 0.05, cloud - above));
    light = mix(light, vapour, smoothstep(0.55, 0.62, cloud) * smoothstep(0.02, 0.08, ray.y));

    vec2 ridges = textureLod(noise, vec2(around.x, 0.3), 0.0).gb * vec2(0.16, 0.13) - vec2(0.025, 0.042);
    vec2 cover = smoothstep(-0.001, 0.001, ridges - ray.y);
    light = mix(light, mix(haze(ray), vec3(0.3, 0.27, 0.55), min(0.45 + ray.y * 7.0, 1.0)), cover.x);
    return mix(light, mix(haze(ray), vec3(0.1, 0.17, 0.36), min(0.72 + ray.y * 6.0, 1.0)), cover.y);
}

void main() {
    vec3 ray = normalize(sight);
    float range = eye.y / max(-ray.y, 1e-3);
    vec3 world = eye + ray * range;
    vec4 ripple = texture(noise, world.xz * 0.045 + time * 0.012) - texture(noise, world.zx * 0.03 - time * 0.01);
    bool sea = ray.y < 0.0;
    vec3 above = sky(sea ? normalize(vec3(ray.x, abs(ray.y * (1.0 + ripple.x * 1.5)), ray.z)) : ray);

    float depth = textureLod(ground, world.xz / (2.0 * reach) + 0.5, 0.0).a;
    vec3 water = mix(vec3(0.12, 0.72, 0.58), vec3(0.004, 0.13, 0.33), smoothstep(0.0, 1.0, depth)) * (1.0 + ripple.z);
    vec4 mirrored = textureLod(reflection, screen + ripple.xy * vec2(0.025, 0.03), 0.0);
    vec3 sheen = above * (1.0 - mirrored.a) + mirrored.rgb * mirrored.rgb;
    water = mix(water, sheen, min(0.1 + 0.6 * pow(1.0 - abs(ray.y), 10.0) + 0.3 * mirrored.a, 1.0));
    float surf = sin(depth * 22.0 + time * 1.5) * 0.12 + ripple.w * 0.5 + 0.2 - depth * 0.8;
    water = mix(water, vec3(0.95), smoothstep(0.05, 0.15, surf)) * mix(SKYLIGHT * 1.3, vec3(1), sunshine(world));
    color = encode(sea ? water : above);
}
