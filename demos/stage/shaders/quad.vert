#version 430

uniform float share;

out vec2 place;

void main() {
    vec2 corner = vec2(gl_VertexID & 1, gl_VertexID >> 1);
    place = corner * vec2(share, 1);
    gl_Position = vec4(corner * 2.0 - 1.0, 0, 1);
}
