uniform mat4 placement;

in vec3 position, normal, paint;
in vec2 uv;

out vec3 world, facing, tint;
out vec2 place;

void main() {
    world = (placement * vec4(position, 1)).xyz;
    facing = mat3(placement) * normal;
    tint = paint;
    place = uv;
    gl_Position = camera * vec4(world, 1);
}
