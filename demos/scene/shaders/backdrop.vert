// One triangle over the whole picture, behind all solids.

flat out vec3 eye;
out vec3 sight;
out vec2 screen;

void main() {
    gl_Position = vec4(vec2(gl_VertexID & 1, gl_VertexID >> 1) * 4.0 - 1.0, 0.9999, 1);
    mat4 unproject = inverse(camera);
    vec4 ahead = unproject * vec4(gl_Position.xy, 0, 1);
    eye = unproject[2].xyz / unproject[2].w;
    sight = ahead.xyz / ahead.w - eye;
    screen = gl_Position.xy * 0.5 + 0.5;
}
