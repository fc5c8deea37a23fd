#version 450
#extension GL_GOOGLE_include_directive : require
#include "bindings.glsl"
layout(binding = 0) buffer Counts { uint counts[]; };
layout(local_size_x = 64) in;

void main() {
    uint own = gl_LocalInvocationID.x;
    UPDATE; // @update
}
