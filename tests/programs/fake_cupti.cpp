// With -DLIBRARY, stands in for both libcuda and libcupti, using the structures of NVIDIA's headers. Its memory is the
// host's, and it "runs" the one kernel in C++. Without, it is a program that uses them.
#include <cupti.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#ifdef LIBRARY
#include <dlfcn.h>

#include <map>
#include <set>
#include <vector>

#define ID(name) CUPTI_DRIVER_TRACE_CBID_##name
#define NAMED(name) {ID(name), #name}
static const std::map<uint32_t, const char *> NAMES = {NAMED(cuMemAlloc_v2), NAMED(cuMemFree_v2), NAMED(cuModuleLoadData),
                                                       NAMED(cuLaunchKernel), NAMED(cuLaunchKernelEx), NAMED(cuCtxCreate_v4),
                                                       NAMED(cuStreamBeginCapture_v2), NAMED(cuStreamEndCapture)};
static CUpti_CallbackFunc callback;
static std::set<uint32_t> enabled;
static CUresult sticky;

// The stream that is making a graph, and whether a call that CUDA forbids meanwhile has spoilt that.
static CUstream capturing;
static bool is_spoilt;
static CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// Each context's unfinished work is to add 100 to some floats. It ends when it is waited for, or beside the next launch.
static std::map<CUcontext, float *> unfinished;
static const CUcontext PRIMARY[] = {(CUcontext)48, (CUcontext)64};
static std::vector<CUcontext> contexts = {PRIMARY[0]};

static void finish(CUcontext context) {
    if (unfinished[context]) *unfinished[context] += 100;
    unfinished[context] = nullptr;
}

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
    for (auto work : unfinished) finish(work.first);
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
    return traced(ID(cuLaunchKernel), &parameters, [&] {
        if (!stream || stream != capturing) add(x, arguments);
    });
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *how, CUfunction f, void **arguments, void **extra) {
    cuLaunchKernelEx_params parameters = {how, f, arguments, extra};
    return traced(ID(cuLaunchKernelEx), &parameters, [&] { add(how->blockDimX, arguments); });
}
CUresult cuCtxSynchronize() { return is_spoilt |= !!capturing, finish(contexts.back()), sticky; }
CUresult cuStreamSynchronize(CUstream stream) {
    is_spoilt |= capturing && (stream == capturing || !stream || mode != CU_STREAM_CAPTURE_MODE_RELAXED);
    return sticky;
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream) {
    return sticky ? sticky : (memcpy((void *)to, (void *)from, size), sticky);
}
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) { return cuMemcpyAsync(to, from, size, 0), cuStreamSynchronize(0); }
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned, size_t, CUstream) { return unfinished[contexts.back()] = (float *)to, CUDA_SUCCESS; }

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode wanted) {
    cuStreamBeginCapture_v2_params parameters = {stream, wanted};
    return traced(ID(cuStreamBeginCapture_v2), &parameters, [&] { capturing = stream; });
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    cuStreamEndCapture_params parameters = {stream, graph};
    traced(ID(cuStreamEndCapture), &parameters, [&] { capturing = nullptr; });
    return is_spoilt || mode != CU_STREAM_CAPTURE_MODE_GLOBAL ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return *status = stream == capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE, CUDA_SUCCESS;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *other) { return std::swap(mode, *other), CUDA_SUCCESS; }

CUresult cuCtxCreate(CUcontext *out, CUctxCreateParams *how, unsigned flags, CUdevice device) {
    cuCtxCreate_v4_params parameters = {out, how, flags, device};
    return traced(ID(cuCtxCreate_v4), &parameters, [&] { contexts.push_back(*out = (CUcontext)80); });
}
CUresult cuCtxPushCurrent(CUcontext context) { return contexts.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *out) { return *out = contexts.back(), contexts.pop_back(), CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = 2, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *, int *is_active) { return *is_active = 1, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) { return *out = PRIMARY[device], CUDA_SUCCESS; }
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

static void launch(CUstream stream, void **arguments) { cuLaunchKernel((CUfunction)32, 1, 1, 1, 32, 1, 1, 0, stream, arguments, nullptr); }

// Of its three launches, the second goes into the graph.
static int beside_graph(void **arguments) {
    const CUstream own = (CUstream)96, captured = (CUstream)112;
    CUgraph graph;
    cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL);
    for (CUstream stream : {own, captured, own}) launch(stream, arguments);
    return cuStreamEndCapture(captured, &graph) != CUDA_SUCCESS;
}

// Leaves work unfinished in a context of its own, and in the second device's primary one.
static int beside_contexts(CUdeviceptr values, void **arguments) {
    CUcontext context;
    cuCtxCreate(&context, nullptr, 0, 0);
    cuMemsetD32Async(values, 0, 1, nullptr);
    cuCtxPopCurrent(&context);
    cuDevicePrimaryCtxRetain(&context, 1);
    cuCtxPushCurrent(context);
    cuMemsetD32Async(values + 4, 0, 1, nullptr);
    cuCtxPopCurrent(&context);
    launch(nullptr, arguments);
    return 0;
}

// Adds 1 to 4 to an array that the kernel finds in a table, and then gives it a null pointer. With "graph" or
// "contexts", it launches beside those instead.
int main(int argc, char **argv) {
    CUmodule module;
    CUdeviceptr table, values;
    cuInit(0);
    cuModuleLoadData(&module, PTX);
    cuMemAlloc(&table, 8);
    cuMemAlloc(&values, 32 * sizeof(float));
    *(CUdeviceptr *)table = values;
    float term = 1;
    void *arguments[] = {&table, &term};
    if (argc > 1) return strcmp(argv[1], "graph") ? beside_contexts(values, arguments) : beside_graph(arguments);
    for (; term <= 4; term++) launch(nullptr, arguments);
    *(CUdeviceptr *)table = 0;
    CUlaunchConfig how = {1, 1, 1, 8, 1, 1};
    cuLaunchKernelEx(&how, (CUfunction)32, arguments, nullptr);
    return cuCtxSynchronize() ? 7 : 0;
}
#endif
