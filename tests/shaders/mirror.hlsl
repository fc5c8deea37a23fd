// Adds twice the first 64 inputs to themselves, both in reverse order. SYNC is the barrier.
[[vk::binding(0)]] RWStructuredBuffer<float> results;
[[vk::binding(1)]] StructuredBuffer<float> samples;
groupshared float tile[64];

[numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    float own = samples[id.x];
    tile[id.x] = 2 * own;
    results[1000 + id.x] = own;
    SYNC();
    results[id.x] = tile[63 - id.x] + results[1063 - id.x]; // @sum
}
