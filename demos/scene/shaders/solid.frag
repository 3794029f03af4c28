layout(binding = 0) uniform sampler2D pattern;

in vec3 world, facing, tint;
in vec2 place;

out vec4 color;

void main() {
    vec3 albedo = tint * texture(pattern, place).rgb;
    if (world.y < 0.0) discard;  // under the sea
    // Sails are seen from both sides, and the mirror turns the winding around.
    vec3 normal = normalize(gl_FrontFacing == determinant(camera) < 0.0 ? facing : -facing);
    float direct = sqrt(max(dot(normal, sun), 0.0)) * sunshine(world + normal * 0.08);
    color = encode(albedo * (SUNLIGHT * direct + mix(BOUNCE, SKYLIGHT, normal.y * 0.5 + 0.5)));
}
