// nvcc drops the second assignment, as nothing reads it. Only the header shows that there is one.
#include "dropped.h"

__global__ void count(int *out) {
    int total = threadIdx.x + 1;
    out[0] = total;
    ADD_TO(total, 10);
    out[1] = 0; // @after
}

int main() {
    int *out;
    cudaMalloc(&out, 2 * sizeof(int));
    count<<<1, 1>>>(out);
    return cudaDeviceSynchronize();
}
