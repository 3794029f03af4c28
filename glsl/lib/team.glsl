// Merges a State over each team of TEAM consecutive threads, in a work group of THREADS.
// TEAM is a power of two. Every thread must call it, and every thread gets its team's result.

shared State team_states[THREADS];

State merge_team(State own) {
    int thread = int(gl_LocalInvocationIndex);
    SYNCHRONIZE();
    team_states[thread] = own;
#pragma unroll
    for (int reach = TEAM / 2; reach > 0; reach /= 2) {
        SYNCHRONIZE();
        // The first threads take all the pairs that are left, so that the others' warps can idle.
        if (thread < THREADS / TEAM * reach) {
            int first = quotient(thread, reach) * TEAM + remainder(thread, reach);
            team_states[first] = merge(team_states[first], team_states[first + reach]);
        }
    }
    SYNCHRONIZE();
    return team_states[thread - remainder(thread, TEAM)];
}
