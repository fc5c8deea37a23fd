// An allocator that describes its pool through NVTX.
#include <nvtx3/nvToolsExtMem.h>

__global__ void fill(int *data) { data[threadIdx.x] = 1; }

int main() {
    char *pool;
    cudaMalloc(&pool, 4096);
    nvtxDomainHandle_t domain = nvtxDomainCreateA("pool");
    nvtxMemVirtualRangeDesc_t whole = {4096, pool}, part = {128, pool + 256};
    nvtxMemHeapDesc_t heap = {NVTX_EXT_COMPATID_MEM, sizeof heap, 0, NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                              NVTX_MEM_TYPE_VIRTUAL_ADDRESS, sizeof whole, &whole};
    nvtxMemRegionsRegisterBatch_t batch = {NVTX_EXT_COMPATID_MEM, sizeof batch, NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                           nvtxMemHeapRegister(domain, &heap), 1, sizeof part, &part};
    nvtxMemRegionsRegister(domain, &batch);
    fill<<<1, 32>>>((int *)part.ptr);
    fill<<<1, 33>>>((int *)part.ptr);
    nvtxMemRegionRef_t reference = {part.ptr};
    nvtxMemRegionsUnregisterBatch_t gone = {NVTX_EXT_COMPATID_MEM, sizeof gone, NVTX_MEM_REGION_REF_TYPE_POINTER,
                                            1, sizeof reference, &reference};
    nvtxMemRegionsUnregister(domain, &gone);
    fill<<<1, 2>>>((int *)part.ptr);
    cudaDeviceSynchronize();
}
