// Six more kinds of kernel, each beside a plain C++ loop. Usage: more [NAME]. Build with -O2 -arch=sm_80.
#include "twins.h"
#include <cuda_fp16.h>
#include <mma.h>

constexpr int RADIUS = 2, SIDE = 2 * RADIUS + 1;
__constant__ float weights[SIDE * SIDE];
__global__ void convolution(const float *in, float *out, int n) {
    __shared__ float tile[16 + 2 * RADIUS][16 + 2 * RADIUS];
    int left = blockIdx.x * 16 - RADIUS, top = blockIdx.y * 16 - RADIUS;
    for (int y = threadIdx.y; y < 16 + 2 * RADIUS; y += 16)
        for (int x = threadIdx.x; x < 16 + 2 * RADIUS; x += 16) tile[y][x] = in[min(max(top + y, 0), n - 1) * n + min(max(left + x, 0), n - 1)];
    __syncthreads();
    float sum = 0;
    for (int y = 0; y < SIDE; ++y)
        for (int x = 0; x < SIDE; ++x) sum += weights[y * SIDE + x] * tile[threadIdx.y + y][threadIdx.x + x];
    out[(top + RADIUS + threadIdx.y) * n + left + RADIUS + threadIdx.x] = sum;
}
bool convolutions() {
    const int n = 2048, rounds = 4;
    Twin<float> in(n * n, fraction), out(n * n), w(SIDE * SIDE, fraction);
    cudaMemcpyToSymbol(weights, w.host.data(), sizeof weights);
    auto sweep = [&] {
        for (int i = 0; i < n * n; ++i) {
            float sum = 0;
            for (int y = 0; y < SIDE; ++y)
                for (int x = 0; x < SIDE; ++x)
                    sum += w.host[y * SIDE + x] * in.host[std::clamp(i / n + y - RADIUS, 0, n - 1) * n + std::clamp(i % n + x - RADIUS, 0, n - 1)];
            out.host[i] = sum;
        }
    };
    return race("convolution", out, [&] { for (int r = 0; r < rounds; ++r) sweep(); },
                [&] { for (int r = 0; r < rounds; ++r) convolution<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(in.device, out.device, n); });
}

constexpr int RUN = 1024;
__host__ __device__ inline void order_pair(unsigned *keys, int pair, int size, int stride) {
    int low = 2 * pair - (pair & (stride - 1));
    unsigned a = keys[low], b = keys[low + stride];
    if ((a > b) == ((low & size) == 0)) keys[low] = b, keys[low + stride] = a;
}
__global__ void bitonic(unsigned *keys) {
    __shared__ unsigned own[RUN];
    keys += blockIdx.x * RUN;
    for (int i = threadIdx.x; i < RUN; i += RUN / 2) own[i] = keys[i];
    for (int size = 2; size <= RUN; size *= 2)
        for (int stride = size / 2; stride; stride /= 2) __syncthreads(), order_pair(own, threadIdx.x, size, stride);
    __syncthreads();
    for (int i = threadIdx.x; i < RUN; i += RUN / 2) keys[i] = own[i];
}
bool sorts() {
    const int runs = 2048;
    Twin<unsigned> keys(runs * RUN, scramble);
    return race("bitonic", keys, [&] {
        for (int run = 0; run < runs; ++run)
            for (int size = 2; size <= RUN; size *= 2)
                for (int stride = size / 2; stride; stride /= 2)
                    for (int pair = 0; pair < RUN / 2; ++pair) order_pair(&keys.host[run * RUN], pair, size, stride);
    }, [&] { bitonic<<<runs, RUN / 2>>>(keys.device); });
}

__host__ __device__ inline float call_price(float spot, float years) {
    const float strike = 10, rate = 0.02f, volatility = 0.3f;
    float spread = volatility * sqrtf(years), d = (logf(spot / strike) + (rate + volatility * volatility / 2) * years) / spread;
    return spot * erfcf(-d * 0.70710678f) / 2 - strike * expf(-rate * years) * erfcf((spread - d) * 0.70710678f) / 2;
}
__global__ void black_scholes(const float *spots, const float *years, float *prices, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) prices[i] = call_price(spots[i], years[i]);
}
bool options() {
    const int n = 1 << 23;
    Twin<float> spots(n, [](unsigned i) { return 5 + 25 * fraction(i); }), years(n, [](unsigned i) { return 0.25f + 9 * fraction(~i); }), prices(n);
    return race("black_scholes", prices, [&] { for (int i = 0; i < n; ++i) prices.host[i] = call_price(spots.host[i], years.host[i]); },
                [&] { black_scholes<<<1024, 128>>>(spots.device, years.device, prices.device, n); });
}

// Counts the random points that fall in a circle. They come from ten rounds of a counter-based generator.
__host__ __device__ inline int darts(unsigned thrower) {
    int hits = 0;
    for (unsigned dart = 0; dart < 256; ++dart) {
        unsigned x = dart, y = thrower, key = 1;
        for (int round = 0; round < 10; ++round, key += 0x9E3779B9) {
            unsigned long long product = 0xD256D193ull * x;
            x = unsigned(product >> 32) ^ key ^ y, y = unsigned(product);
        }
        float u = x * 0x1p-32f, v = y * 0x1p-32f;
        hits += u * u + v * v < 1;
    }
    return hits;
}
__global__ void monte_carlo(int *hits) { int i = blockIdx.x * 256 + threadIdx.x; hits[i] = darts(i); }
bool random_numbers() {
    const int n = 1 << 17;
    Twin<int> hits(n);
    return race("monte_carlo", hits, [&] { for (int i = 0; i < n; ++i) hits.host[i] = darts(i); }, [&] { monte_carlo<<<n / 256, 256>>>(hits.device); });
}

__global__ void reduction(const int *in, int *total, int n) {
    __shared__ int sums[256];
    int i = blockIdx.x * 1024 + threadIdx.x;
    sums[threadIdx.x] = in[i] + in[i + 256] + in[i + 512] + in[i + 768];
    for (int half = 128; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(total, sums[0]);
}
bool sums() {
    const int n = 1 << 22, rounds = 32;
    Twin<int> in(n, [](unsigned i) { return scramble(i) % 8; }), total(1);
    return race("reduction", total, [&] { for (int r = 0; r < rounds; ++r) for (int value : in.host) total.host[0] += value; },
                [&] { for (int r = 0; r < rounds; ++r) reduction<<<n / 1024, 256>>>(in.device, total.device, n); });
}

__global__ void tensor_cores(const __half *a, const __half *b, float *c, int n) {
    using namespace nvcuda::wmma;
    int row = (blockIdx.y * 4 + threadIdx.y) * 16, column = blockIdx.x * 16;
    fragment<matrix_a, 16, 16, 16, __half, row_major> left;
    fragment<matrix_b, 16, 16, 16, __half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0);
    for (int k = 0; k < n; k += 16) {
        load_matrix_sync(left, a + row * n + k, n);
        load_matrix_sync(right, b + k * n + column, n);
        mma_sync(sum, left, right, sum);
    }
    store_matrix_sync(c + row * n + column, sum, n, mem_row_major);
}
bool half_products() {
    const int n = 768;
    auto eighths = [](unsigned i) { return scramble(i) % 16 / 8.f; };
    Twin<__half> halves(n * n, eighths);
    Twin<float> a(n * n, eighths), c(n * n);
    return race("tensor_cores", c, [&] { for (int i = 0; i < n; ++i) for (int k = 0; k < n; ++k) for (int j = 0; j < n; ++j) c.host[i * n + j] += a.host[i * n + k] * a.host[k * n + j]; },
                [&] { tensor_cores<<<dim3(n / 16, n / 64), dim3(32, 4)>>>(halves.device, halves.device, c.device, n); });
}

int main(int, char **argv) {
    return run_cases({{"convolution", convolutions}, {"bitonic", sorts}, {"black_scholes", options}, {"monte_carlo", random_numbers}, {"reduction", sums}, {"tensor_cores", half_products}}, argv[1]);
}
