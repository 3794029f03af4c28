// One triangle for each agent, longer with speed, and whiter as the network opens its throttle.

uniform vec2 zoom;

in vec2 position, velocity, actions;
in float angle, stunned, hue;

out vec3 light;

const vec2 CORNERS[] = {vec2(-1, 0), vec2(0, -1), vec2(0, 1)};  // the tail first
const vec3 GREEN = vec3(0.1, 0.9, 0.6), BLUE = vec3(0.1, 0.4, 1), VIOLET = vec3(0.8, 0.25, 1);
const vec3 HURT = vec3(1, 0.1, 0.05);

void main() {
    vec2 corner = CORNERS[gl_VertexID] * vec2(0.026 + 0.11 * length(velocity), 0.0042) + vec2(0.01, 0);
    gl_Position = vec4((position + turned(corner, direction(angle))) * zoom, 0, 1);
    vec3 colour = mix(mix(GREEN, BLUE, smoothstep(0.1, 0.5, hue)), VIOLET, smoothstep(0.5, 0.9, hue));
    colour = mix(colour, vec3(1, 0.9, 0.7), 0.45 * max(actions.y, 0.0));
    light = mix(colour, HURT, min(stunned * 3.0, 1.0)) * (gl_VertexID == 0 ? 0.1 : 0.7);
}
