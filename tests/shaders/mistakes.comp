#version 450
#extension GL_GOOGLE_include_directive : require
#include "bindings.glsl"
// Each mistake is made only if its macro is defined.
layout(local_size_x = 64) in;
shared float tile[64];

void main() {
    uint own = gl_LocalInvocationID.x;
    float nearby[4] = float[](1, 2, 3, 4), after = 0;
#ifdef UNWRITTEN
    if (own != 9)
#endif
        tile[own] = source.samples[own];
#ifdef EARLY_RETURN
    if (own >= 60) return;
#endif
#ifdef DIVERGENT
    if (own < 32) barrier(); else barrier(); // @divergent
#elif !defined(SHARED_RACE)
    barrier(); // @barrier
#endif
    after += tile[63 - own]; // @read
#ifdef OVERRUN
    after += source.samples[own + 961]; // @overrun
#endif
#ifdef LOCAL_OVERRUN
    after += nearby[own % 5]; // @local
#endif
#ifdef BUFFER_RACE
    results[4000] += after; // @race
#endif
#ifdef UNSUPPORTED
    int exponent;
    after += float(frexp(double(after), exponent));
#endif
#ifdef NAN
    after += sqrt(source.samples[own]); // @nan
#endif
    results[gl_GlobalInvocationID.x] = after + nearby[own % 4];
}
