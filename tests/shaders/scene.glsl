// What draw.cpp binds. The tint is all ones, also where the push constant points to it, and the counters begin at 0.
layout(binding = 0) uniform Material { vec4 tint; } material;
layout(binding = 1) buffer Counters { uint counters[]; };
layout(binding = 2) uniform sampler2D pattern;
layout(binding = 3) uniform samplerCube sky;
layout(binding = 4) uniform sampler3D volume;
layout(binding = 5) uniform sampler2DArrayShadow shadows;
layout(binding = 6, rgba8) uniform image2D canvas;
// This is the image of the first pass.
layout(binding = 7) uniform sampler2D scene;
#ifdef ADDRESSES
#extension GL_EXT_buffer_reference : require
layout(buffer_reference) buffer Tint { float channels[]; };
layout(push_constant) uniform Pointers { Tint pointed; };
#endif
