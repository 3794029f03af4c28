#version 430

uniform mat4 camera, placement;

in vec3 position, normal;
in vec2 uv;

out vec3 world, facing;
out vec2 place;

void main() {
    world = (placement * vec4(position, 1)).xyz;
    facing = mat3(placement) * normal;
    place = uv;
    gl_Position = camera * vec4(world, 1);
}
