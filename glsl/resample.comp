// Resizes an RGBA picture with a tent filter, which widens when shrinking so that no pixel is skipped.
//
// Generated:
//     vec4 load(int y, int x)
//     void store(int y, int x, vec4 color)

layout(local_size_x = THREADS) in;

{{generated}}

const ivec2 SOURCE = ivec2(SOURCE_WIDTH, SOURCE_HEIGHT);
const vec2 SCALE = vec2(SOURCE) / vec2(WIDTH, HEIGHT);
const vec2 RADIUS = max(SCALE, vec2(1));
const ivec2 STEP = ivec2(RADIUS / 64.0) + 1;  // past 64 times, samples thin out to keep the loop short

void main() {
    int y = group_number() * THREADS + int(gl_LocalInvocationIndex), x = take_digit(y, WIDTH);
    if (y >= HEIGHT) return;
    vec2 center = (vec2(x, y) + 0.5) * SCALE - 0.5;
    ivec2 first = max(ivec2(floor(center - RADIUS)) + 1, 0);
    ivec2 last = min(ivec2(ceil(center + RADIUS)) - 1, SOURCE - 1);
    vec4 sum = vec4(0);
    float total = 0.0;
    for (int v = first.y; v <= last.y; v += STEP.y)
        for (int u = first.x; u <= last.x; u += STEP.x) {
            vec2 tent = RADIUS - abs(vec2(u, v) - center);
            sum += tent.x * tent.y * load(v, u);
            total += tent.x * tent.y;
        }
    store(y, x, sum / total);
}
