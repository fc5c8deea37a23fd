// The bad store of late_fault.cu, through the driver API. Link it with -z now, so that the loader finds the driver's
// functions before the agent starts.
#include <cstdio>
#include <cuda.h>

static const char PTX[] = R"(.version 8.0
.target sm_75
.address_size 64
.visible .entry scatter() {
    .reg .b64 nowhere;
    mov.u64 nowhere, 4096;
    st.global.u32 [nowhere], 1;
    ret;
})";

int main() {
    CUcontext context;
    CUmodule module;
    CUfunction scatter;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuModuleLoadData(&module, PTX);
    cuModuleGetFunction(&scatter, module, "scatter");
    cuLaunchKernel(scatter, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
    fprintf(stderr, "the program sees %d\n", cuCtxSynchronize());
}
