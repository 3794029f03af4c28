#version 430
// Copies a tensor between two textures, or between a texture and a buffer. One program serves all shapes.
//
// Along one axis, the target may have more or fewer rows than the source. Rows that the source lacks
// become zero, and so do those that are marked in `cleared`.

layout(local_size_x = {{THREADS}}) in;

% include "lib/tensor.glsl"

layout(binding = 0) uniform {{PREFIX}}sampler{{"Buffer" if FROM_BUFFER else "2D"}} source;
layout(binding = 1) uniform usampler2D cleared;
layout(binding = 2) uniform {{PREFIX}}sampler2D earlier;  // the target, as the chunks before this one left it
layout(binding = 0) uniform writeonly {{PREFIX}}image{{"Buffer" if TO_BUFFER else "2D"}} target;

uniform int integers[29];
#define TILING(n) Tiling(integers[n], integers[n + 1], integers[n + 2], integers[n + 3], integers[n + 4], integers[n + 5])
#define SOURCE TILING(0)
#define TARGET TILING(6)
#define CLEARED TILING(12)
#define CLEARED_ROWS integers[18]
#define SOURCE_ROWS integers[19]
#define TARGET_ROWS integers[20]
#define ROW integers[21]     // elements in one
#define STRIDE integers[22]  // from one row to the next, in the buffer
#define OFFSET integers[23]  // of the first element, from the start of the chunk of the buffer that is bound
#define CHUNK integers[24]
#define LATER_CHUNK bool(integers[25])
#define ALIKE bool(integers[26])  // the textures are laid out alike, and all rows are kept
#define FIRST integers[27]
#define END integers[28]

#define VALUE {{PREFIX}}vec4

// Which row of the source, counting on through the axes before, a row of the target comes from; else -1.
int source_row(int number) {
    int row = number % TARGET_ROWS;
    bool kept = row < SOURCE_ROWS && (row >= CLEARED_ROWS || tensor_element(cleared, CLEARED, row) == 0u);
    return kept ? number / TARGET_ROWS * SOURCE_ROWS + row : -1;
}

% if TO_BUFFER
// A thread for each element.
void main() {
    int element = FIRST + int(gl_GlobalInvocationID.x);
    if (element >= END) return;
    int row = element / ROW, within = element % ROW, place = OFFSET + row * STRIDE + within;
    if (place >= 0 && place < CHUNK)
        imageStore(target, place, VALUE(tensor_element(source, SOURCE, source_row(row) * ROW + within)));
}
% else
VALUE load(int element, VALUE otherwise) {
    int row = source_row(element / ROW), within = element % ROW;
    % if FROM_BUFFER
    int place = OFFSET + row * STRIDE + within;
    return row < 0 || place < 0 || place >= CHUNK ? otherwise : texelFetch(source, place).xxxx;
    % else
    return row < 0 ? otherwise : VALUE(tensor_element(source, SOURCE, row * ROW + within));
    % endif
}

// A thread for each texel.
void main() {
    int texel = FIRST + int(gl_GlobalInvocationID.x);
    if (texel >= END) return;
    int area = TARGET.width * TARGET.height, slices = (TARGET.channels + 3) / 4;
    int tile = texel / area, image = tile / slices, slice = tile % slices, within = texel % area;
    ivec2 place = tensor_texel(TARGET, image, slice, ivec2(within % TARGET.width, within / TARGET.width));
    % if not FROM_BUFFER
    if (ALIKE) {
        imageStore(target, place, texelFetch(source, place, 0));
        return;
    }
    % endif
    int pixel = image * area + within;
    int first = (pixel / TARGET.inner * TARGET.channels + 4 * slice) * TARGET.inner + pixel % TARGET.inner;
    VALUE lanes = LATER_CHUNK ? texelFetch(earlier, place, 0) : VALUE(0);
    % for lane in "xyzw"
    if (4 * slice + {{loop.index0}} < TARGET.channels)
        lanes.{{lane}} = load(first + {{loop.index0}} * TARGET.inner, lanes).{{lane}};
    % endfor
    imageStore(target, place, lanes);
}
% endif
