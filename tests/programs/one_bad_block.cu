// Three launches of ten blocks, in each of which one block writes past the end: block 4, then 9, then none.
#include <initializer_list>

__global__ void fill(int *values, int bad_block) { values[blockIdx.x == bad_block ? 10 : blockIdx.x] = 1; }

int main() {
    int *values;
    cudaMalloc(&values, 10 * sizeof(int));
    for (int bad_block : {4, 9, 10}) fill<<<10, 1>>>(values, bad_block);
    return cudaDeviceSynchronize();
}
