// Virtual memory management through the driver API, with good and bad arguments.
#include "generated.h"

#define TRY(name, ...) printf("%s(%s) %d\n", #name, #__VA_ARGS__, DRIVER(name)(__VA_ARGS__))
const size_t UNIT = 2 << 20;
CUmemAllocationProp device = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
CUmemAccessDesc open_to = {device.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
CUdeviceptr range, other;
CUmemGenericAllocationHandle small, large, handle;

__global__ void count_up(int *values) { values[threadIdx.x] += threadIdx.x + 1; }
void show(CUdeviceptr at) {
    int values[4] = {};
    int error = cudaMemcpy(values, (void *)at, sizeof values, cudaMemcpyDeviceToHost);
    printf("%d: %d %d %d %d\n", error, values[0], values[1], values[2], values[3]);
}
void prepare() {
    DRIVER(cuMemAddressReserve)(&range, 4 * UNIT, 0, 0, 0);
    DRIVER(cuMemCreate)(&small, UNIT, &device, 0), DRIVER(cuMemCreate)(&large, 2 * UNIT, &device, 0);
}

void calls() {
    size_t size = 0;
    for (auto kind : {CU_MEM_ALLOC_GRANULARITY_MINIMUM, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED}) TRY(cuMemGetAllocationGranularity, &size, &device, kind), printf("%zu\n", size);
    CUmemAllocationProp absent = device, untyped = device;
    absent.location.id = 9, untyped.type = CU_MEM_ALLOCATION_TYPE_INVALID;
    TRY(cuMemCreate, &handle, 0, &device, 0), TRY(cuMemCreate, &handle, 4096, &device, 0), TRY(cuMemCreate, &handle, UNIT, &device, 1);
    TRY(cuMemCreate, &handle, UNIT, &absent, 0), TRY(cuMemCreate, &handle, UNIT, &untyped, 0), TRY(cuMemCreate, &handle, UNIT << 20, &device, 0);
    TRY(cuMemAddressReserve, &other, 0, 0, 0, 0), TRY(cuMemAddressReserve, &other, 100, 0, 0, 0), TRY(cuMemAddressReserve, &other, 4096, 0, 0, 0);
    TRY(cuMemAddressReserve, &other, UNIT, 3, 0, 0), TRY(cuMemAddressReserve, &other, UNIT, 0, 0, 1);
    TRY(cuMemAddressReserve, &other, UNIT, 64 * UNIT, 0, 0), printf("%llu\n", other % (64 * UNIT));
    prepare();
    TRY(cuMemMap, range + 4096, UNIT, 0, small, 0), TRY(cuMemMap, range, 2 * UNIT, 0, small, 0), TRY(cuMemMap, range, UNIT, UNIT, large, 0);
    TRY(cuMemMap, range, UNIT, 0, large, 0), TRY(cuMemMap, range, UNIT, 0, small, 1);
    TRY(cuMemSetAccess, range, UNIT, &open_to, 1);
    TRY(cuMemMap, range, UNIT, 0, small, 0), TRY(cuMemMap, range, 2 * UNIT, 0, large, 0), TRY(cuMemMap, range + UNIT, 2 * UNIT, 0, large, 0);
    unsigned long long rights = 9;
    TRY(cuMemGetAccess, &rights, &device.location, range), printf("%llu\n", rights), show(range);
    TRY(cuMemSetAccess, range, 4 * UNIT, &open_to, 1), TRY(cuMemSetAccess, range, 2 * UNIT, &open_to, 1), TRY(cuMemSetAccess, range, 3 * UNIT, &open_to, 1);
    TRY(cuMemGetAccess, &rights, &device.location, range + UNIT), printf("%llu\n", rights);

    // A copy and a warp each reach across two mappings.
    TRY(cuMemsetD8, range, 0, 3 * UNIT);
    count_up<<<1, 4>>>((int *)(range + UNIT - 8)), show(range + UNIT - 8);
    TRY(cuMemRetainAllocationHandle, &handle, (void *)(range + UNIT + 8)), printf("%d\n", handle == large), TRY(cuMemRelease, handle);
    TRY(cuMemRetainAllocationHandle, &handle, (void *)(range + 3 * UNIT));
    TRY(cuMemGetAllocationPropertiesFromHandle, &absent, small), printf("%d %d %d\n", absent.type, absent.location.type, absent.location.id);
    TRY(cuMemFree, range), TRY(cuMemAddressFree, range, 4 * UNIT), TRY(cuMemUnmap, range + UNIT, UNIT), TRY(cuMemUnmap, range + 3 * UNIT, UNIT);

    // The contents move with the handle, and outlive its release while they are mapped.
    TRY(cuMemUnmap, range, UNIT), show(range);
    TRY(cuMemMap, range + 3 * UNIT, UNIT, 0, small, 0), TRY(cuMemRelease, small), TRY(cuMemSetAccess, range + 3 * UNIT, UNIT, &open_to, 1);
    show(range + 4 * UNIT - 16);
    TRY(cuMemUnmap, range + UNIT, 3 * UNIT), TRY(cuMemRelease, large);
    TRY(cuMemAddressFree, range, UNIT), TRY(cuMemAddressFree, range, 4 * UNIT), TRY(cuMemAddressFree, range, 4 * UNIT);
}

int main() {
    alone(calls);
    alone([] { prepare(), DRIVER(cuMemMap)(range, UNIT, 0, small, 0), count_up<<<1, 4>>>((int *)range), SHOW(cudaDeviceSynchronize()); });
}
