// One mistake for each argument. `// FAULT name` marks the lines that its report may begin at.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cmath>

__global__ void fill(int *data, int value) { data[blockIdx.x * blockDim.x + threadIdx.x] = value; } // FAULT freed streams free_early

__global__ void shared_neighbour(int *data) {
    __shared__ int first[64], second[64];
    first[threadIdx.x] = second[threadIdx.x] = 1;
    __syncthreads();
    data[threadIdx.x] = first[threadIdx.x + 1] + second[63 - threadIdx.x]; // FAULT shared_neighbour
}

__device__ __noinline__ void count_up(int *into, int count) {
    for (int i = 0; i < count; i++) into[i] = i; // FAULT local_neighbour
}

__global__ void local_neighbour(int *data, int count) {
    int first[8], second[8];
    count_up(second, 8);
    count_up(first, count);
    data[threadIdx.x] = first[threadIdx.x % 8] + second[threadIdx.x % 8];
}

__global__ void unwritten_shared(int *data) {
    __shared__ int tile[64];
    if (threadIdx.x < 63) tile[threadIdx.x] = 1;
    __syncthreads();
    data[threadIdx.x] = tile[63 - threadIdx.x]; // FAULT unwritten_shared
}

__global__ void unwritten_local(int *data, int count) {
    int values[8];
    for (int i = 0; i < count; i++) values[i] = i;
    data[threadIdx.x] = values[threadIdx.x % 8] + 1; // FAULT unwritten_local
}

__global__ void unwritten_counter(int *counter) { atomicAdd(counter, 1); } // FAULT unwritten_counter

__global__ void unwritten_printed(int *data) { printf("%d\n", data[0]); } // FAULT unwritten_printed

__global__ void sample(int *data, cudaTextureObject_t texture) {
    int x, y, z, w;
    asm("tex.1d.v4.s32.s32 {%0, %1, %2, %3}, [%4, {%5}];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(texture), "r"(threadIdx.x)); // FAULT unwritten_texel texel_race
    data[threadIdx.x] = x;
}

__global__ void lockstep(int *data) {
    __shared__ volatile int sums[64];
    int t = threadIdx.x;
    sums[t] = t;
    __syncthreads();
    if (t < 32)
        for (int step = 32; step > 0; step /= 2) sums[t] += sums[t + step]; // FAULT lockstep
    if (t == 0) data[0] = sums[0];
}

__global__ void lost_update(int *data) {
    if (threadIdx.x == 0) data[0] += 1; // FAULT lost_update
}

__global__ void late_reset(int *data) {
    if (threadIdx.x + blockIdx.x == 0) data[0] = 0; // FAULT late_reset
    __syncthreads();
    atomicAdd(data, 1); // FAULT late_reset
}

__global__ void block_atomic(int *data) { atomicAdd_block(data, 1); } // FAULT block_atomic

__global__ void weak_flag(int *data, volatile int *flag, bool fences_block) {
    if (blockIdx.x == 0) {
        data[0] = 7; // FAULT no_fence block_fence
        if (fences_block) __threadfence_block();
        *flag = 1;
    } else {
        while (*flag == 0) {}
        __threadfence();
        data[1] = data[0]; // FAULT no_fence block_fence
    }
}

__global__ void skipped_barrier(int *data) {
    int value = data[threadIdx.x];
    if (value + threadIdx.x < 40) {
        data[64 + threadIdx.x] = 1;
        __syncthreads(); // FAULT skipped_barrier
    }
    data[threadIdx.x] = value + 1;
}

__global__ void masks(int *data, unsigned low, unsigned high) {
    data[threadIdx.x] = __ballot_sync(threadIdx.x < 16 ? low : high, threadIdx.x & 1); // FAULT left_out unequal_masks
}

__global__ void absent_lanes(int *data) {
    int value = data[threadIdx.x];
    if (threadIdx.x < 20) value = __any_sync(~0u, value); // FAULT absent_lanes
    data[threadIdx.x] = value;
}

__global__ void absent_source(int *data) {
    if (threadIdx.x >= 20) return;
    data[threadIdx.x] = __shfl_down_sync(0xFFFFF, data[threadIdx.x], 8); // FAULT absent_source
}

__global__ void root(float *data, float x) { data[0] = sqrtf(x); } // FAULT nan_root

int main(int, char **argv) {
    auto is = [&](const char *name) { return !strcmp(argv[1], name); };
    int *data, *fresh, host[4096] = {};
    cudaStream_t streams[2];
    for (auto &stream : streams) cudaStreamCreate(&stream);
    cudaMalloc(&data, 4096);
    cudaMalloc(&fresh, 4096); // FAULT leak
    cudaMemset(data, 0, 4096);
    cudaDeviceSynchronize();

    if (is("shared_neighbour")) shared_neighbour<<<1, 64>>>(data);
    if (is("local_neighbour")) local_neighbour<<<1, 64>>>(data, 9);
    if (is("unwritten_shared")) unwritten_shared<<<1, 64>>>(data);
    if (is("unwritten_local")) unwritten_local<<<1, 64>>>(data, 7);
    if (is("unwritten_counter")) unwritten_counter<<<2, 64>>>(fresh);
    if (is("unwritten_printed")) unwritten_printed<<<1, 1>>>(fresh);
    if (is("unwritten_copy")) cudaMemcpy(host, fresh, 64, cudaMemcpyDeviceToHost); // FAULT unwritten_copy
    if (is("unwritten_texel") || is("texel_race")) {
        cudaResourceDesc resource{cudaResourceTypeLinear};
        resource.res.linear = {fresh, cudaCreateChannelDesc<int>(), 4096};
        cudaTextureDesc description{};
        cudaTextureObject_t texture;
        cudaCreateTextureObject(&texture, &resource, &description, nullptr);
        if (is("texel_race")) fill<<<1, 32, 0, streams[0]>>>(fresh, 1);
        sample<<<1, 32, 0, streams[1]>>>(data, texture);
    }
    if (is("lockstep")) lockstep<<<1, 64>>>(data);
    if (is("lost_update")) lost_update<<<4, 32>>>(data);
    if (is("late_reset")) late_reset<<<4, 32>>>(data);
    if (is("block_atomic")) block_atomic<<<2, 32>>>(data);
    if (is("no_fence") || is("block_fence")) weak_flag<<<2, 1>>>(data, data + 9, is("block_fence"));
    if (is("skipped_barrier")) skipped_barrier<<<1, 64>>>(data);
    if (is("left_out")) masks<<<1, 32>>>(data, 0xFFFF, 0xFFFF);
    if (is("unequal_masks")) masks<<<1, 32>>>(data, ~0u, 0xFFFF0000);
    if (is("absent_lanes")) absent_lanes<<<1, 32>>>(data);
    if (is("absent_source")) absent_source<<<1, 32>>>(data);
    if (is("nan_root")) root<<<1, 1>>>((float *)data, -1);
    if (is("streams"))
        for (int i = 0; i < 2; i++) fill<<<2, 32, 0, streams[i]>>>(data, i + 1);
    if (is("freed") || is("free_early")) {
        int *pooled;
        cudaMallocAsync(&pooled, 256, streams[0]);
        if (is("free_early")) fill<<<2, 32, 0, streams[0]>>>(pooled, 1);
        cudaFreeAsync(pooled, streams[is("free_early")]); // FAULT free_early
        if (is("freed")) fill<<<2, 32, 0, streams[0]>>>(pooled, 1);
    }
    if (is("long_copy")) cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice); // FAULT long_copy
    if (is("inner_free")) cudaFree(data + 1); // FAULT inner_free
    if (is("ignored")) cudaSetDevice(9); // FAULT ignored
    cudaDeviceSynchronize();
    cudaFree(data);
    if (is("double_free")) cudaFree(data); // FAULT double_free
    if (!is("leak")) cudaFree(fresh);
}
