#version 450
#extension GL_GOOGLE_include_directive : require
#include "scene.glsl"
#ifdef SUBPASS
layout(binding = 8, input_attachment_index = 0) uniform subpassInput earlier;
#endif
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 result;

void main() {
#ifdef SUBPASS
    vec4 seen = subpassLoad(earlier);
#else
    vec4 seen = texture(scene, uv); // @sample
#endif
    result = vec4(seen.gbr, 1); // @swap
#ifdef STORES
    imageStore(canvas, ivec2(gl_FragCoord.xy) + 3, seen * 0.7);
#endif
}
