// Code that looks risky and is right. `check` must find nothing here but the one note.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cstdio>
#include <cuda/atomic>
namespace cg = cooperative_groups;

__global__ void last_block(const int *in, int *partial, unsigned *ticket, int *total) {
    __shared__ int sums[64];
    __shared__ bool is_last;
    int t = threadIdx.x;
    sums[t] = in[blockIdx.x * 64 + t];
    __syncthreads();
    for (int step = 32; step > 0; step /= 2) {
        int other = t < step ? sums[t + step] : 0;
        __syncwarp();
        if (t < step) sums[t] += other;
        __syncwarp();
    }
    if (t == 0) {
        partial[blockIdx.x] = sums[0];
        __threadfence();
        is_last = atomicInc(ticket, gridDim.x) == gridDim.x - 1;
    }
    __syncthreads();
    if (is_last) __threadfence();
    if (is_last && t < gridDim.x) atomicAdd(total, partial[t]);
    if (is_last && t == 33) *ticket = 0;
}

__global__ void locked(int *lock, int *total) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(lock, 0);
}

// Each block waits for the one before. All threads fence, and one raises the flag.
__global__ void chain(int *data, volatile int *flags) {
    if (blockIdx.x > 0 && threadIdx.x == 0) {
        while (flags[blockIdx.x - 1] == 0) {}
        __threadfence();
    }
    __syncthreads();
    data[blockIdx.x * 64 + threadIdx.x] = blockIdx.x > 0 ? data[blockIdx.x * 64 - 1 - threadIdx.x] + 1 : 0;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) flags[blockIdx.x] = 1;
}

__global__ void released(int *data, int *word) {
    cuda::atomic_ref<int, cuda::thread_scope_device> flag(*word);
    if (blockIdx.x == 1) {
        data[0] = 5;
        flag.store(1, cuda::memory_order_release);
    } else {
        while (flag.load(cuda::memory_order_acquire) == 0) {}
        data[1] = data[0];
    }
}

__global__ void own_atomic(unsigned *highest) {
    unsigned old = *highest, assumed;
    do {
        assumed = old;
        old = atomicCAS(highest, assumed, max(assumed, blockIdx.x * 64 + threadIdx.x));
    } while (assumed != old);
}

__global__ void groups(int *data) {
    auto grid = cg::this_grid();
    data[grid.thread_rank()] = 1;
    grid.sync();
    int sum = cg::reduce(cg::tiled_partition<8>(cg::this_thread_block()), data[grid.size() - 1 - grid.thread_rank()], cg::plus<int>());
    grid.sync();
    data[grid.thread_rank()] = sum;
}

// One warp hands a tile to another through a named barrier.
__global__ void hand_over(int *data) {
    __shared__ int tile[32];
    if (threadIdx.x < 32) {
        tile[threadIdx.x] = 1;
        asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else if (threadIdx.x < 64) {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        data[threadIdx.x] = tile[63 - threadIdx.x];
    }
}

__global__ void early_return(int *data, int count) {
    __shared__ int tile[64];
    int t = threadIdx.x;
    if (t >= count) return;
    tile[t] = t;
    __syncthreads();
    int next = tile[t + 1], below = __shfl_down_sync(~0u, t, 1);
    data[t] = t + 1 < count ? next + below : 0;
}

struct alignas(16) Padded {
    char tag;
    double value;
    int count;
};

__global__ void make_padded(Padded *all) {
    Padded own;
    own.tag = 1, own.value = 2, own.count = 3;
    all[threadIdx.x] = own;
    Padded &other = all[32 + threadIdx.x];
    other.tag = 1, other.value = 2, other.count = 3;
}

__global__ void copy_padded(Padded *all, int *data) {
    __shared__ Padded tile[64];
    tile[threadIdx.x] = all[threadIdx.x];
    __syncthreads();
    Padded own = tile[63 - threadIdx.x];
    all[64 + threadIdx.x] = own;
    data[threadIdx.x] = own.tag + own.count;
}

__global__ void bytes(char *text) { text[threadIdx.x] = text[threadIdx.x] + 1; }

__global__ void edge_maths(float *data, float zero) { data[threadIdx.x] = expf(logf(zero)) + tanhf(1 / zero) + powf(zero, 2); }

// At -G, a variable that is assigned at the end of a comma expression is read back.
__global__ void raise_flag() {
    __shared__ int own[256], flag;
    own[threadIdx.x] = 1, flag = 1;
    __syncthreads();
    if (own[threadIdx.x] != *(volatile int *)&flag) __trap();
}

int main() {
    int *data, *words;
    Padded *padded;
    cudaMalloc(&data, 1 << 16), cudaMalloc(&words, 1024), cudaMalloc(&padded, 128 * sizeof(Padded));
    cudaMemset(data, 0, 1 << 16), cudaMemset(words, 0, 1024);
    last_block<<<40, 64>>>(data, data + 4096, (unsigned *)words, words + 1);
    locked<<<4, 64>>>(words + 2, words + 3);
    chain<<<8, 64>>>(data, words + 16);
    released<<<2, 1>>>(data, words + 4);
    own_atomic<<<4, 64>>>((unsigned *)words + 5);
    void *arguments[] = {&data};
    cudaLaunchCooperativeKernel((void *)groups, 4, 64, arguments);
    hand_over<<<1, 96>>>(data);
    early_return<<<1, 64>>>(data, 20);
    make_padded<<<1, 32>>>(padded);
    copy_padded<<<1, 64>>>(padded, data);
    bytes<<<1, 64>>>((char *)data);
    edge_maths<<<1, 32>>>((float *)data, 0);
    raise_flag<<<1, 256>>>();

    cudaStream_t streams[2];
    cudaEvent_t event;
    cudaEventCreate(&event);
    for (auto &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaStreamSynchronize(0);
    bytes<<<1, 64, 0, streams[0]>>>((char *)data);
    bytes<<<1, 64, 0, streams[1]>>>((char *)data + 64);
    cudaEventRecord(event, streams[0]);
    cudaStreamWaitEvent(streams[1], event);
    bytes<<<1, 128, 0, streams[1]>>>((char *)data);
    cudaStreamSynchronize(streams[1]);

    // Errors that are looked at are the program's business.
    void *huge;
    if (cudaMalloc(&huge, 1ull << 50) == cudaSuccess) return 1;
    bytes<<<1, 2048>>>((char *)data);
    if (cudaGetLastError() == cudaSuccess) return 1;
    int total;
    cudaMemcpy(&total, words + 3, sizeof total, cudaMemcpyDeviceToHost);
    cudaMemcpy(&huge, data, sizeof huge, cudaMemcpyDeviceToHost);
    cudaFree(data), cudaFree(words), cudaFree(padded);
    return total != 256;
}
