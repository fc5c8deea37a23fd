// Makes the fault that its argument names, then shows what the runtime says from then on.
#include <cassert>
#include <cstdio>
#include <string>

__global__ void far_write(int *data, long distance) {
    data[threadIdx.x == 37 ? distance : threadIdx.x] = 1; // @write
}

__global__ void misaligned(int *data, long offset) {
    data[0] = *(int *)((char *)data + offset); // @read
}

__global__ void shared_write(int *data, long index) {
    __shared__ volatile int tile[8];
    tile[index] = 1; // @tile
    data[0] = tile[0];
}

__global__ void asserts(int *data, long bad) {
    assert(threadIdx.x != bad); // @assert
}

__device__ __noinline__ int descend(int *data, int depth) {
    volatile int scratch[8];
    scratch[depth % 8] = depth;
    return depth ? descend(data, depth - 1) + scratch[depth % 8] : *data; // @descend
}

__global__ void recurses(int *data, long depth) {
    data[0] = descend(data, depth);
}

__global__ void traps(int *data, long) {
    __trap();
}

__constant__ int fixed;

__global__ void constant_write(int *data, long is_constant) {
    int *volatile target = is_constant ? &fixed : data;
    *target = 1;
}

__global__ void split_barrier(int *data, long) {
    if (threadIdx.x < 32) asm volatile("bar.sync 1;"); // @one
    else asm volatile("bar.sync 2;"); // @two
}

__global__ void unknown(int *data, long) {
    asm volatile("vadd.u32.u32.u32.sat %0, %0, %0;" : "+r"(data[0]));
}

int main(int argc, char **argv) {
    std::string fault = argv[1];
    int *data, host = 0;
    cudaMalloc(&data, 256);
    if (fault == "freed") cudaFree(data);
    if (fault == "raised") cudaDeviceSetLimit(cudaLimitStackSize, 64 << 10);
    if (fault == "edge" || fault == "freed") far_write<<<1, 64>>>(data, 64);
    if (fault == "null") far_write<<<1, 64>>>(nullptr, 0);
    if (fault == "misaligned") misaligned<<<1, 1>>>(data, 6);
    if (fault == "shared") shared_write<<<1, 1>>>(data, 100000);
    if (fault == "assert") asserts<<<1, 64>>>(data, 40);
    if (fault == "stack" || fault == "raised") recurses<<<1, 1>>>(data, 200);
    if (fault == "trap") traps<<<1, 1>>>(data, 0);
    if (fault == "space") constant_write<<<1, 1>>>(data, 1);
    if (fault == "barrier") split_barrier<<<1, 64>>>(data, 0);
    if (fault == "unknown") unknown<<<1, 1>>>(data, 0);
#define SHOW(call) printf(#call " %s\n", cudaGetErrorName(call))
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());
    SHOW(cudaMemcpy(&host, data, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMalloc(&data, 4));
    SHOW(cudaGetDevice(&host));
    SHOW(cudaDeviceReset());
    SHOW(cudaMalloc(&data, 4));
}
