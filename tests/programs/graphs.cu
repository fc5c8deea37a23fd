// Graphs, capture, pools and registered memory.
#include "check.h"
#include <cstdlib>
#include <thread>
#include <vector>

__global__ void blend(int *values, int factor, int term) { values[threadIdx.x] = values[threadIdx.x] * factor + term; }
void note(void *values) { printf("host sees %d\n", *(int *)values); }

int main() {
    int *values, *seen, factor = 3, term = 1;
    cudaMalloc(&values, 128), cudaMallocHost(&seen, 128);
    cudaStream_t first, second;
    cudaStreamCreate(&first), cudaStreamCreate(&second);
    cudaEvent_t fork, join;
    cudaEventCreate(&fork), cudaEventCreate(&join);
    cudaGraph_t graph, outer;
    cudaGraphExec_t ready, unchanged;
    cudaStreamCaptureStatus status;
    size_t count;

    cudaMemset(values, 0, 128);
    SHOW(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    blend<<<1, 32, 0, first>>>(values, 2, 5);
    cudaEventRecord(fork, first), cudaStreamWaitEvent(second, fork);
    cudaStreamIsCapturing(second, &status);
    blend<<<1, 32, 0, second>>>(values, 10, 0);
    cudaEventRecord(join, second), cudaStreamWaitEvent(first, join);
    cudaMemcpyAsync(seen, values, 128, cudaMemcpyDeviceToHost, first);
    cudaLaunchHostFunc(first, note, seen);
    SHOW(cudaStreamEndCapture(first, &graph));
    cudaGraphGetNodes(graph, nullptr, &count);
    printf("status %d, %zu nodes\n", status, count);
    SHOW(cudaGraphInstantiate(&ready, graph, 0));
    for (int i = 0; i < 2; ++i) cudaGraphLaunch(ready, first);
    cudaStreamSynchronize(first);

    // Nodes are added out of their order.
    cudaGraphCreate(&outer, 0);
    cudaGraphNode_t child, kernel, fill;
    void *arguments[] = {&values, &factor, &term};
    cudaKernelNodeParams launch = {(void *)blend, 1, 32, 0, arguments};
    cudaMemsetParams pattern = {values, 0, 0x102, 4, 32, 1};
    cudaGraphAddChildGraphNode(&child, outer, nullptr, 0, graph);
    cudaGraphAddMemsetNode(&fill, outer, nullptr, 0, &pattern);
    cudaGraphAddKernelNode(&kernel, outer, &fill, 1, &launch);
#if CUDART_VERSION >= 13000
    cudaGraphAddDependencies(outer, &kernel, &child, nullptr, 1);
#else
    cudaGraphAddDependencies(outer, &kernel, &child, 1);
#endif
    term = 1000;
    cudaGraphInstantiate(&unchanged, outer, 0);
    SHOW(cudaGraphInstantiate(&ready, outer, 0));
    SHOW(cudaGraphExecKernelNodeSetParams(ready, kernel, &launch));
    cudaGraphLaunch(unchanged, first);
    cudaGraphLaunch(ready, first);
    cudaStreamSynchronize(first);
    SHOW(cudaGraphExecDestroy(ready));

    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    SHOW(cudaStreamSynchronize(first));
    SHOW(cudaMemsetAsync(values, 0, 4, first));
    SHOW(cudaStreamEndCapture(first, &graph));
    SHOW(cudaStreamEndCapture(first, &graph));
    SHOW(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));

    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    int *brief;
    cudaMallocAsync(&brief, 128, first);
    cudaMemsetAsync(brief, 1, 128, first);
    blend<<<1, 32, 0, first>>>(brief, 2, 0);
    cudaMemcpyAsync(seen, brief, 128, cudaMemcpyDeviceToHost, first);
    cudaFreeAsync(brief, first);
    cudaStreamEndCapture(first, &graph);
    cudaGraphInstantiate(&ready, graph, 0);
    for (int i = 0; i < 2; ++i) SHOW(cudaGraphLaunch(ready, first));
    cudaStreamSynchronize(first);
    note(seen);

    cudaMemPool_t pool;
    uint64_t threshold = 12345;
    SHOW(cudaDeviceGetDefaultMemPool(&pool, 0));
    SHOW(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    SHOW(cudaMallocFromPoolAsync(&brief, 128, pool, first));
    SHOW(cudaFreeAsync(brief, first));

    int *own = (int *)malloc(9000) + 3, *mapped;
    own[0] = 7;
    SHOW(cudaHostRegister(own, 8000, cudaHostRegisterMapped));
    SHOW(cudaHostRegister(own, 8000, cudaHostRegisterMapped));
    SHOW(cudaHostGetDevicePointer(&mapped, own, 0));
    blend<<<1, 32>>>(mapped, 2, 1);
    cudaDeviceSynchronize();
    note(own);
    SHOW(cudaHostUnregister(own));
    SHOW(cudaHostUnregister(own));
    note(own);

    std::vector<std::thread> threads;
    cudaMemset(values, 0, 128);
    cudaDeviceSynchronize();
    for (int i = 0; i < 4; ++i)
        threads.emplace_back([=] {
            for (int round = 0; round < 50; ++round) blend<<<1, 1, 0, cudaStreamPerThread>>>(values + i, 1, i);
            cudaStreamSynchronize(cudaStreamPerThread);
        });
    for (auto &thread : threads) thread.join();
    cudaMemcpy(seen, values, 16, cudaMemcpyDeviceToHost);
    printf("%d %d %d %d\n", seen[0], seen[1], seen[2], seen[3]);
}
