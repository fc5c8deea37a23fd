// Device data that the host's code names too, and values that `why` must count and show in their own types.
#include <cstdio>
#include <cuda_bf16.h>

struct Point {
    int x, y;
    double weight;
};

__device__ int counter = 5;
__device__ Point corners[3];
__constant__ float weights[3];
__managed__ int shared_total;

__device__ void first() {
    __shared__ int tile[4];
    tile[threadIdx.x] = 99;
}

__device__ void second(int *out) { __shared__ int tile[2]; // @second
    tile[threadIdx.x % 2] = 55;
    out[4] = tile[0];
}

__global__ void squares(int *out, Point *points, __nv_bfloat16 *small) {
    int t = threadIdx.x;
    first();
    second(out);
    out[t] = t * t;
    points[t].y = -t;
    corners[t % 3].y = -7;
    *small = 3.25f;
    if (t == 0) counter = shared_total = 42;
    __syncthreads();
    int below = points[3].y;
    int sum = below + corners[2].y;
    out[5] = sum; // @sum
}

void shadow(int counter) {
    printf("%d\n", counter); // @shadow
}

int main() {
    int *raw, last = 2;
    Point *points;
    __nv_bfloat16 *small;
    float given[3] = {0.5f, 1.5f, 2.5f};
    cudaMalloc(&raw, 24);
    cudaMalloc(&points, 4 * sizeof(Point));
    cudaMalloc(&small, 2);
    cudaMemcpyToSymbol(weights, given, sizeof given);
    squares<<<1, 4>>>(raw, points, small);
    cudaDeviceSynchronize();
    shared_total += last;
    shadow(7); // @done
}
