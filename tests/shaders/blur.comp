#version 450
#extension GL_GOOGLE_include_directive : require
#include "bindings.glsl"
layout(local_size_x = 64) in;
shared float tile[64];

float weigh(float value, int distance) {
    float weight = 1.0 / float(1 << abs(distance)); // @weight
    return value * weight;
}

void main() {
    uint index = gl_GlobalInvocationID.x; // @first
    tile[gl_LocalInvocationID.x] = source.samples[index];
    barrier();
    float sum = 0.0; // @start
    for (int step = -RADIUS / 2; step <= RADIUS / 2; step++) {
        sum += weigh(tile[clamp(int(gl_LocalInvocationID.x) + step, 0, 63)], step); // @add
    }
    vec3 colour = settings.tint * sum; // @colour
    if (index < count) results[index] = colour.g; // @store
}
