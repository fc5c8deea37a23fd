// Launches that reach memory in every way that a recording must follow. With an argument, the last one faults.
#include <cooperative_groups.h>
#include <cstdio>

constexpr int N = 256;

struct Node {
    const Node *next;
    const int *value;
};

__device__ int total;
__device__ int spare = 1000;
__constant__ int weights[4];
__managed__ int rounds;

__global__ void fill(int *values, int step) {
    values[threadIdx.x] = threadIdx.x * step; // @fill
}

__global__ void walk(const Node *node, int *sums) {
    int sum = 0;
    for (int hop = 0; node; hop++) {
        sum += *node->value * weights[hop]; // @hop
        node = node->next;
    }
    sums[threadIdx.x] = sum + threadIdx.x + rounds; // @sum
    atomicAdd(&total, sum);
}

__global__ void reverse(int *values) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, other = values[N - 1 - i];
    cooperative_groups::this_grid().sync();
    values[i] = other;
}

__global__ void report(const int *values, long index) {
    printf("total %d, value %d\n", total, values[index]); // @report
}

int main(int argc, char **) {
    int *values, *pinned, *sums, *unused, *of_spare, scale[4] = {1, 10, 100};
    Node *nodes[3];
    cudaMalloc(&values, N * sizeof(int));
    cudaMalloc(&unused, 1 << 20);
    cudaMemset(unused, 1, 1 << 20);
    cudaMallocHost(&pinned, sizeof(int));
    cudaMallocAsync(&sums, 32 * sizeof(int), 0);
    cudaGetSymbolAddress((void **)&of_spare, spare);
    cudaMemcpyToSymbol(weights, scale, sizeof scale);
    const int *targets[3] = {values + 7, pinned, of_spare};
    for (int i = 2; i >= 0; i--) {
        Node node = {i == 2 ? nullptr : nodes[i + 1], targets[i]};
        cudaMalloc(&nodes[i], sizeof node);
        cudaMemcpy(nodes[i], &node, sizeof node, cudaMemcpyHostToDevice);
    }
    for (int round = 1; round <= 3; round++) {
        *pinned = round;
        rounds = round;
        fill<<<1, N>>>(values, round);
        walk<<<1, 32>>>(nodes[0], sums);
        cudaDeviceSynchronize();
    }
    void *arguments[] = {&values};
    cudaLaunchCooperativeKernel((void *)reverse, 2, N / 2, arguments);
    report<<<1, 1>>>(values, argc > 1 ? 1L << 44 : 0);
    return cudaDeviceSynchronize() != cudaSuccess;
}
