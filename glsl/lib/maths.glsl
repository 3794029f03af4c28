// Elementwise functions as ONNX means them, where GLSL has none or a different one.

// A select, never a blend: a NaN that is not chosen must not leak. `pick` avoids indexing a vector
// by a variable, which sends it to memory on some drivers.
#define SELECTORS(vector, scalar) \
    vector choose(bvec4 c, vector a, vector b) { \
        return vector(c.x ? a.x : b.x, c.y ? a.y : b.y, c.z ? a.z : b.z, c.w ? a.w : b.w); \
    } \
    scalar pick(vector v, int lane) { return lane < 2 ? (lane == 0 ? v.x : v.y) : (lane == 2 ? v.z : v.w); }
SELECTORS(vec4, float)
SELECTORS(ivec4, int)
SELECTORS(uvec4, uint)

#define NOT_A_NUMBER uintBitsToFloat(0x7fc00000u)

// Mesa's imageStore truncates to 16 bits; this rounds.
vec4 round_to_half(vec4 v) {
    return vec4(unpackHalf2x16(packHalf2x16(v.xy)), unpackHalf2x16(packHalf2x16(v.zw)));
}

vec4 divide(vec4 a, vec4 b) { return a / b; }
uvec4 divide(uvec4 a, uvec4 b) { return a / b; }
ivec4 divide(ivec4 a, ivec4 b) { return ivec4(uvec4(abs(a)) / uvec4(abs(b))) * sign(a) * sign(b); }

// GLSL's pow is undefined for negative bases and for 0 to the 0.
vec4 power(vec4 base, vec4 exponent) {
    vec4 result = pow(abs(base), exponent);
    vec4 parity = fract(exponent * 0.5);
    vec4 mirrored = choose(equal(parity, vec4(0.5)), -result, vec4(NOT_A_NUMBER));
    result = choose(lessThan(base, vec4(0)), choose(equal(parity, vec4(0)), result, mirrored), result);
    return choose(equal(exponent, vec4(0)), vec4(1), result);
}

// GLSL's tanh overflows to NaN for large arguments on some drivers, and cancels for small ones.
vec4 hyperbolic_tangent(vec4 x) {
    vec4 decay = exp(-2.0 * abs(x)), square = x * x;
    vec4 series = x + x * square * (-1.0 / 3.0 + square * (2.0 / 15.0 - square * (17.0 / 315.0)));
    return choose(lessThan(square, vec4(0.02)), series, sign(x) * (1.0 - decay) / (1.0 + decay));
}
