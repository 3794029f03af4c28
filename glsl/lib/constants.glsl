// A kernel's weights and other constants share one buffer, addressed in texels of four lanes.

layout(std430, binding = 0) readonly buffer Words { uvec4 constant_words[]; };
layout(std430, binding = 0) readonly buffer Halves { uvec2 constant_halves[]; };

vec4 constant_vec4(int texel) { return uintBitsToFloat(constant_words[texel]); }
ivec4 constant_ivec4(int texel) { return ivec4(constant_words[texel]); }
uvec4 constant_uvec4(int texel) { return constant_words[texel]; }

vec4 constant_half(int texel) {
    uvec2 bits = constant_halves[texel];
    return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
}
