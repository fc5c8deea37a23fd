// Writes through a wild pointer two calls deep, with a value in every kind of memory. The source of the core dump.
#include <cstdio>

struct Range { int first, last; };
__constant__ int weights[3] = {10, 20, 30};
__device__ double bias = 0.25;

__device__ __noinline__ void put(int *target, int value) {
    *target = value; // @store
    __threadfence();
    target[1] = value;
}

__device__ __noinline__ int spread(int *data, const Range &range, int t) {
    int width = range.last - range.first;
    put(t == 37 ? nullptr : data + 64 + 2 * t, width); // @put
    return width + t;
}

__global__ void crash(int *data, int scale) {
    __shared__ int tile[64];
    int t = threadIdx.x;
    tile[t] = t * scale;
    data[t] = 100 + t;
    Range range = {t, 2 * t + weights[1]};
    __syncthreads();
    int sum = spread(data, range, t); // @spread
    __syncthreads();
    data[t] = sum + tile[63 - t] + range.first + bias + scale;
}

int main() {
    int *data;
    cudaMalloc(&data, 256 * sizeof(int));
    crash<<<1, 64>>>(data, 3);
    cudaError_t error = cudaDeviceSynchronize();
    puts(cudaGetErrorName(error));
    return error != cudaSuccess;
}
