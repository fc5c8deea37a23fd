// Updates a graph from a second capture, and only the first has the overrun.
#include <cstdio>

__global__ void add(int *to, const int *from, int shift) { to[threadIdx.x] += from[threadIdx.x + shift]; }

int main() {
    int *to, *from, first = 0, ones[32];
    for (int &one : ones) one = 1;
    cudaMalloc(&to, sizeof ones), cudaMalloc(&from, sizeof ones), cudaMemset(to, 0, sizeof ones);
    cudaMemcpy(from, ones, sizeof ones, cudaMemcpyHostToDevice);
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaGraphExec_t runnable = nullptr;
    for (int shift : {1, 0}) {
        cudaGraph_t graph;
        cudaGraphExecUpdateResultInfo result;
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        add<<<1, 32, 0, stream>>>(to, from, shift);
        add<<<1, 32, 0, stream>>>(to, from, 0);
        cudaStreamEndCapture(stream, &graph);
        if (runnable) printf("update: %d\n", cudaGraphExecUpdate(runnable, graph, &result));
        else cudaGraphInstantiate(&runnable, graph, 0);
        cudaGraphLaunch(runnable, stream);
    }
    cudaMemcpy(&first, to, sizeof first, cudaMemcpyDeviceToHost);
    printf("%d\n", first);
}
