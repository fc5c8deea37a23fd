// Loads the module that the argument names, and launches one empty kernel of it. Prints the seconds.
#include <chrono>
#include <cstdio>
#include <cuda.h>
#include <dlfcn.h>
#define DRIVER(name) ((decltype(&name))dlsym(RTLD_DEFAULT, #name))
int main(int, char **argv) {
    CUmodule module;
    CUfunction kernel;
    void *data, *arguments[] = {&data};
    cudaMalloc(&data, 1 << 24);
    auto start = std::chrono::steady_clock::now();
    if (DRIVER(cuModuleLoad)(&module, argv[1]) || DRIVER(cuModuleGetFunction)(&kernel, module, "idle0")) return 1;
    if (DRIVER(cuLaunchKernel)(kernel, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0) || cudaDeviceSynchronize()) return 1;
    printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}
