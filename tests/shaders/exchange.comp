#version 450
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_GOOGLE_include_directive : require
#include "bindings.glsl"
// Each invocation writes an element of PLACE, runs SYNC, and reads that of a partner. With READS_FIRST, it is the other way.
layout(local_size_x = 64) in;
shared float tile[64];

void main() {
    uint own = gl_LocalInvocationID.x;
#ifdef READS_FIRST
    float seen = PLACE[own ^ PARTNER];
    SYNC;
    PLACE[own] = seen + 1;
#else
    PLACE[own] = own + 1;
    SYNC;
    results[64 + own] = PLACE[own ^ PARTNER]; // @read
#endif
}
