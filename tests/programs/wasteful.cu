// One kernel for each thing that a profile counts or advises on, with counts that are easy to work out.
// Usage: wasteful [LAUNCHES of `tick`] [fault]
#include <cstdio>
#include <cstdlib>

constexpr int BLOCKS = 64, THREADS = 64, COUNT = BLOCKS * THREADS;
struct Point { float x, y, z; };

__device__ __forceinline__ int own() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void fields(const Point *points, float *out) {
    float x = points[own()].x; // @fields
    out[own()] = x;
}

__global__ void shifted(const float *in, float *out) {
    float x = in[own() + 1]; // @shifted
    out[own()] = x;
}

__global__ void table(const int *in, int *out) {
    int own_table[16];
    for (int i = 0; i < 16; ++i) own_table[i] = i * threadIdx.x; // @table
    out[own()] = own_table[in[own()] & 15];
}

__global__ void doubles(float *values) {
    float x = values[own()];
    x = (((x * 0.1 + 0.2) * x + 0.3) * x + 0.4) * x; // @doubles
    values[own()] = x;
}

// Takes its work from a queue, so one block may do it all.
__global__ void queue(int *next, int *out) {
    for (int item; (item = atomicAdd(next, 1)) < COUNT;) out[item] = item; // @queue
}

__global__ void hungry(float *out) {
    __shared__ float much[11 << 10];
    much[threadIdx.x] = 1;
    __syncthreads();
    out[own()] = much[threadIdx.x ^ 1];
}

__global__ void tick(int *counter) { counter[threadIdx.x] += 1; }

int main(int argc, char **argv) {
    int ticks = argc > 1 ? atoi(argv[1]) : 3, *a, *b, last = 0;
    cudaMalloc(&a, 4 * COUNT * sizeof(int));
    cudaMalloc(&b, COUNT * sizeof(int));
    cudaMemset(a, 0, 4 * COUNT * sizeof(int));
    fields<<<BLOCKS, THREADS>>>((Point *)a, (float *)b);
    shifted<<<BLOCKS, THREADS>>>((float *)a, (float *)b);
    table<<<BLOCKS, THREADS>>>(a, b);
    doubles<<<BLOCKS, THREADS>>>((float *)b);
    hungry<<<BLOCKS, THREADS>>>((float *)b);
    queue<<<BLOCKS, THREADS>>>(a, b);
    for (int i = 0; i < ticks; ++i) tick<<<1, 32 * (1 + i % 2)>>>(argc > 2 ? nullptr : a + 64);
    cudaMemcpy(&last, b + COUNT - 1, sizeof last, cudaMemcpyDeviceToHost);
    printf("last %d\n", last);
}
