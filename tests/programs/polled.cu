// Each of 32 warps calls `pass` 10 times, while another thread of the host keeps waiting for an idle stream.
#include <atomic>
#include <cstdio>
#include <thread>

__device__ __noinline__ void pass(int *total) {
    atomicAdd(total, 1);
}

__global__ void count(int *total, int rounds) {
    for (int round = 0; round < rounds; ++round) pass(total);
}

int main() {
    int *total, result = 0;
    cudaMalloc(&total, sizeof *total);
    cudaMemset(total, 0, sizeof *total);
    cudaStream_t idle;
    cudaStreamCreateWithFlags(&idle, cudaStreamNonBlocking);
    std::atomic<bool> is_done{false};
    std::thread waiter([&] {
        while (!is_done) cudaStreamSynchronize(idle);
    });
    count<<<32, 1>>>(total, 10);
    cudaDeviceSynchronize();
    is_done = true;
    waiter.join();
    cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost);
    printf("total %d\n", result);
}
