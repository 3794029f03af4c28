uniform vec4 comets[COMETS];  // positions and velocities

vec2 direction(float angle) { return vec2(cos(angle), sin(angle)); }

vec2 turned(vec2 v, vec2 by) { return vec2(v.x * by.x - v.y * by.y, v.x * by.y + v.y * by.x); }
