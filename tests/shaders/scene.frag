#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_demote_to_helper_invocation : require
#include "scene.glsl"
layout(location = 0) in vec4 colour;
layout(location = 0) out vec4 result;

void main() {
    if (colour.a < 0.5) discard; // @discard
    vec3 lit = colour.rgb * 0.5; // @lit
#ifdef OVERRUN
    lit.b += counters[int(gl_FragCoord.x) + 1]; // @overrun
#endif
#ifdef OUTSIDE
    lit += texelFetch(pattern, ivec2(gl_FragCoord.xy), 0).rgb; // @outside
#endif
#ifdef RACE
    counters[0] = uint(gl_FragCoord.x); // @race
#endif
#ifdef UPDATE
    int x = int(gl_FragCoord.x);
    if (gl_FragCoord.y == 30.5) UPDATE; // @update
#endif
#ifdef NAN
    lit.r = sqrt(gl_FragCoord.x - 1); // @nan
#endif
    result = vec4(lit, 1); // @result
}
