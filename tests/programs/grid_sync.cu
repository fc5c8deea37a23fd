// Synchronises a grid as numba does. Each round moves all values on by one block.
#include <cstdio>

__managed__ int values[4][5];

__global__ void rotate() {
    values[0][blockIdx.x] = blockIdx.x;
    for (int round = 1; round < 4; ++round) {
        cudaCGSynchronize(cudaCGGetIntrinsicHandle(cudaCGScopeGrid), 0);
        values[round][blockIdx.x] = values[round - 1][(blockIdx.x + 1) % 5];
    }
}

int main() {
    cudaLaunchCooperativeKernel((void *)rotate, 5, 64, nullptr);
    cudaDeviceSynchronize();
    for (int value : values[3]) printf("%d", value);
    puts("");
}
