// One host thread waits for a kernel, which ends only once another thread has made its first CUDA call.
#include <cstdio>
#include <thread>

__global__ void wait_for(volatile int *flag) {
    while (!*flag) {}
}
__global__ void raise_flag(volatile int *flag) { *flag = 1; }

int main() {
    int *flag;
    cudaMalloc(&flag, 4), cudaMemset(flag, 0, 4), cudaDeviceSynchronize();
    cudaStream_t first, second;
    cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    std::thread helper([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(300));
        raise_flag<<<1, 1, 0, second>>>(flag);
    });
    wait_for<<<1, 1, 0, first>>>(flag);
    printf("%s\n", cudaGetErrorName(cudaStreamSynchronize(first)));
    helper.join();
}
