// What the driver API answers to mistakes, and its arrays and textures.
#include "check.h"
#include "driver.h"

#define TRY(name, ...) printf("%s(%s) %d\n", #name, #__VA_ARGS__, DRIVER(name)(__VA_ARGS__))

__global__ void sample(cudaTextureObject_t fractions, cudaTextureObject_t integers, cudaSurfaceObject_t surface, float *out) {
    int i = threadIdx.x;
    out[i] = tex2D<float2>(fractions, i * 0.3f, 0.75f).y;
    out[8 + i] = tex1Dfetch<short>(integers, i);
    out[16 + i] = surf2Dread<uchar2>(surface, 2 * (i % 4), i / 4).x;
}

void textures() {
    unsigned char texels[16];
    for (int i = 0; i < 16; i++) texels[i] = 200 + 17 * i;
    CUarray array;
    CUDA_ARRAY3D_DESCRIPTOR shape = {4, 2, 0, CU_AD_FORMAT_UNSIGNED_INT8, 2, CUDA_ARRAY3D_SURFACE_LDST};
    TRY(cuArray3DCreate, &array, &shape);
    CUDA_MEMCPY2D copy = {};
    copy.srcMemoryType = CU_MEMORYTYPE_HOST, copy.srcHost = texels, copy.srcPitch = 8;
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY, copy.dstArray = array, copy.WidthInBytes = 8, copy.Height = 2;
    TRY(cuMemcpy2D, &copy);
    CUDA_RESOURCE_DESC plane = {CU_RESOURCE_TYPE_ARRAY}, line = {CU_RESOURCE_TYPE_LINEAR};
    plane.res.array.hArray = array;
    DRIVER(cuMemAlloc)(&line.res.linear.devPtr, 16), DRIVER(cuMemcpyHtoD)(line.res.linear.devPtr, texels, 16);
    line.res.linear.format = CU_AD_FORMAT_SIGNED_INT16, line.res.linear.numChannels = 1, line.res.linear.sizeInBytes = 16;
    CUDA_TEXTURE_DESC wrapped = {}, plain = {};
    wrapped.flags = CU_TRSF_NORMALIZED_COORDINATES, plain.flags = CU_TRSF_READ_AS_INTEGER;
    CUtexObject fractions, integers;
    CUsurfObject surface;
    TRY(cuTexObjectCreate, &fractions, &plane, &wrapped, nullptr);
    TRY(cuTexObjectCreate, &integers, &line, &plain, nullptr);
    TRY(cuSurfObjectCreate, &surface, &plane);
    float *out = managed<float>(24);
    sample<<<1, 8>>>(fractions, integers, surface, out);
    TRY(cuCtxSynchronize);
    for (int i = 0; i < 24; i++) printf("%g%c", out[i], i % 8 == 7 ? '\n' : ' ');
    TRY(cuTexObjectDestroy, fractions);
    TRY(cuArrayDestroy, array);
    CUDA_ARRAY_DESCRIPTOR flat = {4, 2, CU_AD_FORMAT_FLOAT, 1}, odd = {4, 2, CU_AD_FORMAT_FLOAT, 3};
    TRY(cuArrayCreate, &array, &flat);
    TRY(cuArrayCreate, &array, &odd);
}

int main() {
    const char *text = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry idle(.param .u32 unused) { ret; }";
    CUdevice device;
    CUcontext context;
    CUmodule module, other;
    CUfunction kernel;
    CUdeviceptr memory, start;
    CUevent timed, untimed;
    size_t size;
    int value;
    float milliseconds;
    void *arguments[] = {&value};
    TRY(cuInit, 0);
    TRY(cuDeviceGet, &device, 99);
    TRY(cuDeviceGetAttribute, &value, (CUdevice_attribute)9999, 0);
    TRY(cuCtxGetDevice, &device);
    TRY(cuCtxPopCurrent, &context);
    DRIVER(cuDevicePrimaryCtxRetain)(&context, 0), DRIVER(cuCtxSetCurrent)(context);
    TRY(cuMemAlloc, &memory, 0);
    TRY(cuMemAlloc, &memory, 1UL << 45);
    TRY(cuMemAlloc, &memory, 1024);
    TRY(cuMemFree, memory + 4);
    TRY(cuMemFreeHost, (void *)memory);
    TRY(cuMemcpyHtoD, memory + 1020, text, 8);
    TRY(cuMemsetD8, memory, 0, 2048);
    TRY(cuMemsetD32, memory + 1, 0, 4);
    TRY(cuMemGetAddressRange, &start, &size, 4096);
    TRY(cuPointerGetAttribute, &value, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)text);
    TRY(cuMemHostUnregister, &value);
    TRY(cuModuleLoad, &other, "absent");
    TRY(cuModuleLoadData, &other, ".version 8.0\n.target sm_75\n.entry {");
    TRY(cuModuleLoadData, &module, text);
    TRY(cuModuleGetFunction, &kernel, module, "absent");
    TRY(cuModuleGetGlobal, &start, &size, module, "absent");
    TRY(cuModuleGetFunction, &kernel, module, "idle");
    TRY(cuLaunchKernel, kernel, 0, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
    TRY(cuLaunchKernel, kernel, 1, 1, 1, 1025, 1, 1, 0, nullptr, arguments, nullptr);
    TRY(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 50000, nullptr, arguments, nullptr);
    TRY(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
    TRY(cuLaunchKernel, nullptr, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
    TRY(cuLaunchCooperativeKernel, kernel, 1 << 20, 1, 1, 1, 1, 1, 0, nullptr, arguments);
    TRY(cuFuncSetAttribute, kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1 << 20);
    DRIVER(cuEventCreate)(&timed, 0), DRIVER(cuEventCreate)(&untimed, CU_EVENT_DISABLE_TIMING);
    TRY(cuEventElapsedTime, &milliseconds, timed, timed);
    DRIVER(cuEventRecord)(timed, nullptr), DRIVER(cuEventRecord)(untimed, nullptr), DRIVER(cuCtxSynchronize)();
    TRY(cuEventElapsedTime, &milliseconds, timed, untimed);
    TRY(cuStreamBeginCapture, nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL);
    TRY(cuCtxSetLimit, CU_LIMIT_STACK_SIZE, 1UL << 30);
    textures();
}
