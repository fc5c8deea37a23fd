// Uses the driver API beside the runtime, with a module that is PTX text or, given its name, a file.
#include "driver.h"
#include <cstdio>

const char *TEXT = R"(.version 8.0
.target sm_75
.address_size 64
.visible .global .u32 bonus;
.visible .entry raise(.param .u64 values) {
    .reg .b32 r<2>; .reg .b64 x;
    ld.param.u64 x, [values]; ld.global.u32 r0, [bonus]; atom.global.add.u32 r1, [x], r0; ret;
})";
extern "C" {
__device__ unsigned bonus;
__global__ void raise_too(unsigned *values) { atomicAdd(values, 2 * bonus); }
}

void show(CUresult code) {
    const char *name;
    DRIVER(cuGetErrorName)(code, &name);
    puts(name);
}

int main(int argc, char **argv) {
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr values, variable;
    CUdevice device;
    DRIVER(cuInit)(0);
    show(DRIVER(cuCtxGetDevice)(&device));
    DRIVER(cuDevicePrimaryCtxRetain)(&context, 0), DRIVER(cuCtxSetCurrent)(context);
    if (CUresult code = argc > 1 ? DRIVER(cuModuleLoad)(&module, argv[1]) : DRIVER(cuModuleLoadData)(&module, TEXT)) return show(code), 0;
    show(DRIVER(cuModuleGetFunction)(&kernel, module, "absent"));
    DRIVER(cuModuleGetFunction)(&kernel, module, argc > 1 ? "raise_too" : "raise");
    DRIVER(cuModuleGetGlobal)(&variable, nullptr, module, "bonus");
    DRIVER(cuMemAlloc)(&values, 4), DRIVER(cuMemsetD32)(values, 1000, 1), DRIVER(cuMemsetD32)(variable, 3, 1);
    void *arguments[] = {&values};
    show(DRIVER(cuLaunchKernel)(kernel, 2, 1, 1, 5000, 1, 1, 0, nullptr, arguments, nullptr));
    show(DRIVER(cuLaunchKernel)(kernel, 2, 1, 1, 50, 1, 1, 0, nullptr, arguments, nullptr));
    unsigned result;
    cudaMemcpy(&result, (void *)values, 4, cudaMemcpyDeviceToHost);
    printf("%u, last error %d\n", result, cudaGetLastError());
}
