#version 450
#extension GL_GOOGLE_include_directive : require
#include "scene.glsl"
layout(location = 0) in vec4 position;
layout(location = 1) in vec4 paint;
layout(location = 2) in vec2 place;
layout(location = 0) out vec4 colour;
layout(location = 1) out vec2 uv;
layout(location = 2) flat out int corner;
layout(location = 3) noperspective out float across;

void main() {
    colour = paint * material.tint; // @paint
    uv = place;
    corner = gl_VertexIndex + gl_InstanceIndex;
    across = place.x;
    gl_Position = position + vec4(0.25, 0, 0.03125, 0) * gl_InstanceIndex; // @position
    gl_PointSize = 8;
#ifdef CLIPS
    gl_ClipDistance[0] = place.y;
#endif
}
