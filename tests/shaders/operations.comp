#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_shuffle_relative : require
#extension GL_KHR_shader_subgroup_vote : require
#include "bindings.glsl"
// Each part stores many results, which must be the driver's. PART picks one.
layout(local_size_x = 16, local_size_y = 2) in;
struct Pair { vec2 place; bool is_set; int counts[6]; };
shared uint totals[RADIUS + 3];
uint next = gl_LocalInvocationIndex;

void put(float value) { results[next] = value; next += 32; }
void put(uint value) { put(float(value & 0xFF) + float(value >> 8 & 0xFF) * 0.77 + float(value >> 16 & 0xFF) * 0.53 + float(value >> 24) * 0.31); }
void put(int value) { put(uint(value)); }
void put(bool value) { put(value ? 1.0 : 2.0); }
void put(vec3 value) { put(value.x); put(value.y); put(value.z); }
void swap(inout int a, inout int b) { int old = a; a = b; b = old; }
Pair changed(Pair pair, int at) { pair.counts[at] += 7; pair.is_set = !pair.is_set; return pair; }

void floats(float x, float y) {
    float unit = x / 9, size = abs(x) + 0.5;
    put(vec3(floor(x), ceil(x), trunc(x))); put(vec3(roundEven(x), fract(x), sign(x))); put(mod(x, y));
    put(vec3(sin(x), cos(x), tan(unit))); put(vec3(asin(unit), acos(unit), atan(x))); put(atan(y, x)); put(atan(x, -y));
    put(vec3(sinh(x), cosh(x), tanh(x))); put(vec3(asinh(x), acosh(size + 1), atanh(unit)));
    put(vec3(exp(x), log(size), pow(size, y))); put(vec3(exp2(x), log2(size), inversesqrt(size))); put(sqrt(size));
    put(vec3(min(x, y), max(x, y), clamp(x, -1, y))); put(vec3(mix(x, y, unit), step(x, y), smoothstep(-3, y, x)));
    put(vec3(fma(x, y, unit), radians(x), degrees(x))); put(ldexp(x, int(y))); float whole; put(modf(x, whole)); put(whole);
    int exponent; put(frexp(x, exponent)); put(exponent);
    put(x < y); put(x >= y); put(x != y); put(isnan(x)); put(int(x)); put(uint(size));
    put(float(double(x) * 1.5lf / double(y))); put(float(float16_t(x) * float16_t(y)));
    put(packHalf2x16(vec2(x, y))); put(packUnorm4x8(vec4(unit, 0.2, 2, 0.7))); put(packSnorm2x16(vec2(x / 7, -0.3)));
    put(unpackSnorm4x8(floatBitsToUint(x) >> 8).xyz); put(unpackUnorm2x16(floatBitsToUint(y)).y); put(unpackHalf2x16(next * 7 + 0x3C00).x);
}

void integers(int a, uint u) {
    int b = int(u % 7) + 1; uint carry, upper, lower; int signed_upper, signed_lower;
    put(a * b); put(a / b); put(abs(a) % b); put(u / uint(b)); put(-a); put(~u); put(a >> b); put(u >> b); put(u << b); put(u ^ a & b | 64);
    put(min(a, b)); put(max(u, uint(a))); put(clamp(a, -3, b)); put(sign(a)); put(a < b); put(uint(a) < u);
    put(bitCount(u)); put(bitfieldReverse(u)); put(findLSB(a)); put(findMSB(a)); put(findMSB(u));
    put(bitfieldExtract(a, b, 5)); put(bitfieldExtract(u, b, 9)); put(bitfieldInsert(u, uint(a), b, 6));
    put(uaddCarry(u, u, carry)); put(carry); put(usubBorrow(u, uint(a), carry)); put(carry);
    umulExtended(u, u, upper, lower); put(upper); put(lower); imulExtended(a, int(u), signed_upper, signed_lower); put(signed_upper);
    put(int(int8_t(u) * int8_t(a))); put(uint(uint8_t(u) / uint8_t(b))); put(int(int16_t(u) >> b)); put(float(int8_t(u)));
    put(uint(uint64_t(u) * u >> 29)); put(int(int64_t(a) * 5000000000l / b >> 20)); put(unpack32(uint64_t(u) << 16).y); put(uint(unpack8(u).z));
    swap(a, b); put(a); put(b);
    switch (u % 5) { case 0: put(1); case 1: put(2); break; case 3: put(3); break; default: put(4); }
    for (int i = 0; i < 9; i++) { if (i % 2 == 0 && b > i) continue; if (i > a || u % 11 == i) break; put(i); }
}

void composites(float x, float y, int at) {
    vec3 a = vec3(x, y, 1), b = normalize(settings.tint - vec3(0, 60, x));
    mat3 m = settings.turn + outerProduct(a, b) + mat3(x + 20);
    put(m * a); put(a * m); put((m * transpose(m))[at]); put(inverse(m) * a * 100); put(determinant(m)); put(settings.rows * a.xy);
    put(settings.rows[at % 2]); put(settings.rows[1][at]); put(settings.weights[at]); put(determinant(mat2(x, y, 3, 4)));
    put(cross(a, b)); put(reflect(a, b)); put(refract(normalize(a), b, 1.1)); put(faceforward(a, b, a)); put(distance(a, b)); put(dot(a, b));
    a[at] = 9; put(a.zxy); put(b[at]); put(any(lessThan(a, b))); put(all(notEqual(a, b))); put(mix(a, b, greaterThan(a, vec3(2))));
    Pair pair; pair.place = a.xy; pair.is_set = x > 0; for (int i = 0; i <= RADIUS; i++) pair.counts[i] = i;
    pair = changed(pair, at); put(pair.is_set); put(pair.counts[1] + pair.counts[RADIUS]); put(results.length() + source.samples.length());
    put(gl_LocalInvocationID[at]); put(gl_NumWorkGroups.x + gl_WorkGroupSize.y + count);
}

void cooperation(float x, int a, uint u) {
    put(subgroupAdd(x)); put(subgroupInclusiveAdd(a)); put(subgroupExclusiveMul(a | 1)); put(subgroupMin(a)); put(subgroupMax(u)); put(subgroupXor(u));
    put(subgroupBroadcast(x, 3)); put(subgroupShuffleXor(a, 1)); put(subgroupShuffle(u, u % gl_SubgroupSize)); put(subgroupElect());
    put(subgroupAll(x < 0)); put(subgroupAny(a == 2)); put(subgroupAllEqual(a / 20)); put(gl_SubgroupInvocationID + gl_SubgroupID * 9 + gl_NumSubgroups);
    uvec4 odd = subgroupBallot(u % 3 == 1); put(odd.x); put(subgroupBallotExclusiveBitCount(odd)); put(subgroupInverseBallot(odd)); put(gl_SubgroupLtMask.x);
    float partial = 0; if (u % 3 != 0) partial = subgroupAdd(x) + subgroupBroadcastFirst(x); put(partial);
    if (gl_LocalInvocationIndex < 8) totals[gl_LocalInvocationIndex] = 0xFF00;
    barrier();
    atomicAdd(totals[0], u); atomicMin(totals[1], u >> 12); atomicMax(totals[2], u); atomicOr(totals[3], u & 0x11); atomicAnd(totals[4], u | 0x3000);
    atomicXor(totals[5], u); atomicCompSwap(totals[6], 0xFF00, 77); atomicExchange(totals[7], 5);
    barrier();
    put(totals[gl_LocalInvocationIndex % 8]);
}

void main() {
    uint own = gl_LocalInvocationIndex, bits = (own + 1) * 2654435761u;
    float x = source.samples[own * 2 + 1], y = source.samples[own % 7 * 3 + 35];
#if PART == 0
    floats(x, y);
#elif PART == 1
    integers(int(own) * 3 - 39, bits);
#elif PART == 2
    composites(x, y, int(own % 3));
#else
    cooperation(x, int(own) - 9, bits);
#endif
}
