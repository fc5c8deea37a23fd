// Two streams, and each way to name an NVTX range.
#include <cstdio>
#include <nvtx3/nvToolsExt.h>

__global__ void scale(float *values) { values[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }

int main() {
    constexpr int COUNT = 1 << 16;
    int outer = nvtxRangePushA("before CUDA starts");
    float *host, *device;
    cudaMallocHost(&host, 2 * COUNT * sizeof(float));
    cudaMalloc(&device, 2 * COUNT * sizeof(float));
    cudaStream_t streams[2];
    for (auto &stream : streams) cudaStreamCreate(&stream);

    nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
    nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = nvtxDomainRegisterStringA(domain, "half");
    nvtxRangeId_t whole = nvtxRangeStartW(L"größe");
    int own = -1;
    for (int half = 0; half < 2; ++half) {
        own = nvtxDomainRangePushEx(domain, &attributes);
        cudaMemcpyAsync(device + half * COUNT, host + half * COUNT, COUNT * sizeof(float), cudaMemcpyDefault, streams[half]);
        scale<<<COUNT / 256, 256, 0, streams[half]>>>(device + half * COUNT);
        nvtxDomainRangePop(domain);
    }
    nvtxRangeEnd(whole);
    int inner = nvtxRangePushA("</script><img src=x onerror=alert(1)>\x1b[2J");
    nvtxMarkA("waiting");
    cudaError_t error = cudaDeviceSynchronize();
    printf("%s, levels %d %d %d %d\n", cudaGetErrorString(error), outer, own, inner, nvtxRangePop());
}
