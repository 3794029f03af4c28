// A two-dimensional convolution.
//
// A work group makes one tile of the output. It walks through the input's channels, STAGE slices
// at a time, copying the tile's patch of the input and its weights to shared memory. So whatever
// is fused into `load` (padding, a norm, an activation) runs once for each texel, not for each tap.
// Each thread keeps a block of ROWS pixels by SLICES output slices in registers: an input value
// then serves 4 * SLICES outputs for each vertical tap, and a weight serves ROWS.
//
// Generated:
//     vec4 load(int image, int group, int slice, int y, int x)
//     vec4 load_weight(int block, int slice, int number)    four outputs' weights for one input
//     vec4 store(int image, int slice, int y, int x, vec4 sum)    returns the value to take statistics of
//     void store_moments(int image, int slice, int y, int x, vec4 mean, vec4 variance, vec4 count)

layout(local_size_x = THREADS_X, local_size_y = THREADS_Y, local_size_z = THREADS_Z) in;

#define THREADS (THREADS_X * THREADS_Y * THREADS_Z)
#define PHASES (PHASES_X * PHASES_Y)
#define COLUMN_ROWS ((ROWS - 1) * STRIDE_Y + (TAPS_Y - 1) * DILATION_Y + 1)
#define SLICE_WEIGHTS (THREADS_Z * TAPS_X * TAPS_Y * LANES * SLICES)

#if HALF
#define real4 f16vec4
#else
#define real4 vec4
#endif

#include "generated"

#if MOMENTS
#include "lib/moments.glsl"
#define State Moments
#define TEAM (THREADS_X * THREADS_Y)
#include "lib/team.glsl"
#endif

// A row of the patch is sorted by x modulo the stride, so that neighbouring threads read neighbours.
#define COMB ((PATCH_WIDTH + STRIDE_X - 1) / STRIDE_X)
#define PITCH (COMB * STRIDE_X)
shared real4 inputs[STAGE * PATCH_HEIGHT * PITCH];
shared real4 weights[STAGE * SLICE_WEIGHTS];

int patch_offset(int y, int x) { return y * PITCH + remainder(x, STRIDE_X) * COMB + quotient(x, STRIDE_X); }

void stage(int image, int group, int block, int first_slice, ivec2 corner) {
    int thread = int(gl_LocalInvocationIndex);
#pragma unroll
    for (int start = 0; start < PATCH_HEIGHT * PATCH_WIDTH; start += THREADS) {
        int y = start + thread, x = take_digit(y, PATCH_WIDTH);
        if (y < PATCH_HEIGHT) {
            // A tile that hangs over the edge repeats it; those outputs are not stored.
            ivec2 at = min(corner + ivec2(x, y), ivec2(INPUT_WIDTH - 1, INPUT_HEIGHT - 1));
#pragma unroll
            for (int s = 0; s < STAGE; s++)
                inputs[s * PATCH_HEIGHT * PITCH + patch_offset(y, x)] =
                    real4(load(image, group, first_slice + s, at.y, at.x));
        }
    }
#pragma unroll
    for (int start = 0; start < STAGE * SLICE_WEIGHTS; start += THREADS) {
        int number = start + thread;
        if (number < STAGE * SLICE_WEIGHTS) weights[number] = real4(load_weight(block, first_slice, number));
    }
}

void main() {
    int image = group_number();
    if (image >= GROUPS) return;
    int block = take_digit(image, BLOCKS * FILTER_GROUPS);  // fastest, so the blocks of a tile share the cache
    int tile_x = take_digit(image, TILES_X), tile_y = take_digit(image, TILES_Y);
    ivec2 tile = ivec2(tile_x * THREADS_X, tile_y * THREADS_Y * ROWS);
    ivec2 within = ivec2(gl_LocalInvocationID.x, gl_LocalInvocationID.y * ROWS);

    // Threads along z take different output slices or, after an upsampling, different phases of them.
    int group = quotient(block, BLOCKS);
    int unit = remainder(block, BLOCKS) * THREADS_Z + int(gl_LocalInvocationID.z);
    ivec2 phase;
    phase.x = take_digit(unit, PHASES_X);
    phase.y = take_digit(unit, PHASES_Y);
    ivec2 window = within * ivec2(STRIDE_X, STRIDE_Y)
        + ivec2(quotient(phase.x + SHIFT_X, PHASES_X), quotient(phase.y + SHIFT_Y, PHASES_Y));

    vec4 sums[ROWS][SLICES];
#pragma unroll
    for (int r = 0; r < ROWS; r++)
#pragma unroll
        for (int o = 0; o < SLICES; o++) sums[r][o] = vec4(0);

    for (int first_slice = 0; first_slice < INPUT_SLICES; first_slice += STAGE) {
        SYNCHRONIZE();
        stage(image, group, block, first_slice, tile * ivec2(STRIDE_X, STRIDE_Y));
        SYNCHRONIZE();

#if HALF
        // Only the short sum of one stage is taken in 16 bits.
        real4 partial[ROWS][SLICES];
#pragma unroll
        for (int r = 0; r < ROWS; r++)
#pragma unroll
            for (int o = 0; o < SLICES; o++) partial[r][o] = real4(0);
#else
#define partial sums
#endif
        for (int step = 0; step < STAGE * TAPS_X; step++) {
            int s = step, tap_x = take_digit(s, TAPS_X);
            int top = s * PATCH_HEIGHT * PITCH + patch_offset(window.y, window.x + tap_x * DILATION_X);
            int number = s * SLICE_WEIGHTS + (int(gl_LocalInvocationID.z) * TAPS_X + tap_x) * TAPS_Y * LANES * SLICES;
            real4 column[COLUMN_ROWS];
#pragma unroll
            for (int y = 0; y < COLUMN_ROWS; y++) column[y] = inputs[top + y * PITCH];
#pragma unroll
            for (int tap_y = 0; tap_y < TAPS_Y; tap_y++)
#pragma unroll
                for (int lane = 0; lane < LANES; lane++)
#pragma unroll
                    for (int o = 0; o < SLICES; o++) {
                        real4 weight = weights[number + (tap_y * LANES + lane) * SLICES + o];
#pragma unroll
                        for (int r = 0; r < ROWS; r++)
                            partial[r][o] += column[r * STRIDE_Y + tap_y * DILATION_Y][lane] * weight;
                    }
        }
#if HALF
#pragma unroll
        for (int r = 0; r < ROWS; r++)
#pragma unroll
            for (int o = 0; o < SLICES; o++) sums[r][o] += vec4(partial[r][o]);
#endif
    }

    ivec2 pixel = (tile + within) * ivec2(PHASES_X, PHASES_Y) + phase;
    int rows = pixel.x < OUTPUT_WIDTH ? clamp((OUTPUT_HEIGHT - pixel.y + PHASES_Y - 1) / PHASES_Y, 0, ROWS) : 0;
#pragma unroll
    for (int o = 0; o < SLICES; o++) {
        bool wanted = unit * SLICES + o < OUTPUT_SLICES;
        int slice = group * OUTPUT_SLICES + unit * SLICES + o;
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            if (wanted && r < rows) sums[r][o] = store(image, slice, pixel.y + r * PHASES_Y, pixel.x, sums[r][o]);
#if MOMENTS
        // Deviations from the thread's first sample are small, whatever the mean.
        vec4 drift = vec4(0), squares = vec4(0);
#pragma unroll
        for (int r = 1; r < ROWS; r++) {
            vec4 deviation = r < rows ? sums[r][o] - sums[0][o] : vec4(0);
            drift += deviation;
            squares += deviation * deviation;
        }
        vec4 shift = drift / float(max(rows, 1));
        Moments own = Moments(sums[0][o] + shift, squares - drift * shift, float(rows));
        Moments all = merge_team(rows > 0 ? own : NO_SAMPLES);
        if (wanted && within == ivec2(0))
            store_moments(image, slice, tile_y * PHASES_Y + phase.y, tile_x * PHASES_X + phase.x,
                          all.mean, variance_of(all), vec4(all.count));
#endif
    }
}
