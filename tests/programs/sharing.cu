// Two processes share memory and an event, in each of CUDA's three ways. They take turns, so the output has one order.
#include "driver.h"
#include <cstdio>
#include <cstring>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRY(...) printf("%s: %d\n", #__VA_ARGS__, (int)(__VA_ARGS__))
const size_t SIZE = 2 << 20;
const auto BY_DESCRIPTOR = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
int peer;

__global__ void add(int *to, int amount) { *to += amount; } // @add

// It gives up after five seconds.
__global__ void await(volatile int *words) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (!words[1] && now - start < 5'000'000'000);
    words[0] = words[1];
}

int value(void *at) {
    int result = -1;
    cudaMemcpy(&result, at, 4, cudaMemcpyDeviceToHost);
    return result;
}

// Passes the turn with some bytes and a descriptor, or waits for that.
template <class T> int exchange(bool sends, T &data, int descriptor = 0) {
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    iovec bytes = {&data, sizeof data};
    msghdr message = {nullptr, 0, &bytes, 1, control, sizeof control};
    cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    *(int *)CMSG_DATA(header) = descriptor ? descriptor : STDOUT_FILENO, fflush(stdout);
    if ((sends ? sendmsg(peer, &message, 0) : recvmsg(peer, &message, 0)) <= 0) _exit(1);
    return *(int *)CMSG_DATA(header);
}
template <class T> void send(T data, int descriptor = 0) { exchange(true, data, descriptor); }
template <class T> int receive(T &data) { return exchange(false, data); }
void pass() { send(0); }
void wait_for_turn() {
    int nothing;
    receive(nothing);
}

int *map(CUmemGenericAllocationHandle handle) {
    CUdeviceptr address;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    DRIVER(cuMemAddressReserve)(&address, SIZE, 0, 0, 0), TRY(DRIVER(cuMemMap)(address, SIZE, 0, handle, 0));
    DRIVER(cuMemSetAccess)(address, SIZE, &access, 1);
    return (int *)address;
}

void owner() {
    int *memory, *own, *managed, *pooled, descriptor;
    cudaIpcMemHandle_t handle;
    cudaIpcEventHandle_t event_handle;
    cudaEvent_t event, plain;
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&memory, SIZE), cudaMallocManaged(&managed, 4), cudaMemset(memory, 0, SIZE), add<<<1, 1>>>(memory, 1), cudaDeviceSynchronize();
    TRY(cudaIpcGetMemHandle(&handle, managed)), TRY(cudaIpcGetMemHandle(&handle, &handle)), TRY(cudaIpcGetMemHandle(&handle, memory + 100));
    TRY(cudaIpcOpenMemHandle((void **)&own, handle, cudaIpcMemLazyEnablePeerAccess));
    cudaEventCreate(&plain), TRY(cudaIpcGetEventHandle(&event_handle, plain));
    cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming), TRY(cudaIpcGetEventHandle(&event_handle, event));
    send(handle), send(event_handle), wait_for_turn();
    TRY(cudaStreamWaitEvent(stream, event)), add<<<1, 1, 0, stream>>>(memory, 100), cudaStreamSynchronize(stream), TRY(value(memory));
    await<<<1, 1, 0, stream>>>(memory), TRY(cudaEventRecord(event, stream)), pass(), wait_for_turn();
    cudaDeviceSynchronize(), TRY(cudaFree(memory));

    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle physical;
    DRIVER(cuMemCreate)(&physical, SIZE, &properties, 0), TRY(DRIVER(cuMemExportToShareableHandle)(&descriptor, physical, BY_DESCRIPTOR, 0));
    properties.requestedHandleTypes = BY_DESCRIPTOR, DRIVER(cuMemCreate)(&physical, SIZE, &properties, 0);
    memory = map(physical), cudaMemset(memory, 2, 4), cudaDeviceSynchronize(), DRIVER(cuMemUnmap)((CUdeviceptr)memory, SIZE);
    TRY(DRIVER(cuMemExportToShareableHandle)(&descriptor, physical, BY_DESCRIPTOR, 0));
    send(0, descriptor), close(descriptor), wait_for_turn(), TRY(value(map(physical)));

    cudaMemPoolProps pool_properties = {cudaMemAllocationTypePinned, cudaMemHandleTypePosixFileDescriptor, {cudaMemLocationTypeDevice, 0}};
    cudaMemPool_t pool;
    cudaMemPoolPtrExportData pointer;
    cudaDeviceGetDefaultMemPool(&pool, 0), TRY(cudaMemPoolExportToShareableHandle(&descriptor, pool, cudaMemHandleTypePosixFileDescriptor, 0));
    TRY(cudaMemPoolCreate(&pool, &pool_properties)), TRY(cudaMemPoolExportToShareableHandle(&descriptor, pool, cudaMemHandleTypePosixFileDescriptor, 0));
    cudaMallocAsync(&pooled, 64, pool, stream), cudaMemsetAsync(pooled, 3, 64, stream), cudaStreamSynchronize(stream);
    TRY(cudaIpcGetMemHandle(&handle, pooled)), TRY(cudaMemPoolExportPointer(&pointer, pooled));
    send(pointer, descriptor), wait(nullptr), TRY(value(pooled));
}

void guest() {
    int *memory, *again, nothing;
    cudaIpcMemHandle_t handle;
    cudaIpcEventHandle_t event_handle;
    cudaEvent_t event;
    receive(handle), receive(event_handle);
    TRY(cudaIpcOpenMemHandle((void **)&memory, handle, cudaIpcMemLazyEnablePeerAccess)), TRY(value(memory));
    TRY(cudaIpcOpenMemHandle((void **)&again, handle, cudaIpcMemLazyEnablePeerAccess)), TRY(again == memory), TRY(cudaIpcCloseMemHandle(again));
    TRY(cudaIpcOpenEventHandle(&event, event_handle)), TRY(cudaEventSynchronize(event));
    add<<<1, 1>>>(memory, 10), TRY(cudaEventRecord(event)), pass(), wait_for_turn();
    TRY(cudaEventQuery(event)), add<<<1, 1>>>(memory + 1, 7), TRY(cudaEventSynchronize(event)), TRY(value(memory));
    TRY(cudaEventDestroy(event)), TRY(cudaIpcCloseMemHandle(memory)), TRY(cudaIpcCloseMemHandle(memory)), pass();

    CUmemGenericAllocationHandle physical;
    long descriptor = receive(nothing);
    TRY(DRIVER(cuMemImportFromShareableHandle)(&physical, (void *)descriptor, BY_DESCRIPTOR));
    memory = map(physical), add<<<1, 1>>>(memory, 1), cudaDeviceSynchronize();
    TRY(DRIVER(cuMemUnmap)((CUdeviceptr)memory, SIZE)), TRY(DRIVER(cuMemRelease)(physical)), pass();

    cudaMemPool_t pool;
    cudaMemPoolPtrExportData pointer;
    cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
    descriptor = receive(pointer);
    TRY(cudaMemPoolImportFromShareableHandle(&pool, (void *)descriptor, cudaMemHandleTypePosixFileDescriptor, 0));
    cudaMemPoolSetAccess(pool, &access, 1), TRY(cudaMallocAsync(&again, 64, pool, 0));
    TRY(cudaMemPoolImportPointer((void **)&memory, pool, &pointer)), add<<<1, 1>>>(memory, 1), TRY(cudaFreeAsync(memory, 0));
    cudaDeviceSynchronize();
}

int main() {
    int ends[2];
    socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends);
    bool is_owner = fork();
    peer = ends[is_owner], close(ends[!is_owner]);
    is_owner ? owner() : guest();
}
