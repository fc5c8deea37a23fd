// A kernel whose first statement begins with nested inlined calls from the toolkit's headers.
#include <cooperative_groups.h>

__global__ void ranks(int *out) {
    auto block = cooperative_groups::this_thread_block(); // @first
    int rank = block.thread_rank();                       // @second
    out[rank] = rank;                                     // @third
}

int main() {
    int *out;
    cudaMalloc(&out, 32 * sizeof(int));
    ranks<<<1, 32>>>(out);
    return cudaDeviceSynchronize();
}
