// Prints the device's compute capability beside the architecture of the code that runs.
#include <cstdio>

__global__ void built_for(int *arch) {
#ifdef __CUDA_ARCH__
    *arch = __CUDA_ARCH__; // @store
#endif
}

int main() {
    cudaDeviceProp properties;
    cudaGetDeviceProperties(&properties, 0);
    int *arch, seen = 0;
    cudaMalloc(&arch, sizeof(int));
    built_for<<<1, 1>>>(arch);
    cudaError_t error = cudaGetLastError();
    if (!error) cudaMemcpy(&seen, arch, sizeof(int), cudaMemcpyDeviceToHost);
    printf("device %d.%d, code %d, %s\n", properties.major, properties.minor, seen, cudaGetErrorName(error));
}
