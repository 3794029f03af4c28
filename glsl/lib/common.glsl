// Opens every kernel, after its #defines.

// Sizes are uniforms, so that a tensor of another size seldom needs another program.
uniform int sizes[SIZES];

// Work groups are numbered in one line. A dispatch may take any stretch of it, or one group past its end.
int group_number() { return sizes[0] + int(gl_WorkGroupID.x); }

// Integer division of a dividend that is never negative. Unsigned, it is cheaper.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }
int remainder(int a, int b) { return int(uint(a) % uint(b)); }

// A divisor among the sizes comes with its reciprocal, as a multiplier and a shift.
int quotient(int a, ivec3 b) {
    uint high, low;
    umulExtended(uint(a) << 1, uint(b.y), high, low);
    return int(high >> b.z);
}
int remainder(int a, ivec3 b) { return a - quotient(a, b) * b.x; }

// Take the fastest-changing digit off a mixed-radix number.
% for kind in "int", "ivec3"
int take_digit(inout int number, {{kind}} radix) {
    int digit = remainder(number, radix);
    number = quotient(number, radix);
    return digit;
}
% endfor

// Wait for the work group, and see what it wrote to shared memory.
#define SYNCHRONIZE() memoryBarrierShared(); barrier()
