// The mean and variance of a set of samples, in four lanes. Sets merge by Chan's formula, which
// never subtracts large sums of squares, so a huge mean costs no accuracy.

struct Moments {
    vec4 mean;
    vec4 squares;  // the sum of squared deviations from the mean
    float count;
};

const Moments NO_SAMPLES = Moments(vec4(0), vec4(0), 0.0);

Moments merge(Moments a, Moments b) {
    float count = a.count + b.count;
    // Spelled out for an empty `a`, since division is not exact and a flat image must give its own value.
    float share = a.count == 0.0 ? 1.0 : b.count / count;
    vec4 step = b.mean - a.mean;
    return Moments(a.mean + step * share, a.squares + b.squares + (step * (a.count * share)) * step, count);
}

vec4 variance_of(Moments m) { return m.squares / max(m.count, 1.0); }
