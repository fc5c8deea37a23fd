// Each kernel has one thing that PTX leaves open, so a replay may differ from the hardware; `exact` has none.
#include <vector>

constexpr int N = 1024;

__global__ void exact(const float *x, float *y) { y[threadIdx.x] = __fmaf_rn(x[threadIdx.x], sqrtf(x[threadIdx.x]), 1 / x[threadIdx.x]); }
__global__ void approximate(const float *x, float *y) { y[threadIdx.x] = exp2f(x[threadIdx.x]); }
__global__ void atomics(const float *x, float *y) { atomicAdd(y, x[blockIdx.x * blockDim.x + threadIdx.x]); }

__global__ void fused(const float *x, float *y) {
    asm("{ .reg .f32 t; mul.f32 t, %1, %1; add.f32 %0, t, %1; }" : "=f"(y[threadIdx.x]) : "f"(x[threadIdx.x]));
}

int main() {
    std::vector<float> inputs(N);
    for (int i = 0; i < N; i++) inputs[i] = 1 + i / 301.0f;
    float *x, *y;
    cudaMalloc(&x, N * sizeof(float));
    cudaMalloc(&y, N * sizeof(float));
    cudaMemcpy(x, inputs.data(), N * sizeof(float), cudaMemcpyHostToDevice);
    exact<<<1, N>>>(x, y);
    approximate<<<1, N>>>(x, y);
    atomics<<<N / 32, 32>>>(x, y);
    fused<<<1, N>>>(x, y);
    return cudaDeviceSynchronize() != cudaSuccess;
}
