// One thread stops at a breakpoint that is part of the program.
#include <cstdio>

__global__ void count(int *total) {
    if (threadIdx.x == 37) __brkpt(); // @stop
    atomicAdd(total, 1);
}

int main() {
    int *total;
    cudaMallocManaged(&total, 4);
    *total = 0;
    count<<<1, 64>>>(total);
    if (cudaError_t error = cudaDeviceSynchronize()) return printf("%s\n", cudaGetErrorName(error)), 0;
    printf("%d\n", *total);
}
