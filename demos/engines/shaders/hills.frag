#version 430

uniform float time;

in vec2 place;

out vec4 color;

void main() {
    float aspect = dFdy(place.y) / dFdx(place.x);
    color = vec4(0.35, 0.6, 0.9, 1);
    if (length((place - vec2(0.2, 0.75)) * vec2(aspect, 1)) < 0.12) color.rgb = vec3(1, 0.85, 0.25);
    for (float hill = 1.0; hill <= 4.0; hill++) {
        float crest = 0.6 - 0.11 * hill + 0.06 * sin(place.x * (13.0 - 2.0 * hill) + time * hill);
        if (place.y < crest) color.rgb = vec3(0.7, 1, 0.6) - 0.13 * hill;
    }
}
