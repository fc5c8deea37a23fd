// The resources that dispatch.cpp binds.
layout(binding = 0) buffer Output { float results[]; };
layout(binding = 1) readonly buffer Input { float samples[]; } source;
layout(binding = 2) uniform Settings { mat3 turn; layout(row_major) mat2x3 rows; float weights[3]; vec3 tint; } settings;
layout(push_constant) uniform Push { uint count; };
layout(constant_id = 7) const int RADIUS = 1;
