// A strip around each comet and its tail.

uniform vec2 zoom;

out vec2 place;  // in the comet's radii, with its tail towards -x

void main() {
    vec4 comet = comets[gl_InstanceID];
    place = vec2((gl_VertexID & 1) == 0 ? -7.0 : 3.0, gl_VertexID < 2 ? -3.0 : 3.0);
    gl_Position = vec4((comet.xy + turned(place * COMET_RADIUS, normalize(comet.zw))) * zoom, 0, 1);
}
