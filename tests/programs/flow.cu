// Calls, inlining, templates, loops, divergence and a barrier, for the debugger to step through. It launches twice.
#include <cstdio>

__device__ __forceinline__ int square(int x) {
    int product = x * x; // @square
    return product;
}

__device__ int factorial(int n) {
    if (n <= 1)
        return 1; // @base
    return n * factorial(n - 1);
}

template <class T> __device__ __noinline__ T halve(T x) {
    return x / 2;
}

__global__ void walk(int *out, int rounds) {
    __shared__ int exchange[64];
    int t = threadIdx.x; // @first
    int total = square(t + 2); // @inline
    total += factorial(3); // @call
    for (int i = 0; i < rounds; ++i) {
        int part = halve(i * 4); // @loop
        total += part;
    }
    if (t % 32 < 8)
        total += 100; // @then
    else
        total += halve(3.0f); // @else
    exchange[t] = total; // @joined
    __syncthreads(); // @barrier
    atomicAdd(&out[blockIdx.x], exchange[63 - t]); // @after
}

int main() {
    int *out;
    cudaMallocManaged(&out, 200 * sizeof(int));
    cudaMemset(out, 0, 200 * sizeof(int));
    walk<<<200, 64>>>(out, 3);
    walk<<<2, 64>>>(out, 1);
    cudaDeviceSynchronize();
    printf("%d %d\n", out[0], out[199]);
}
