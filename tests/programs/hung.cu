// A kernel that hangs until a debugger sets `go`, and then computes a sum.
#include <cstdio>

__device__ volatile int go;

__global__ void hung(volatile int *state, int scale) {
    int own = threadIdx.x * scale;
    while (!go) state[0] = state[0] % 1000000 + 1; // @spin
    atomicAdd((int *)state + 1, own); // @sum
}

int main() {
    int *state;
    cudaMallocManaged(&state, 2 * sizeof(int));
    state[0] = state[1] = 0;
    hung<<<2, 64>>>(state, 3);
    while (*(volatile int *)state == 0) {}
    puts("hung");
    fflush(stdout);
    cudaError_t error = cudaDeviceSynchronize();
    printf("%s %d\n", cudaGetErrorName(error), state[1]);
}
