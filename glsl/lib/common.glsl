// Opens every kernel, after its #defines.

// Integer division of a dividend that is never negative. Unsigned, it is cheaper.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }
int remainder(int a, int b) { return int(uint(a) % uint(b)); }

// Take the fastest-changing digit off a mixed-radix number.
int take_digit(inout int number, int radix) {
    int digit = remainder(number, radix);
    number = quotient(number, radix);
    return digit;
}

// Work groups are numbered in one line, which wraps because an axis holds only 65,535 of them.
// The last row may run past GROUPS.
int group_number() { return int(gl_WorkGroupID.y) * GROUP_COLUMNS + int(gl_WorkGroupID.x); }

// Wait for the work group, and see what it wrote to shared memory.
#define SYNCHRONIZE() memoryBarrierShared(); barrier()
