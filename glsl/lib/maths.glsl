// Elementwise functions as ONNX means them, where GLSL has none or a different one.

// A select, never a blend: a NaN that is not chosen must not leak. `pick` avoids indexing a vector
// by a variable, which sends it to memory on some drivers.
% for vector, scalar in ("vec4", "float"), ("ivec4", "int"), ("uvec4", "uint")
{{vector}} choose(bvec4 c, {{vector}} a, {{vector}} b) {
    return {{vector}}(c.x ? a.x : b.x, c.y ? a.y : b.y, c.z ? a.z : b.z, c.w ? a.w : b.w);
}
{{scalar}} pick({{vector}} v, int lane) { return lane < 2 ? (lane == 0 ? v.x : v.y) : (lane == 2 ? v.z : v.w); }
% endfor

// imageStore truncates to 16 bits; this rounds. NVIDIA's compiler would drop the round trip if it could
// see through it, and it cannot know that the z of a work group is always 0.
vec4 round_to_half(vec4 v) {
    uvec2 bits = uvec2(packHalf2x16(v.xy), packHalf2x16(v.zw)) | gl_WorkGroupID.z;
    return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
}

// NaN wins, as in NumPy. A compare and a select would not do: compilers turn those back into max.
vec4 maximum(vec4 a, vec4 b) { return choose(isnan(a), a, choose(isnan(b), b, max(a, b))); }
vec4 minimum(vec4 a, vec4 b) { return choose(isnan(a), a, choose(isnan(b), b, min(a, b))); }
ivec4 maximum(ivec4 a, ivec4 b) { return max(a, b); }
ivec4 minimum(ivec4 a, ivec4 b) { return min(a, b); }
uvec4 maximum(uvec4 a, uvec4 b) { return max(a, b); }
uvec4 minimum(uvec4 a, uvec4 b) { return min(a, b); }

// GPUs multiply by a reciprocal, so 6 / 3 may miss 2. Near a whole or a half, where a floor or a
// rounding would notice, the quotient is corrected by its exact residue.
vec4 divide(vec4 a, vec4 b) {
    vec4 q = a / b;
    bvec4 doubtful = lessThan(abs(q - roundEven(2.0 * q) * 0.5), abs(q) * 4e-7);
    if (any(doubtful)) q = choose(doubtful, q + vec4(dvec4(a) - dvec4(q) * dvec4(b)) / b, q);
    return q;
}
uvec4 divide(uvec4 a, uvec4 b) { return a / b; }
ivec4 divide(ivec4 a, ivec4 b) { return ivec4(uvec4(abs(a)) / uvec4(abs(b))) * sign(a) * sign(b); }

// The remainder with the sign of `a`, as in C.
uvec4 fmod(uvec4 a, uvec4 b) { return a % b; }
ivec4 fmod(ivec4 a, ivec4 b) { return a - divide(a, b) * b; }
vec4 fmod(vec4 a, vec4 b) {
    dvec4 size = abs(dvec4(a)), period = abs(dvec4(b));  // in doubles, the product below is exact
    vec4 rest = vec4(size - floor(size / period) * period);
    rest = choose(greaterThanEqual(rest, abs(b)), rest - abs(b), choose(lessThan(rest, vec4(0)), rest + abs(b), rest));
    return choose(lessThan(abs(a), abs(b)), a, choose(lessThan(a, vec4(0)), -rest, rest));
}

// As C's. GLSL's pow is undefined for bases of zero or less, and Mesa's makes 0 of a NaN.
vec4 power(vec4 base, vec4 exponent) {
    const vec4 zero = vec4(0), one = vec4(1);
    vec4 infinity = vec4(uintBitsToFloat(0x7f800000u)), nan = vec4(uintBitsToFloat(0x7fc00000u));
    vec4 size = abs(base), result = choose(equal(size, one), one, pow(size, exponent));
    result = choose(equal(size, zero), choose(lessThan(exponent, zero), infinity, zero), result);
    vec4 mirrored = choose(equal(fract(exponent * 0.5), vec4(0.5)), -result, result);
    mirrored = choose(equal(floor(exponent), exponent), mirrored, choose(isinf(base), result, nan));
    result = choose(isnan(base), nan, choose(isnan(exponent), nan, choose(lessThan(base, zero), mirrored, result)));
    return choose(equal(exponent, zero), one, choose(equal(base, one), one, result));
}

ivec4 power(ivec4 base, ivec4 exponent) {
    ivec4 result = ivec4(1), square = base;
    for (int bit = 0; bit < 31; bit++, square *= square)
        result *= choose(bvec4(abs(exponent) >> bit & 1), square, ivec4(1));
    return choose(lessThan(exponent, ivec4(0)), result * ivec4(equal(abs(base), ivec4(1))), result);
}

// Near zero, exp(x) - 1 and log(1 + x) would cancel to nothing; there, these use series.
vec4 exp_minus_one(vec4 x) {
    vec4 series = x + x * x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720)))));
    return choose(lessThan(abs(x), vec4(0.25)), series, exp(x) - 1.0);
}
vec4 log_one_plus(vec4 x) {
    vec4 s = x / (2.0 + x), square = s * s;
    vec4 series = 2.0 * s * (1.0 + square * (1.0 / 3 + square * (1.0 / 5 + square * (1.0 / 7))));
    return choose(lessThan(abs(x), vec4(0.25)), series, log(1.0 + x));
}

vec4 sigmoid(vec4 x) { return 1.0 / (1.0 + exp(-x)); }

// GLSL's tanh overflows to NaN for large arguments on some drivers.
vec4 hyperbolic_tangent(vec4 x) {
    vec4 drop = exp_minus_one(-2.0 * abs(x));
    return sign(x) * -drop / (2.0 + drop);
}

// Abramowitz and Stegun, 7.1.26; near zero, the Taylor series.
vec4 error_function(vec4 x) {
    vec4 t = 1.0 / (1.0 + 0.3275911 * abs(x)), square = x * x;
    vec4 tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    vec4 series = 1.128379167 * x * (1.0 - square * (1.0 / 3 - square * (1.0 / 10 - square * (1.0 / 42))));
    return choose(lessThan(square, vec4(0.06)), series, sign(x) * (1.0 - tail * exp(-square)));
}

// A GPU's sine is good only near zero. 2π comes in two parts, so that the first product is exact.
vec4 wrap_angle(vec4 x) {
    vec4 turns = roundEven(x * 0.159154943);
    precise vec4 angle = (x - turns * 6.28125) - turns * 1.93530718e-3;
    return angle;
}

// GLSL's atan may be off by 1e-4. This folds the argument to below tan(π/8), and sums the series.
vec4 arc_tangent(vec4 x) {
    vec4 size = abs(x);
    bvec4 steep = greaterThan(size, vec4(2.41421356)), middle = greaterThan(size, vec4(0.41421356));
    vec4 t = choose(steep, -1.0 / size, choose(middle, (size - 1.0) / (size + 1.0), size)), s = t * t;
    vec4 series = t - t * s * (1.0 / 3 - s * (1.0 / 5 - s * (1.0 / 7 - s * (1.0 / 9 - s * (1.0 / 11 - s / 13)))));
    return sign(x) * (series + 0.785398163 * (vec4(steep) + vec4(middle)));
}

// Chris Wellons's lowbias32: each bit of the input flips each bit of the output half of the time.
uvec4 scramble(uvec4 bits) {
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return bits ^ bits >> 16;
}
