// Kernels that launch kernels. Needs -rdc=true.
#include <cstdio>

struct Wide {
    char tag;
    double weight;
};

__device__ int order[16], count;

__global__ void note(int step) { order[count++] = step; }

__global__ void fill(int *values, Wide wide, short base) {
    extern __shared__ int staged[];
    staged[threadIdx.x] = base + blockIdx.x * 100 + threadIdx.x;
    __syncthreads();
    values[blockIdx.x * blockDim.x + threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x] * wide.weight + wide.tag; // @fill
}

__global__ void spread(int *values) {
    cudaStream_t own;
    cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking);
    fill<<<2, 4, 4 * sizeof(int), own>>>(values + 8 * threadIdx.x, Wide{3, 2}, 1000 * threadIdx.x); // @spread
    cudaStreamDestroy(own);
}

// A tail launch waits for all else that its parent began, and a stream waits for a kernel's descendants.
__global__ void descend(int depth) {
    note<<<1, 1, 0, cudaStreamTailLaunch>>>(30 + depth);
    note<<<1, 1>>>(10 + depth);
    if (depth < 2) descend<<<1, 1>>>(depth + 1);
    note<<<1, 1>>>(20 + depth);
}

__global__ void tree(int *leaves, int depth) {
    if (depth == 0) atomicAdd(leaves, 1);
    else tree<<<1, 3, 0, cudaStreamFireAndForget>>>(leaves, depth - 1);
}

__global__ void copy(int *values) {
    cudaEvent_t event;
    cudaStream_t first, second;
    cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    fill<<<1, 4, 4 * sizeof(int), first>>>(values, Wide{0, 1}, 50);
    cudaEventRecord(event, first);
    cudaStreamWaitEvent(second, event, 0);
    cudaMemcpyAsync(values + 4, values, 4 * sizeof(int), cudaMemcpyDeviceToDevice, second);
    cudaMemsetAsync(values, 0, 2 * sizeof(int), second);
    cudaEventDestroy(event);
}

__global__ void errors(int *codes) {
    int *own = codes + 4 * threadIdx.x;
    note<<<1, threadIdx.x == 1 ? 2000 : 1>>>(0);
    own[0] = cudaPeekAtLastError();
    own[1] = cudaGetLastError();
    own[2] = cudaGetLastError();
    int *block, device = -1;
    own[3] = cudaMalloc(&block, 64);
    own[3] += cudaFree(block) + cudaGetDevice(&device);
    own[3] += device;
}

void show(const char *name, const int *on_device, int size) {
    int values[32];
    cudaMemcpy(values, on_device, size * sizeof(int), cudaMemcpyDeviceToHost);
    printf("%s:", name);
    for (int i = 0; i < size; i++) printf(" %d", values[i]);
    printf("\n");
}

int main() {
    int *values, *steps;
    cudaMalloc(&values, 32 * sizeof(int));
    spread<<<1, 3>>>(values);
    show("spread", values, 24);
    descend<<<1, 1>>>(0);
    cudaGetSymbolAddress((void **)&steps, order);
    show("order", steps, 9);
    cudaMemset(values, 0, sizeof(int));
    tree<<<1, 1>>>(values, 4);
    show("leaves", values, 1);
    copy<<<1, 1>>>(values);
    show("copied", values, 8);
    errors<<<1, 2>>>(values);
    show("errors", values, 8);
}
