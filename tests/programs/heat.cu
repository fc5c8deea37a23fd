// Many launches that change memory in every way, for long enough to need many checkpoints.
#include <cstdio>
#include <cstdlib>
// Not a call, so that the kernel's variables are in scope at every instruction before the store.
#define SHUFFLED(x) ({ unsigned y; asm volatile("activemask.b32 %0; shfl.sync.bfly.b32 %0, %1, 0, 31, %0;" : "=&r"(y) : "r"(x)); y; })
constexpr int N = 4096;

__global__ void diffuse(const unsigned *in, unsigned *out, unsigned *gain, unsigned *hits, int rounds) {
    __shared__ unsigned tile[128];
    int t = threadIdx.x, i = blockIdx.x * 128 + t;
    unsigned value = in[i] * *gain + i;
    for (int round = 0; round < rounds; round++) {
        tile[t] = value;
        __syncthreads();
        if (value & 1) value += tile[(t + 1) % 128];
        else value ^= SHUFFLED(value) >> 3;
        __syncthreads();
    }
    out[i] = value + atomicAdd(hits, 1); // @store
}

int main(int argc, char **argv) {
    unsigned *buffers[2], *gain, *hits, host[N] = {1, 2, 3};
    cudaMalloc(&buffers[0], sizeof host), cudaMalloc(&buffers[1], sizeof host);
    cudaMallocManaged(&gain, 4), cudaMallocManaged(&hits, 4);
    cudaMemcpy(buffers[0], host, sizeof host, cudaMemcpyHostToDevice);
    for (int step = 0; step < 12; step++) {
        *gain = step + *hits;
        diffuse<<<N / 128, 128>>>(buffers[step % 2], buffers[1 - step % 2], gain, hits, argc > 1 ? atoi(argv[1]) : 30);
        cudaFree(buffers[step % 2]);
        cudaMalloc(&buffers[step % 2], sizeof host);
        cudaMemset(buffers[step % 2], step, sizeof host);
    }
    cudaMemcpy(host, buffers[0], sizeof host, cudaMemcpyDeviceToHost);
    printf("%u hits\n", *hits);
}
