// With LIBRARY, a shared library that launches a kernel. Otherwise a program that calls it: linked to it, or with OPEN,
// by opening the file that its argument names.
#include <cstdio>
#include <dlfcn.h>

#ifdef LIBRARY
__device__ int launches = 40;

__device__ __forceinline__ int doubled(int x) {
    return 2 * x; // @inlined
}

__global__ void fill(int *data) {
    data[threadIdx.x] = doubled(threadIdx.x); // @kernel
    if (threadIdx.x == 0) ++launches;
}

extern "C" void run_part(int count) {
    int *data;
    cudaMalloc(&data, count * sizeof(int));
    fill<<<1, count>>>(data); // @launch
    cudaFree(data);
} // @done
#else
extern "C" void run_part(int count);

int main(int argc, char **argv) {
#ifdef OPEN
    auto run_part = (void (*)(int))dlsym(dlopen(argv[1], RTLD_NOW), "run_part");
#endif
    run_part(4);
    puts("done");
}
#endif
