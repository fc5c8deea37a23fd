// late_fault HOW [WAITS]: makes a bad store just before a thread's exit, and learns of the kernel's end in the way
// that HOW names. Before that, it waits for WAITS correct launches. With "none" for HOW, there is no bad store.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <unistd.h>

__global__ void scatter(int *data, long distance) {
    data[blockIdx.x == 0 && threadIdx.x == 37 ? distance : threadIdx.x] = 1; // @store
}

int main(int argc, char **argv) {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    const std::string how = argv[1];
    const int waits = argc > 2 ? atoi(argv[2]) : 0;
    int *data;
    cudaMalloc(&data, 256);
    cudaEvent_t event;
    cudaEventCreate(&event);

    const auto start = std::chrono::steady_clock::now();
    for (int count = 0; count < waits; ++count) {
        scatter<<<1, 64>>>(data, 0);
        cudaDeviceSynchronize();
    }
    if (how == "none") {
        printf("waits_s %.6f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
        return 0;
    }

    scatter<<<how == "buried" ? 100000 : 1, 64>>>(data, 1L << 36);
    cudaError_t error = cudaSuccess;
    if (how == "device") error = cudaDeviceSynchronize();
    if (how == "stream") error = cudaStreamSynchronize(0);
    if (how == "launch") error = cudaGetLastError();
    if (how == "copy") {
        int first;
        error = cudaMemcpy(&first, data, sizeof first, cudaMemcpyDeviceToHost);
    }
    if (how == "poll") {
        cudaEventRecord(event);
        do error = cudaEventQuery(event);
        while (error == cudaErrorNotReady);
    }
    if (how == "buried") {
        for (int count = 0; count < 100; ++count) scatter<<<1000, 64>>>(data, 0);
        error = cudaDeviceSynchronize();
    }
    if (how == "exit" || how == "reset") {
        usleep(100000);
        return how == "reset" ? cudaDeviceReset() : 0;
    }
    printf("the program sees %s\n", cudaGetErrorName(error));
}
