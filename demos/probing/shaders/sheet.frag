// Every channel of a tensor, side by side. It comes after texelnet.tensor_glsl(), which has `Tiling` and its readers.

uniform sampler2D activations, levels;  // levels are a scale and a bias for each channel
uniform Tiling activations_tiling, levels_tiling;

uniform ivec3 sizes, strides;  // of width, height and channels
uniform ivec2 grid;

in vec2 place;

out vec4 color;

void main() {
    vec2 cell = place * vec2(grid), within = fract(cell);
    ivec3 point = ivec3(within * vec2(sizes.xy), int(cell.y) * grid.x + int(cell.x));
    color = vec4(0, 0, 0, 1);
    if (point.z >= sizes.z || any(lessThan(within, fwidth(cell)))) return;  // no channel, or the line between two
    ivec3 offsets = point * strides;
    float value = tensor_element(activations, activations_tiling, offsets.x + offsets.y + offsets.z);
    float scale = tensor_element(levels, levels_tiling, point.z * 2);
    color.r = value * scale + tensor_element(levels, levels_tiling, point.z * 2 + 1);
}
