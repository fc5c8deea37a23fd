// beside graph|context: launches `add` while something else is going on. That is another thread's capture of a graph,
// or a slow kernel of another context that writes to the same allocation.
#include <atomic>
#include <cstdio>
#include <cuda.h>
#include <string>
#include <thread>

__global__ void add(int *data, int term) { data[threadIdx.x] += term; }

__global__ void slow_count(volatile int *count) {
    for (int round = 0; round < 20000; ++round) {
        __nanosleep(10000);
        *count = round + 1;
    }
}

static void beside_graph(int *data) {
    cudaStream_t own, captured;
    cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&captured, cudaStreamNonBlocking);
    cudaGraph_t graph;
    std::atomic<int> phase{0};
    std::thread capturer([&] {
        cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal);
        add<<<1, 32, 0, captured>>>(data, 100);
        phase = 1;
        while (phase != 2) std::this_thread::yield();
        printf("capture: %s\n", cudaGetErrorName(cudaStreamEndCapture(captured, &graph)));
    });
    while (phase != 1) std::this_thread::yield();
    add<<<1, 32, 0, own>>>(data, 1);
    add<<<1, 32, 0, own>>>(data, 2);
    phase = 2;
    capturer.join();
    cudaGraphExec_t instance;
    cudaGraphInstantiate(&instance, graph, 0);
    cudaGraphLaunch(instance, own);
}

static void beside_context() {
    int *data;
    cudaHostAlloc(&data, 256, cudaHostAllocPortable);
    for (int index = 0; index < 64; ++index) data[index] = 0;
    CUcontext other;
    cuCtxCreate(&other, nullptr, 0, 0);
    slow_count<<<1, 1>>>(data + 63);
    cuCtxPopCurrent(&other);
    add<<<1, 32>>>(data, 1);
    cudaDeviceSynchronize();
    cuCtxDestroy(other);
}

int main(int, char **argv) {
    int *data, first;
    cudaMalloc(&data, 128);
    cudaMemset(data, 0, 128);
    add<<<1, 32>>>(data, 10);
    cudaDeviceSynchronize();
    if (argv[1] == std::string("graph")) beside_graph(data);
    else beside_context();
    cudaDeviceSynchronize();
    add<<<1, 32>>>(data, 1000);
    const cudaError_t error = cudaMemcpy(&first, data, sizeof first, cudaMemcpyDeviceToHost);
    printf("%s %d\n", cudaGetErrorName(error), first);
}
