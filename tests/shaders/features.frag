#version 450
#extension GL_GOOGLE_include_directive : require
#include "scene.glsl"
#if PART == 6
layout(early_fragment_tests) in;
#endif
layout(location = 0) in vec4 colour;
layout(location = 1) in vec2 uv;
layout(location = 2) flat in int corner;
layout(location = 3) noperspective in float across;
layout(location = 0) out vec4 result;

vec4 at_level(sampler2D image, float level) {
    return textureLod(image, uv, level);
}

void main() {
    // A coordinate that is the same in all of a primitive's pixels never lies on a texel's edge.
    vec3 direction = sin(vec3(1.3, 2.9, 4.1) * (corner + 1)); // @direction
#if PART == 0
    result = colour;
#elif PART == 1
    result = vec4(0.25 * across + 0.25, corner / 16.0, gl_FrontFacing, gl_FragCoord.w * 0.5);
    gl_FragDepth = 0.125 * corner + 0.01;
#elif PART == 2
    result = at_level(pattern, 0.7 * (corner % 4));
#elif PART == 3
    result = 0.5 * texture(sky, direction) + 0.5 * texture(volume, 1.5 * direction);
#elif PART == 4
    result = textureGatherOffset(pattern, 2 * direction.xy, ivec2(1, -2), 1);
    result.r = texture(shadows, vec4(direction.xy, corner % 3, 0.5));
    result.g *= textureSize(pattern, 1).x * textureQueryLevels(pattern) / 32.0;
#elif PART == 5
    vec2 ramp = gl_FragCoord.xy * vec2(0.0625 * (1 << corner % 3), 0.03125);
    result = texture(pattern, ramp + 0.013) * vec4(dFdx(ramp.x) * 4, fwidth(ramp.y) * 32, 1, 1);
#elif PART == 6
    result = texelFetch(pattern, ivec2(corner % 8, 3), 1) * pointed.channels[corner % 4];
    atomicMax(counters[corner], 1u);
#endif
}
