// Maps the RGB of a picture through a 3D lookup table, interpolating between its entries.
//
// Generated:
//     vec4 load(int y, int x)
//     vec4 load_table(int red, int green, int blue)
//     void store(int y, int x, vec4 color)

layout(local_size_x = THREADS) in;

{{generated}}

const ivec3 LAST = ivec3(REDS, GREENS, BLUES) - 1;

void main() {
    int y = group_number() * THREADS + int(gl_LocalInvocationIndex), x = take_digit(y, WIDTH);
    if (y >= HEIGHT) return;
    vec4 color = load(y, x);
    vec3 place = clamp(color.rgb, 0.0, 1.0) * vec3(LAST);
    ivec3 low = clamp(ivec3(place), ivec3(0), LAST);
    vec3 graded = vec3(0);
    for (int corner = 0; corner < 8; corner++) {
        ivec3 far = ivec3(corner, corner >> 1, corner >> 2) & 1;
        ivec3 entry = min(low + far, LAST);
        vec3 weight = 1.0 - abs(place - vec3(low + far));
        graded += weight.r * weight.g * weight.b * load_table(entry.r, entry.g, entry.b).rgb;
    }
    store(y, x, vec4(graded, color.a));
}
