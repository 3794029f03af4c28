// sRGB's transfer function, both ways, on the first three lanes.

vec4 encode_srgb(vec4 light) {
    vec3 curve = 1.055 * pow(light.rgb, vec3(1.0 / 2.4)) - 0.055;
    return vec4(mix(light.rgb * 12.92, curve, greaterThan(light.rgb, vec3(0.0031308))), light.a);
}

vec4 decode_srgb(vec4 colour) {
    vec3 curve = pow((colour.rgb + 0.055) / 1.055, vec3(2.4));
    return vec4(mix(colour.rgb / 12.92, curve, greaterThan(colour.rgb, vec3(0.04045))), colour.a);
}

// Drivers round only roughly when they store 8 bits or decode sRGB.
vec4 snap_to_bytes(vec4 colour) { return roundEven(colour * 255.0) / 255.0; }
