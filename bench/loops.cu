// Loops that each lean on one part of the GPU. Usage: loops KIND [BLOCKS]. Prints its warps' iterations, then seconds.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

const int ROUNDS = 1000, THREADS = 256, WORDS = 1 << 20;
#define LOOP(name, ...) extern "C" __global__ void name(unsigned *data) { \
    [[maybe_unused]] __shared__ unsigned tile[THREADS]; \
    unsigned t = threadIdx.x, id = blockIdx.x * THREADS + t, x = id; \
    float y = t; \
    tile[t] = t; \
    __syncthreads(); \
    _Pragma("unroll 1") for (int i = 0; i < ROUNDS; ++i) { __VA_ARGS__ } \
    data[id % WORDS] = x + y; \
}
LOOP(arithmetic, x = x * 1664525 + 1013904223; y = y * 0.5f + int(x >> 8);)
LOOP(divergent, if ((t + i) % 2) asm volatile("mad.lo.u32 %0,%0,3,1; xor.b32 %0,%0,5;" : "+r"(x)); else asm volatile("shr.u32 %0,%0,1; add.u32 %0,%0,7;" : "+r"(x));)
LOOP(global, x += data[(id + i * THREADS) % WORDS];)
LOOP(shared, x += tile[(t * 3 + i) % THREADS];)
LOOP(atomic, atomicAdd(&data[blockIdx.x % 1024 * 64 + (t + i) % 16], 1);)
extern "C" __global__ void idle(unsigned *) {}

int main(int argc, char **argv) {
    std::string kind = argv[1];
    int blocks = argc > 2 ? atoi(argv[2]) : 256;
    auto kernel = kind == "arithmetic" ? arithmetic : kind == "divergent" ? divergent : kind == "global" ? global
        : kind == "shared" ? shared : kind == "atomic" ? atomic : idle;
    unsigned *data;
    if (cudaMalloc(&data, 16ull << 30)) return 1;
    auto start = std::chrono::steady_clock::now();
    kernel<<<blocks, THREADS>>>(data);
    if (cudaDeviceSynchronize()) return 1;
    std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    printf("%lld %f\n", 1ll * blocks * THREADS / 32 * ROUNDS, took.count());
}
