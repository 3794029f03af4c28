// Carries out each agent's actions, and writes what it senses then. train_policy.py has the same physics.

layout(local_size_x = 64) in;

// As `AGENT` in simulation.py.
struct Agent {
    vec2 position, velocity;
    float angle, stunned, hue, in_place;  // stunned is the seconds left of it, and in_place is 0 or 1
    float observations[OBSERVATIONS];
    float actions[ACTIONS];               // the rudder, and the throttle if it is above zero
};

layout(std430, binding = 0) buffer Agents { Agent agents[]; };
layout(std430, binding = 1) readonly buffer Places { vec4 places[]; };  // x, y, hue, spin

uniform int formation;
uniform float time, seconds;

void move(inout Agent agent) {
    float control = float(agent.stunned == 0.0);
    vec2 thrust = direction(agent.angle) * max(agent.actions[1], 0.0) * THRUST * control;
    agent.angle = mod(agent.angle + agent.actions[0] * TURN_RATE * control * seconds, radians(360.0));
    agent.velocity += (thrust - agent.velocity * DRAG) * seconds;
    agent.position += agent.velocity * seconds;
    agent.stunned = max(agent.stunned - seconds, 0.0);
}

void sense(inout Agent agent, vec2 place) {
    vec4 comet = comets[0];
    for (int i = 1; i < COMETS; i++)
        if (distance(comets[i].xy, agent.position) < distance(comet.xy, agent.position)) comet = comets[i];
    vec2 to_place = place - agent.position, to_comet = comet.xy - agent.position;
    float gap = max(length(to_comet), 1e-6), alarm = max(1.0 - gap / SIGHT, 0.0);
    vec2 senses[] = {
        to_place * 3.0 / (length(to_place) + 0.15),
        agent.velocity * 3.0,
        to_comet * 4.0 * alarm / gap,
        comet.zw * 6.0 * alarm
    };
    for (int i = 0; i < senses.length(); i++) {
        vec2 own_view = turned(senses[i], direction(-agent.angle));
        agent.observations[2 * i] = own_view.x;
        agent.observations[2 * i + 1] = own_view.y;
    }
    agent.observations[8] = 4.0 * alarm;
    if (gap < COMET_RADIUS) agent.stunned = STUN;
    agent.in_place = float(agent.stunned == 0.0 && length(to_place) < IN_PLACE);
}

void main() {
    int number = int(gl_GlobalInvocationID.x);
    if (number >= agents.length()) return;
    Agent agent = agents[number];
    vec4 place = places[formation * agents.length() + number];
    move(agent);
    sense(agent, turned(place.xy, direction(place.w * time)));
    agent.hue = mix(agent.hue, place.z, seconds * 2.0);
    agents[number] = agent;
}
