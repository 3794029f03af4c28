// Merges a State over each team of TEAM consecutive threads, in a work group of THREADS.
// TEAM is a power of two. Every thread must call it, and every thread gets its team's result.

shared State team_states[THREADS];

State merge_team(State own) {
    int thread = int(gl_LocalInvocationIndex);
    SYNCHRONIZE();
    team_states[thread] = own;
    for (int halvings = 1; TEAM >> halvings > 0; halvings++) {
        int reach = TEAM >> halvings;
        SYNCHRONIZE();
        // The first threads take all the pairs that are left, so that the others' warps can idle.
        if (thread < THREADS / TEAM * reach) {
            int first = ((thread & -reach) << halvings) + (thread & (reach - 1));
            team_states[first] = merge(team_states[first], team_states[first + reach]);
        }
    }
    SYNCHRONIZE();
    return team_states[thread - remainder(thread, TEAM)];
}
