// Two kernels that need each other, in two streams. Before them, a call that fails.
#include <cstdio>

__global__ void ping(volatile int *flags, int serve) {
    flags[0] = serve;
    while (!flags[1]) {}
    flags[2] = 1;
}

__global__ void pong(volatile int *flags) {
    while (!flags[0]) {}
    int answer = flags[0] + 1;
    flags[1] = answer; // @answer
}

int main() {
    int *flags, result = 0;
    cudaMalloc(&flags, 3 * sizeof(int));
    cudaMemset(flags, 0, 3 * sizeof(int));
    cudaError_t refused = cudaSetDevice(99);
    cudaStream_t streams[2];
    for (auto &stream : streams) cudaStreamCreate(&stream);
    // Loading a kernel waits for those that run, so both are loaded first.
    cudaFuncAttributes attributes;
    cudaFuncGetAttributes(&attributes, ping);
    cudaFuncGetAttributes(&attributes, pong);
    ping<<<1, 32, 0, streams[0]>>>(flags, 41);
    pong<<<1, 1, 0, streams[1]>>>(flags);
    cudaMemcpy(&result, flags + 1, sizeof result, cudaMemcpyDeviceToHost);
    printf("%s %d\n", cudaGetErrorName(refused), result);
}
