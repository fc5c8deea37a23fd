#include <cstdio>

__global__ void square(int *values, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] = i * i;
}

int main() {
    int count = 1000, *values;
    cudaMallocManaged(&values, count * sizeof(int));
    square<<<(count + 255) / 256, 256>>>(values, count);
    cudaError_t error = cudaGetLastError();
    if (!error) error = cudaDeviceSynchronize();
    if (error) return fprintf(stderr, "%s\n", cudaGetErrorString(error)), 1;
    printf("%d\n", values[count - 1]);
    cudaFree(values);
}
