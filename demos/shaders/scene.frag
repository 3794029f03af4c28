#version 430

const int SKY = 0, FLOOR = 1;  // any other material is a photo
const vec3 SUN = normalize(vec3(0.5, 0.8, 0.35)), HAZE = vec3(0.85, 0.88, 0.92);

uniform int material;
uniform sampler2D photo;
uniform vec4 casters[8];  // the centres and radii of the things that cast soft shadows

in vec3 world, facing;
in vec2 place;

out vec4 color;

vec3 sky(vec3 ray) {
    vec2 layer = ray.xz / (abs(ray.y) + 0.25);
    float cloud = sin(layer.x * 2.3 + 2.0 * sin(layer.y * 1.7)) * sin(layer.y * 2.9 + sin(layer.x * 3.1));
    vec3 blue = mix(HAZE, vec3(0.15, 0.4, 0.9), smoothstep(0.0, 0.3, ray.y));
    return mix(blue, vec3(1), smoothstep(0.3, 0.9, cloud) * smoothstep(0.0, 0.2, ray.y) * 0.7);
}

vec3 tiles() {
    vec2 edge = clamp(sin(world.xz * 2.2) / fwidth(world.xz * 2.2), -1.0, 1.0);
    vec3 paint = mix(vec3(0.62, 0.3, 0.2), vec3(0.9, 0.78, 0.55), edge.x * edge.y * 0.5 + 0.5);
    for (int i = 0; i < casters.length(); i++) {
        float miss = length(cross(casters[i].xyz - world, SUN));
        paint *= mix(0.5, 1.0, smoothstep(0.9, 1.4, miss / max(casters[i].w, 1e-3)));
    }
    return mix(paint, HAZE, smoothstep(8.0, 30.0, length(world)));
}

void main() {
    float light = 0.55 + 0.55 * max(dot(normalize(facing), SUN), 0.0);
    vec3 lit = texture(photo, place).rgb * light;
    color = vec4(material == SKY ? sky(normalize(world)) : material == FLOOR ? tiles() : lit, 1);
}
