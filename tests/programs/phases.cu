// phases BARRIER WRITER [mended]: one of two warps writes and the other reads, between the same two phases of a barrier.
// WRITER is 0 or 1. With `mended`, a phase lies between the write and the read.
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <string>
namespace cg = cooperative_groups;

struct Task {
    int *data;
    int writer;
    bool is_mended;
};

template <class Sync> __device__ void pass_on(Task task, int warp, Sync sync) {
    bool leads = threadIdx.x % 32 == 0;
    sync();
    if (leads && warp == task.writer) task.data[0] = 42; // FAULT
    if (task.is_mended) sync();
    if (leads && warp != task.writer) task.data[1] = task.data[0]; // FAULT
    sync();
}

__global__ void __cluster_dims__(2, 1, 1) in_cluster(Task task) {
    pass_on(task, blockIdx.x, [] { cg::this_cluster().sync(); });
}

__global__ void in_grid(Task task) {
    pass_on(task, blockIdx.x, [] { cg::this_grid().sync(); });
}

// This one is an mbarrier.
__global__ void in_block(Task task) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (threadIdx.x == 0) init(&barrier, 64);
    __syncthreads();
    pass_on(task, threadIdx.x / 32, [&] { barrier.arrive_and_wait(); });
}

// This one is made of atomics.
using DeviceBarrier = cuda::barrier<cuda::thread_scope_device>;
__global__ void prepare(DeviceBarrier *barrier) { init(barrier, 64); }
__global__ void in_device(Task task, DeviceBarrier *barrier) {
    pass_on(task, blockIdx.x, [&] { barrier->arrive_and_wait(); });
}

// A tile of two warps keeps its barrier in the shared memory that the driver reserves.
__global__ void in_tile(Task task) {
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    if (threadIdx.x < 64) pass_on(task, threadIdx.x / 32, [&] { tile.sync(); });
}

int main(int count, char **arguments) {
    std::string name = arguments[1];
    Task task{nullptr, atoi(arguments[2]), count > 3};
    DeviceBarrier *barrier;
    void *parameters[] = {&task};
    cudaMalloc(&task.data, 8);
    cudaMalloc(&barrier, sizeof *barrier);
    cudaMemset(task.data, 0, 8);
    prepare<<<1, 1>>>(barrier);
    if (name == "cluster") in_cluster<<<2, 32>>>(task);
    if (name == "grid") cudaLaunchCooperativeKernel((void *)in_grid, 2, 32, parameters);
    if (name == "block") in_block<<<1, 64>>>(task);
    if (name == "device") in_device<<<2, 32>>>(task, barrier);
    if (name == "tile") in_tile<<<1, 128>>>(task);
    cudaFree(barrier);
    return cudaFree(task.data);
}
