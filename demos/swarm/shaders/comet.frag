in vec2 place;

out vec4 color;

void main() {
    float head = exp(-1.6 * dot(place, place)), behind = max(-place.x, 0.0) / 7.0;
    float tail = exp(-2.0 * place.y * place.y / (1.0 - 0.7 * behind)) * (1.0 - behind) * (1.0 - behind);
    tail *= smoothstep(-0.8, 0.4, -place.x);
    float halo = pow(max(1.0 - length(place) / 3.0, 0.0), 3.0);
    color = vec4(head * vec3(1.6, 1.3, 0.8) + tail * vec3(0.8, 0.3, 0.08) + halo * vec3(0.7, 0.25, 0.05), 1);
}
