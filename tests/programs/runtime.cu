// The CUDA runtime's answers, right and wrong uses alike. Prints nothing that depends on the model of GPU.
#include <cstdio>
#include <cstring>
#include <thread>

#define TRY(...) (printf("%s: ", #__VA_ARGS__), puts(cudaGetErrorName((__VA_ARGS__))), cudaGetLastError())
#define SHOW(...) printf("%s = %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__))
#define LAUNCH(...) TRY(((__VA_ARGS__), cudaPeekAtLastError()))

__device__ int table[4] = {1, 2, 3, 4};
__constant__ int factor;
__global__ void scale(int *data) { data[threadIdx.x] = data[threadIdx.x] * factor + table[threadIdx.x % 4]; }
__global__ void __launch_bounds__(64) bounded() {}
__global__ void idle() {}
// A name of the user's own that looks like one of the runtime's.
extern "C" __attribute__((noinline)) int cudaAnswer() { return 42; }

int host[16], *device, *pinned, *managed;

void devices() {
    int count, value;
    cudaDeviceProp p;
    TRY(cudaGetDeviceCount(&count));
    TRY(cudaSetDevice(count));
    TRY(cudaSetDevice(0));
    TRY(cudaGetDeviceProperties(&p, -1));
    TRY(cudaGetDeviceProperties(&p, 0));
    SHOW(p.warpSize), SHOW(p.maxThreadsPerBlock), SHOW(p.maxGridSize[1]), SHOW(p.sharedMemPerBlock), SHOW(p.totalConstMem);
    SHOW(p.unifiedAddressing), SHOW(p.managedMemory), SHOW(p.canMapHostMemory), SHOW(p.regsPerMultiprocessor);
#define AGREES(field, attribute) SHOW((cudaDeviceGetAttribute(&value, cudaDevAttr##attribute, 0), value && value == p.field))
    AGREES(multiProcessorCount, MultiProcessorCount), AGREES(major, ComputeCapabilityMajor), AGREES(l2CacheSize, L2CacheSize);
    AGREES(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor), AGREES(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
    AGREES(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor), AGREES(asyncEngineCount, AsyncEngineCount);
    TRY(cudaDeviceGetAttribute(&value, cudaDeviceAttr(9999), 0));
    size_t limit;
    TRY(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
    SHOW((cudaDeviceGetLimit(&limit, cudaLimitStackSize), limit));
    SHOW(cudaAnswer());
}

void memory() {
    void *other = host;
    TRY(cudaMalloc(&device, sizeof host));
    TRY(cudaMallocHost(&pinned, sizeof host));
    TRY(cudaMallocManaged(&managed, sizeof host));
    TRY(cudaMalloc(&other, 0)), SHOW(other);
    TRY(cudaMalloc(&other, 1ull << 50));
    TRY(cudaMalloc((void **)nullptr, 4));
    SHOW((size_t)device % 256);
    for (int *pointer : {host, device + 1, pinned, managed}) {
        cudaPointerAttributes attributes;
        SHOW((cudaPointerGetAttributes(&attributes, pointer), attributes.type));
    }
    TRY(cudaHostGetDevicePointer(&other, pinned, 0)), SHOW(other == pinned);
    TRY(cudaFree(nullptr)), TRY(cudaFree(host)), TRY(cudaFree(device + 1)), TRY(cudaFree(pinned)), TRY(cudaFreeHost(device));
    cudaMalloc(&other, 4);
    TRY(cudaFree(other)), TRY(cudaFree(other));
}

void copies() {
    for (int i = 0; i < 16; ++i) host[i] = i;
    TRY(cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice));
    TRY(cudaMemcpy(managed, device, sizeof host, cudaMemcpyDefault)), SHOW(managed[7]);
    TRY(cudaMemset(device + 1, 1, 4));
    TRY(cudaMemcpy(pinned, device, sizeof host, cudaMemcpyDeviceToHost)), SHOW(pinned[1]);
    TRY(cudaMemcpy(device, host, 0, cudaMemcpyHostToDevice));
    TRY(cudaMemcpy(device + 1, host, sizeof host, cudaMemcpyHostToDevice));
    TRY(cudaMemcpy(host, device, 4, cudaMemcpyHostToDevice));
    TRY(cudaMemcpy(device, host, 4, cudaMemcpyDeviceToHost));
    TRY(cudaMemcpy(device + 8, device, 4, cudaMemcpyHostToDevice));
    TRY(cudaMemcpy(device, nullptr, 4, cudaMemcpyHostToDevice));
    TRY(cudaMemcpy(device, host, 4, cudaMemcpyKind(7)));
    TRY(cudaMemset(host, 0, 4)), TRY(cudaMemset(device, 0, 1 << 30));

    char *rows, text[] = "abcdefghijkl", back[13] = {};
    size_t pitch;
    TRY(cudaMallocPitch(&rows, &pitch, 4, 3)), SHOW(pitch);
    TRY(cudaMemcpy2D(rows, pitch, text, 4, 4, 3, cudaMemcpyHostToDevice));
    TRY(cudaMemset2D(rows + 1, pitch, '-', 2, 2));
    TRY(cudaMemcpy2D(back, 4, rows, pitch, 4, 3, cudaMemcpyDeviceToHost)), puts(back);
    TRY(cudaMemcpy2D(back, 2, rows, pitch, 4, 3, cudaMemcpyDeviceToHost));
    cudaMemcpy3DParms volume = {};
    TRY(cudaMalloc3D(&volume.srcPtr, make_cudaExtent(3, 2, 2)));
    TRY(cudaMemset3D(volume.srcPtr, '+', make_cudaExtent(3, 2, 2)));
    volume.dstPtr = make_cudaPitchedPtr(back, 3, 3, 2), volume.dstPos = make_cudaPos(1, 1, 0);
    volume.extent = make_cudaExtent(2, 1, 2), volume.kind = cudaMemcpyDeviceToHost;
    TRY(cudaMemcpy3D(&volume)), puts(back);
}

void symbols() {
    size_t size;
    int *address, three = 3;
    TRY(cudaMemcpyToSymbol(factor, &three, 4));
    TRY(cudaMemcpyToSymbol(table, &three, 4, 4));
    TRY(cudaMemcpyToSymbol(table, host, 8, 12));
    TRY(cudaMemcpyToSymbol(host, &three, 4));
    TRY(cudaGetSymbolSize(&size, table)), SHOW(size);
    TRY(cudaGetSymbolAddress((void **)&address, table));
    TRY(cudaMemset(address + 3, 0, 4));
    TRY(cudaMemcpyFromSymbol(host, table, 16)), SHOW(host[0] * 1000 + host[1] * 100 + host[2] * 10 + host[3]);
}

void launches() {
    LAUNCH(scale<<<1, 16>>>(managed)), TRY(cudaDeviceSynchronize()), SHOW(managed[5]);
    const cudaError_t bad_shape = CUDART_VERSION < 13000 ? cudaErrorInvalidConfiguration : cudaErrorInvalidValue;
#define REFUSED(...) SHOW((idle<<<__VA_ARGS__>>>(), cudaGetLastError() == bad_shape))
    REFUSED(1, 1025), REFUSED(0, 1), REFUSED(dim3(1, 65536), 1), REFUSED(1, dim3(1, 1, 65)), REFUSED(1, dim3(32, 32, 2));
    LAUNCH(bounded<<<1, 65>>>()), LAUNCH(idle<<<1, 1, 50000>>>());
    TRY(cudaFuncSetAttribute(idle, cudaFuncAttributeMaxDynamicSharedMemorySize, 50000));
    LAUNCH(idle<<<1, 1, 50000>>>());
    const cudaError_t no_kernel = CUDART_VERSION < 13000 ? cudaErrorInvalidDeviceFunction : cudaErrorInvalidResourceHandle;
    SHOW(cudaLaunchKernel((void *)devices, 1, 1, nullptr) == no_kernel);
    cudaFuncAttributes attributes;
    SHOW((cudaFuncGetAttributes(&attributes, bounded), attributes.maxThreadsPerBlock));
    // The last error belongs to its thread, and stays until it is read.
    cudaSetDevice(-1);
    std::thread([] { SHOW(cudaPeekAtLastError()); }).join();
    SHOW(cudaDeviceSynchronize()), SHOW(cudaPeekAtLastError()), SHOW(cudaGetLastError()), SHOW(cudaGetLastError());
}

void streams() {
    cudaStream_t first, second;
    cudaEvent_t start, end, untimed;
    unsigned flags;
    float milliseconds = -1;
    TRY(cudaStreamCreate(&first)), TRY(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    SHOW((cudaStreamGetFlags(second, &flags), flags));
    TRY(cudaEventCreate(&start)), TRY(cudaEventCreate(&end)), TRY(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
    TRY(cudaEventQuery(end)), TRY(cudaEventElapsedTime(&milliseconds, start, end));
    TRY(cudaEventRecord(start, first));
    TRY(cudaMemcpyAsync(device, pinned, sizeof host, cudaMemcpyHostToDevice, first));
    LAUNCH(scale<<<1, 16, 0, first>>>(device));
    TRY(cudaEventRecord(untimed, first)), TRY(cudaStreamWaitEvent(second, untimed));
    TRY(cudaMemcpyAsync(pinned, device, sizeof host, cudaMemcpyDeviceToHost, second));
    TRY(cudaLaunchHostFunc(second, [](void *) { host[0] = pinned[6]; }, nullptr));
    TRY(cudaEventRecord(end, second)), TRY(cudaEventSynchronize(end)), SHOW(host[0]);
    TRY(cudaEventElapsedTime(&milliseconds, start, end)), SHOW(milliseconds > 0);
    TRY(cudaEventElapsedTime(&milliseconds, start, untimed));
    TRY(cudaStreamQuery(second)), TRY(cudaStreamDestroy(first)), TRY(cudaEventDestroy(end)), TRY(cudaStreamDestroy(nullptr));
}

int main() {
    devices(), memory(), copies(), symbols(), launches(), streams();
    TRY(cudaDeviceReset());
    TRY(cudaMemcpyFromSymbol(host, table, 16)), SHOW(host[1]);
}
