// With -DLIBRARY, stands in for both libcuda and libcupti, using the structures of NVIDIA's headers. Its memory is the
// host's, and it "runs" the one kernel in C++. Without, it is a program that uses them.
#include <cupti.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#ifdef LIBRARY
#include <dlfcn.h>

#include <map>
#include <set>
#include <string>

#define ID(name) CUPTI_DRIVER_TRACE_CBID_##name
#define NAMED(name) {ID(name), #name}
static const std::map<uint32_t, const char *> NAMES = {NAMED(cuMemAlloc_v2), NAMED(cuMemFree_v2), NAMED(cuModuleLoadData),
                                                       NAMED(cuLaunchKernel), NAMED(cuLaunchKernelEx)};
static CUpti_CallbackFunc callback;
static std::set<uint32_t> enabled;
static CUresult sticky;

template <class Body> static CUresult traced(uint32_t id, const void *parameters, Body body) {
    CUresult result = CUDA_SUCCESS;
    CUpti_CallbackData data = {};
    data.callbackSite = CUPTI_API_ENTER, data.functionParams = parameters, data.functionReturnValue = &result;
    if (enabled.count(id)) callback(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    body();
    data.callbackSite = CUPTI_API_EXIT;
    if (enabled.count(id)) callback(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    return result;
}

// It rounds wrongly when it adds 3.
static void add(unsigned threads, void **arguments) {
    float *values = **(float ***)arguments[0], term = *(float *)arguments[1];
    if (!values) sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    for (unsigned i = 0; values && i < threads; i++) values[i] += term;
    if (values && term == 3) ((int *)values)[5] += 2;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API || !NAMES.count(id)) return CUPTI_ERROR_INVALID_PARAMETER;
    return *name = NAMES.at(id), CUPTI_SUCCESS;
}
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *, CUpti_CallbackFunc own, void *) { return callback = own, CUPTI_SUCCESS; }
CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, CUpti_CallbackId id) {
    return enabled.insert(id), CUPTI_SUCCESS;
}

CUresult cuInit(unsigned) {
    ((int (*)())dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection"))();
    return CUDA_SUCCESS;
}
CUresult cuMemAlloc(CUdeviceptr *out, size_t size) {
    cuMemAlloc_v2_params parameters = {out, size};
    return traced(ID(cuMemAlloc_v2), &parameters, [&] { *out = (CUdeviceptr)memset(aligned_alloc(8192, 8192), 0, size); });
}
CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    cuModuleLoadData_params parameters = {out, image};
    return traced(ID(cuModuleLoadData), &parameters, [&] { *out = (CUmodule)16; });
}
CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned x, unsigned y, unsigned z,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
    cuLaunchKernel_params parameters = {f, gx, gy, gz, x, y, z, shared, stream, arguments, extra};
    return traced(ID(cuLaunchKernel), &parameters, [&] { add(x, arguments); });
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *how, CUfunction f, void **arguments, void **extra) {
    cuLaunchKernelEx_params parameters = {how, f, arguments, extra};
    return traced(ID(cuLaunchKernelEx), &parameters, [&] { add(how->blockDimX, arguments); });
}
CUresult cuCtxSynchronize() { return sticky; }
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) { return sticky ? sticky : (memcpy((void *)to, (void *)from, size), sticky); }
CUresult cuFuncGetName(const char **name, CUfunction) { return *name = "add", CUDA_SUCCESS; }
CUresult cuFuncGetModule(CUmodule *module, CUfunction) { return *module = (CUmodule)16, CUDA_SUCCESS; }
CUresult cuCtxGetLimit(size_t *value, CUlimit limit) { return *value = limit == CU_LIMIT_STACK_SIZE ? 1024 : 8 << 20, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int size, CUdevice) { return strncpy(name, "stand-in", size), CUDA_SUCCESS; }

#else
static const char PTX[] = R"(.version 8.0
.target sm_75
.address_size 64
.visible .entry add(.param .u64 table, .param .f32 term) {
    .reg .b64 at, offset;
    .reg .f32 value, more;
    .reg .b32 index;
    ld.param.u64 at, [table];
    ld.param.f32 more, [term];
    ld.global.u64 at, [at];
    mov.u32 index, %tid.x;
    mul.wide.u32 offset, index, 4;
    add.u64 at, at, offset;
    ld.global.f32 value, [at];
    add.f32 value, value, more;
    st.global.f32 [at], value;
    ret;
})";

// Adds 1 to 4 to an array that the kernel finds in a table, and then gives it a null pointer.
int main() {
    CUmodule module;
    CUdeviceptr table, values;
    cuInit(0);
    cuModuleLoadData(&module, PTX);
    cuMemAlloc(&table, 8);
    cuMemAlloc(&values, 32 * sizeof(float));
    *(CUdeviceptr *)table = values;
    float term;
    void *arguments[] = {&table, &term};
    for (term = 1; term <= 4; term++) cuLaunchKernel((CUfunction)32, 1, 1, 1, 32, 1, 1, 0, 0, arguments, nullptr);
    *(CUdeviceptr *)table = 0;
    CUlaunchConfig how = {1, 1, 1, 8, 1, 1};
    cuLaunchKernelEx(&how, (CUfunction)32, arguments, nullptr);
    return cuCtxSynchronize() ? 7 : 0;
}
#endif
