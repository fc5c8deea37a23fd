// Values that pass through calls, shared memory, shuffles, copies and several launches.
#include <cstdio>

__device__ int total;

__device__ int twice(int x) {
    int doubled = 2 * x; // @twice
    return doubled;      // @return
}

__global__ void produce(const int *in, int *middle, int bias) {
    __shared__ int tile[64];
    int t = threadIdx.x, i = blockIdx.x * 64 + t; // @first
    tile[t] = twice(in[i]) + bias;                // @tile
    __syncthreads();                              // @barrier
    middle[i] = tile[63 - t];                     // @middle
}

__global__ void consume(const int *middle, int *out, const int *scale) {
    int i = blockIdx.x * 64 + threadIdx.x, steps[4]; // @index
    int own = middle[i];                             // @own
    int other = __shfl_xor_sync(~0u, own, 1);        // @shuffle
    int sum = 0;                                     // @zero
    for (int k = 0; k < 4; k++) {                    // @loop
        steps[k] = other * *scale;                   // @steps
        sum += steps[k];                             // @sum
    }
    out[i] = sum;                                    // @out
    if (i == 100) total = sum;                       // @total
    if (i == 100) printf("sum %d\n", sum);           // @print
}

__global__ void spoil(float *data) {
    float x = threadIdx.x;
    float ratio = (x - 3) / (x - 3); // @ratio
    data[threadIdx.x] = ratio;       // @spoilt
}

__global__ void spread(float *data) {
    float sum = 0;
    for (int k = 0; k < 2000; k++) sum += data[k % 32]; // @gather
    data[32 + threadIdx.x] = sum * 2;                   // @doubled
}

int main() {
    int host[128], *in, *middle, *out, *scale;
    float *data;
    for (int i = 0; i < 128; i++) host[i] = i;
    cudaMalloc(&in, sizeof host), cudaMalloc(&middle, sizeof host), cudaMalloc(&out, sizeof host), cudaMalloc(&data, 256);
    cudaMallocManaged(&scale, sizeof(int));
    cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
    produce<<<2, 64>>>(in, middle, 1000);
    for (int round = 1; round <= 2; round++) {
        *scale = round;
        consume<<<2, 64>>>(middle, out, scale);
        cudaDeviceSynchronize();
        fflush(stdout);
    }
    cudaMemset(out, 0, sizeof host);
    spoil<<<1, 32>>>(data);
    spread<<<1, 32>>>(data);
    cudaDeviceSynchronize();
    printf("scale %d\n", *scale);
}
