// Kernels with well-known faults of speed, and their cures. A mark names the line to change.
// Usage: profiled [N], N a multiple of 32. The matrices are N by N, and the sums are of as many numbers.
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int TILE = 32, ROWS = 8, THREADS = 256;

__global__ void transpose_naive(const float *in, float *out, int n) {
    int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
    for (int j = 0; j < TILE; j += ROWS) {
        float value = in[(y + j) * n + x];
        out[x * n + y + j] = value; // @transpose_naive
    }
}

template <int PADDING> __device__ __forceinline__ void transpose_by_tile(const float *in, float *out, int n) {
    __shared__ float tile[TILE][TILE + PADDING];
    int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
    for (int j = 0; j < TILE; j += ROWS)
        tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * n + x];
    __syncthreads();
    x = blockIdx.y * TILE + threadIdx.x, y = blockIdx.x * TILE + threadIdx.y;
    for (int j = 0; j < TILE; j += ROWS)
        out[(y + j) * n + x] = tile[threadIdx.x][threadIdx.y + j]; // @transpose_tiled
}

__global__ void transpose_tiled(const float *in, float *out, int n) { transpose_by_tile<0>(in, out, n); }
__global__ void transpose_padded(const float *in, float *out, int n) { transpose_by_tile<1>(in, out, n); }

__global__ void reduce_interleaved(const float *in, float *sums) {
    __shared__ float part[THREADS];
    unsigned t = threadIdx.x;
    part[t] = in[blockIdx.x * blockDim.x + t];
    __syncthreads();
    for (unsigned step = 1; step < blockDim.x; step *= 2) {
        if (t % (2 * step) == 0) // @reduce_interleaved
            part[t] += part[t + step];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = part[0];
}

__global__ void reduce_strided(const float *in, float *sums) {
    __shared__ float part[THREADS];
    unsigned t = threadIdx.x;
    part[t] = in[blockIdx.x * blockDim.x + t];
    __syncthreads();
    for (unsigned step = 1; step < blockDim.x; step *= 2) {
        unsigned i = 2 * step * t;
        if (i < blockDim.x)
            part[i] += part[i + step]; // @reduce_strided
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = part[0];
}

__global__ void reduce_sequential(const float *in, float *sums) {
    __shared__ float part[THREADS];
    unsigned t = threadIdx.x;
    part[t] = in[blockIdx.x * blockDim.x + t];
    __syncthreads();
    for (unsigned step = blockDim.x / 2; step > 0; step /= 2) {
        if (t < step)
            part[t] += part[t + step];
        __syncthreads(); // @reduce_sequential
    }
    if (t == 0) sums[blockIdx.x] = part[0];
}

__global__ void reduce_atomic(const float *in, float *sums) {
    float value = in[blockIdx.x * blockDim.x + threadIdx.x];
    atomicAdd(sums, value); // @reduce_atomic
}

int main(int argc, char **argv) {
    int n = argc > 1 ? atoi(argv[1]) : 256, count = n * n, wrong = 0;
    std::vector<float> in(count), out(count);
    double total = 0;
    for (int i = 0; i < count; ++i) total += in[i] = float(i % 7 - 3);
    float *from, *to;
    cudaMalloc(&from, count * sizeof(float));
    cudaMalloc(&to, count * sizeof(float));
    cudaMemcpy(from, in.data(), count * sizeof(float), cudaMemcpyHostToDevice);
    for (auto transpose : {transpose_naive, transpose_tiled, transpose_padded}) {
        cudaMemset(to, 0, count * sizeof(float));
        transpose<<<dim3(n / TILE, n / TILE), dim3(TILE, ROWS)>>>(from, to, n);
        cudaMemcpy(out.data(), to, count * sizeof(float), cudaMemcpyDeviceToHost);
        for (int i = 0; i < count; ++i) wrong += out[i] != in[i % n * n + i / n];
    }
    for (auto reduce : {reduce_interleaved, reduce_strided, reduce_sequential, reduce_atomic}) {
        cudaMemset(to, 0, count * sizeof(float));
        reduce<<<count / THREADS, THREADS>>>(from, to);
        cudaMemcpy(out.data(), to, count / THREADS * sizeof(float), cudaMemcpyDeviceToHost);
        double sum = 0;
        for (int i = 0; i < count / THREADS; ++i) sum += out[i];
        wrong += sum != total;
    }
    printf("%s, wrong %d\n", cudaGetErrorString(cudaGetLastError()), wrong);
    return wrong != 0;
}
