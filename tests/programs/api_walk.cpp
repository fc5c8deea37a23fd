// Calls each function of the API three times, and prints its three error codes. The arguments follow from their types:
// first all are zero, then pointers and handles are valid, and then device addresses too, and sizes are 16.
// "crash" means that the process died.
// It is plain C++, since nvcc would add overloads of the functions.
// The parent never uses CUDA, and starts a new child whenever a call may have spoilt the last.
#include "driver.h"
#include <cuda_runtime_api.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <sys/wait.h>
#include <type_traits>
#include <unistd.h>
#include <vector>
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static const char KERNEL[] = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry idle() { ret; }";

enum Arguments { ZEROS, VALID, SIZED, KINDS };
static Arguments arguments;
static char *scratch;
static size_t scratch_used;
static void *device_memory, *pinned_memory;
static cudaStream_t stream;
static cudaEvent_t event;
static cudaGraph_t graph;
static cudaGraphExec_t executable;
static cudaGraphNode_t node;
static cudaMemPool_t pool;
static cudaArray_t array;
static cudaFunction_t function;
static CUmodule module;
static CUcontext context;

static void make_objects() {
    cudaSetDevice(0);
    scratch = (char *)aligned_alloc(64, 1 << 16), memset(scratch, 0, 1 << 16), scratch_used = 0;
    cudaMalloc(&device_memory, 4096), cudaMallocHost(&pinned_memory, 4096), memset(pinned_memory, 0, 4096);
    cudaStreamCreate(&stream), cudaEventCreate(&event), cudaGraphCreate(&graph, 0);
    cudaGraphAddEmptyNode(&node, graph, nullptr, 0), cudaGraphInstantiate(&executable, graph);
    cudaDeviceGetDefaultMemPool(&pool, 0), DRIVER(cuCtxGetCurrent)(&context);
    DRIVER(cuModuleLoadData)(&module, KERNEL), DRIVER(cuModuleGetFunction)(&function, module, "idle");
    auto channels = cudaCreateChannelDesc(32, 0, 0, 0, cudaChannelFormatKindSigned);
    cudaMallocArray(&array, &channels, 64, 64), cudaGetLastError();
}

template <class T, class = void> constexpr bool is_complete = false;
template <class T> constexpr bool is_complete<T, decltype(void(sizeof(T)))> = true;

template <class T> T argument() {
    using Target = std::remove_cv_t<std::remove_pointer_t<T>>;
    T zero;
    memset((void *)&zero, 0, sizeof zero);
    if (arguments == ZEROS) return zero;
    if constexpr (std::is_same_v<T, cudaStream_t>) return stream;
    else if constexpr (std::is_same_v<T, cudaEvent_t>) return event;
    else if constexpr (std::is_same_v<T, cudaGraph_t>) return graph;
    else if constexpr (std::is_same_v<T, cudaGraphExec_t>) return executable;
    else if constexpr (std::is_same_v<T, cudaGraphNode_t>) return node;
    else if constexpr (std::is_same_v<T, cudaMemPool_t>) return pool;
    else if constexpr (std::is_same_v<T, CUfunction>) return function;
    else if constexpr (std::is_same_v<T, CUmodule>) return module;
    else if constexpr (std::is_same_v<T, CUdeviceptr>) return arguments == SIZED ? (T)device_memory : 0;
    else if constexpr (std::is_same_v<T, CUcontext>) return context;
    else if constexpr (std::is_same_v<Target, cudaArray> || std::is_same_v<T, CUarray>) return (T)array;
    else if constexpr (std::is_same_v<T, size_t>) return arguments == SIZED ? 16 : 0;
    else if constexpr (std::is_pointer_v<T> && std::is_void_v<Target>) return pinned_memory;
    else if constexpr (std::is_pointer_v<T> && !std::is_function_v<Target> && is_complete<Target>)
        return (T)(scratch + (scratch_used += 4096));
    else return zero;
}

template <class Result, class... Parameters> int call(Result (*entry)(Parameters...)) {
    return entry(argument<Parameters>()...);
}

struct Entry {
    const char *name;
    int (*call)();
};
#define R(name) {#name, [] { return call(name); }},
#define D(name) {#name, [] { return call(DRIVER(name)); }},
static const std::vector<Entry> entries = {
#include "api_walk_entries.h"
};

static bool spoils_the_process(const char *name) {
    for (auto part : {"CtxCreate", "CtxDestroy", "PrimaryCtx", "DeviceReset", "CtxSet", "CtxP", "SetLimit", "BeginCapture", "SetDeviceFlags"})
        if (strstr(name, part)) return true;
    return cudaDeviceSynchronize() != cudaSuccess;
}

static void walk_from(size_t step, int results) {
    for (; step < entries.size() * KINDS; ++step) {
        const Entry &entry = entries[step / KINDS];
        alarm(20), make_objects(), arguments = Arguments(step % KINDS);
        int code = entry.call();
        if (write(results, &code, sizeof code) < 0 || spoils_the_process(entry.name)) return;
    }
}

int main() {
    std::vector<int> codes;
    while (codes.size() < entries.size() * KINDS) {
        int ends[2], code, status;
        if (pipe(ends)) return 1;
        if (!fork()) walk_from(codes.size(), ends[1]), _exit(0);
        close(ends[1]);
        while (read(ends[0], &code, sizeof code) > 0) codes.push_back(code);
        close(ends[0]), wait(&status);
        if (status) codes.push_back(-1);
    }
    for (size_t index = 0; index < entries.size(); ++index) {
        printf("%s", entries[index].name);
        for (int kind = 0; kind < KINDS; ++kind) {
            int code = codes[index * KINDS + kind];
            printf(" %s", code < 0 ? "crash" : std::to_string(code).c_str());
        }
        printf("\n");
    }
}
