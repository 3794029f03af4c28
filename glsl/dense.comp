// A chain of dense layers on rows of channels: 1×1 convolutions, whose rows are pixels, or products with matrices.
//
// It is for work so small that starting a dispatch takes longer than the arithmetic. A work group loads TILE whole
// rows at once, so whatever is fused into `load`, such as a depthwise convolution, runs once for each texel. The rows
// then stay in shared memory from layer to layer. CHUNKS of groups may share the last layer's outputs between them.
//
// A layer takes `columns` output slices in a turn. Each thread keeps HEIGHT rows of one slice in registers, and where
// threads are left over, `parts` of them share the sum.
//
// Generated, the last two for each layer:
//     vec4 load(int row, int slice)
//     vec4 load_weight0(int channel, int slice)     four outputs' weights for one input channel
//     vec4 store0(int row, int slice, vec4 sum)     returns the next layer's input

layout(local_size_x = THREADS) in;

{{generated}}

shared vec4 rows[KEPT];      // by slice, then row; the layers' inputs take turns in two halves
shared vec4 sums[SUMMED];    // by part, then row, then column, with an odd pitch so that rows fall in different banks

void main() {
    int tile = group_number(), thread = int(gl_LocalInvocationIndex);
    if (tile >= GROUPS) return;
    int chunk = take_digit(tile, CHUNKS), first_row = tile * TILE;

    for (int item = thread; item < TILE * {{layers[0].slices}}; item += THREADS)
        rows[item] = load(min(first_row + remainder(item, TILE), ROWS - 1), quotient(item, TILE));
    % for layer in layers
    % set number, pitch = loop.index0, layer.columns // 2 * 2 + 1

    // Layer {{number}}
    for (int turn = 0; turn < {{layer.turns}}; turn++) {
        int first_slice = ({{"chunk * %d + " % layer.turns if loop.last}}turn) * {{layer.columns}};
        int part = thread, column = take_digit(part, {{layer.columns}}), top = take_digit(part, TILE / HEIGHT) * HEIGHT;
        SYNCHRONIZE();
        if (part < {{layer.parts}}) {
            int slice = min(first_slice + column, {{layer.outputs - 1}});
            % for r in range(HEIGHT)
            vec4 sum{{r}} = vec4(0);
            % endfor
            for (int s = part; s < {{layer.slices}}; s += {{layer.parts}}) {
                vec4 x = load_weight{{number}}(4 * s, slice), y = load_weight{{number}}(4 * s + 1, slice);
                vec4 z = load_weight{{number}}(4 * s + 2, slice), w = load_weight{{number}}(4 * s + 3, slice), row;
                % for r in range(HEIGHT)
                row = rows[{{layer.start}} + s * TILE + top + {{r}}];
                sum{{r}} = sum{{r}} + row.x * x + row.y * y + row.z * z + row.w * w;
                % endfor
            }
            % for r in range(HEIGHT)
            sums[(part * TILE + top + {{r}}) * {{pitch}} + column] = sum{{r}};
            % endfor
        }
        SYNCHRONIZE();

        // Neighbouring threads now take neighbouring rows, as textures like it.
        for (int item = thread; item < TILE * {{layer.columns}}; item += THREADS) {
            int row = remainder(item, TILE), slice = first_slice + quotient(item, TILE);
            if (slice >= {{layer.outputs}}) break;
            vec4 sum = vec4(0);
            for (int p = 0; p < {{layer.parts}}; p++) sum += sums[(p * TILE + row) * {{pitch}} + slice - first_slice];
            if (first_row + row < ROWS) sum = store{{number}}(first_row + row, slice, sum);
            % if not loop.last
            rows[{{loop.nextitem.start}} + slice * TILE + row] = sum;
            % endif
        }
    }
    % endfor
}
