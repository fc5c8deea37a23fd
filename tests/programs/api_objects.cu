// Queries and edits of graphs, user objects, waits for values, and other calls that need real objects.
#include "driver.h"
#include <atomic>
#include <cstdio>
#include <cstring>
#include <unistd.h>

#define TRY(...) printf("%s: %d\n", #__VA_ARGS__, (int)(__VA_ARGS__))

__device__ int variable[4];
__global__ void add(int *to, char small, long large) { *to += small + large; }
__global__ void through(int **pointer) { **pointer = 9; }
int *memory, *pinned;
cudaStream_t stream, other;

int value(int index = 0) {
    int result = -1;
    cudaDeviceSynchronize(), cudaMemcpy(&result, memory + index, 4, cudaMemcpyDeviceToHost);
    return result;
}

int run(cudaGraph_t graph) {
    cudaGraphExec_t executable;
    cudaMemset(memory, 0, 4), cudaGraphInstantiate(&executable, graph), cudaGraphLaunch(executable, stream);
    return cudaGraphExecDestroy(executable), value();
}

void graphs() {
    cudaGraph_t graph, clone, parent, inner;
    cudaGraphNode_t nodes[3], found[3], child;
    size_t count = 1;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    cudaMemsetAsync(memory, 0, 8, stream), add<<<1, 1, 0, stream>>>(memory, 1, 20);
    cudaMemcpyAsync(pinned, memory, 4, cudaMemcpyDeviceToHost, stream), cudaStreamEndCapture(stream, &graph);
    cudaGraphGetRootNodes(graph, nodes, &count);
    for (int i : {0, 1}) TRY(cudaGraphNodeGetDependentNodes(nodes[i], nodes + i + 1, nullptr, &count));
    count = 3;
    TRY(cudaGraphNodeGetDependencies(nodes[2], found, nullptr, &count)), TRY(count), TRY(found[0] == nodes[1] && !found[1]);

    cudaMemsetParams fill;
    TRY(cudaGraphMemsetNodeGetParams(nodes[0], &fill)), TRY(fill.dst == memory), TRY(fill.width * fill.elementSize), TRY(fill.height);
    cudaMemcpy3DParms copy;
    TRY(cudaGraphMemcpyNodeGetParams(nodes[2], &copy)), TRY(copy.srcPtr.ptr == memory && copy.dstPtr.ptr == pinned);
    TRY(copy.extent.width), TRY(copy.kind), TRY(cudaGraphMemcpyNodeSetParams(nodes[2], &copy));
    cudaKernelNodeParams kernel;
    TRY(cudaGraphKernelNodeGetParams(nodes[0], &kernel)), TRY(cudaGraphKernelNodeGetParams(nodes[1], &kernel));
    TRY(kernel.func == (void *)add), TRY(kernel.blockDim.x), TRY(*(char *)kernel.kernelParams[1]), TRY(*(long *)kernel.kernelParams[2]);
    long larger = 40;
    void *arguments[] = {kernel.kernelParams[0], kernel.kernelParams[1], &larger};
    kernel.kernelParams = arguments;
    TRY(cudaGraphKernelNodeSetParams(nodes[1], &kernel)), TRY(run(graph)), TRY(*pinned);

    cudaGraphExec_t executable;
    unsigned is_enabled;
    cudaGraphInstantiate(&executable, graph);
    TRY(cudaGraphNodeSetEnabled(executable, nodes[1], 0)), TRY(cudaGraphNodeGetEnabled(executable, nodes[1], &is_enabled)), TRY(is_enabled);
    cudaGraphLaunch(executable, stream), TRY(value());
    TRY(cudaGraphNodeSetEnabled(executable, nodes[1], 1)), cudaGraphLaunch(executable, stream), TRY(value());

    cudaGraphClone(&clone, graph);
    TRY(cudaGraphNodeFindInClone(found, nodes[1], graph)), TRY(cudaGraphNodeFindInClone(found, nodes[1], clone));
    TRY(cudaGraphDestroyNode(found[0])), TRY(cudaGraphGetEdges(clone, nullptr, nullptr, nullptr, &count)), TRY(count), TRY(run(graph));

    cudaGraphCreate(&parent, 0), cudaGraphAddChildGraphNode(&child, parent, nullptr, 0, graph);
    TRY(cudaGraphChildGraphNodeGetGraph(child, &inner)), count = 1, cudaGraphGetRootNodes(inner, found, &count);
    fill.value = 1, fill.width = 1;
    TRY(cudaGraphMemsetNodeSetParams(found[0], &fill)), TRY(run(parent)), TRY(run(graph));

    TRY(cudaGraphRemoveDependencies(graph, nodes, nodes + 2, nullptr, 1)), TRY(cudaGraphRemoveDependencies(graph, nodes + 1, nodes + 2, nullptr, 1));
    TRY(cudaGraphMemcpyNodeSetParamsToSymbol(nodes[2], variable, memory + 4, 4, 16, cudaMemcpyDeviceToDevice));
    TRY(cudaGraphAddMemcpyNodeToSymbol(found, graph, nodes + 1, 1, variable, memory, 4, 8, cudaMemcpyDeviceToDevice));
    TRY(cudaGraphAddMemcpyNodeFromSymbol(found + 1, graph, found, 1, memory + 2, variable, 4, 8, cudaMemcpyDeviceToDevice));
    cudaGraphDestroyNode(nodes[2]), run(graph), TRY(value(2));
    TRY(cudaGraphAddMemcpyNode1D(found, graph, nullptr, 0, memory, pinned, 1 << 30, cudaMemcpyHostToDevice));
}

std::atomic<int> destroyed;
int destroyed_soon() { return usleep(600'000), destroyed; }

void user_objects() {
    cudaUserObject_t object;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    auto destroy = [](void *) { ++destroyed; };
    TRY(cudaUserObjectCreate(&object, nullptr, destroy, 0, cudaUserObjectNoDestructorSync)), TRY(cudaUserObjectCreate(&object, nullptr, destroy, 1, 0));
    TRY(cudaUserObjectCreate(&object, nullptr, destroy, 2, cudaUserObjectNoDestructorSync)), cudaGraphCreate(&graph, 0);
    TRY(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove)), TRY(cudaUserObjectRelease(object, 1));
    cudaGraphInstantiate(&executable, graph), cudaGraphDestroy(graph), TRY(destroyed_soon());
    cudaGraphExecDestroy(executable), TRY(destroyed_soon());
}

void values() {
    auto word = (CUdeviceptr)(memory + 8);
    cudaMemset(memory, 0, 64), add<<<1, 1>>>(memory, 0, 0), cudaDeviceSynchronize();
    TRY(DRIVER(cuStreamWaitValue32)(stream, word + 1, 0, 0)), TRY(DRIVER(cuStreamWaitValue64)(stream, word + 4, 0, 0));
    TRY(DRIVER(cuStreamWaitValue32)(stream, word, 5, CU_STREAM_WAIT_VALUE_GEQ)), add<<<1, 1, 0, stream>>>(memory, 1, 0);
    usleep(150'000), TRY(cudaStreamQuery(stream));
    add<<<1, 1, 0, other>>>(memory, 2, 0), TRY(DRIVER(cuStreamWriteValue32)(other, word, 6, 0)), TRY(value());

    CUstreamBatchMemOpParams batch[2] = {};
    *pinned = 0;
    batch[0].waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, (CUdeviceptr)pinned, {4}, CU_STREAM_WAIT_VALUE_AND};
    batch[1].writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, (CUdeviceptr)memory, {77}};
    TRY(DRIVER(cuStreamBatchMemOp)(stream, 2, batch, 0)), *(volatile int *)pinned = 3;
    usleep(150'000), TRY(cudaStreamQuery(stream)), *(volatile int *)pinned = 6, TRY(value());
}

void registered() {
    alignas(4096) static int page[1024];
    int *pointer = page + 3, *on_device;
    TRY(cudaHostRegister(page, sizeof page, 0)), cudaMemcpy(memory, &pointer, 8, cudaMemcpyHostToDevice);
    through<<<1, 1>>>((int **)memory), TRY(cudaDeviceSynchronize()), TRY(page[3]);
    TRY(cudaHostGetDevicePointer(&on_device, page, 0)), TRY(on_device == page), TRY(cudaMemset(on_device, 1, 4)), TRY(page[0]);
    TRY(cudaHostUnregister(page));
}

void descriptions() {
    CUarray arrays[2];
    CUDA_ARRAY_DESCRIPTOR shape = {16, 0, CU_AD_FORMAT_SIGNED_INT16, 2}, read = {};
    int numbers[4] = {1, 2, 3, 4}, device = -1;
    for (auto &array : arrays) DRIVER(cuArrayCreate)(&array, &shape);
    TRY(DRIVER(cuArrayGetDescriptor)(&read, arrays[0])), TRY(read.Width), TRY(read.Format), TRY(read.NumChannels);
    TRY(DRIVER(cuMemcpyHtoA)(arrays[0], 8, numbers, 16)), TRY(DRIVER(cuMemcpyAtoA)(arrays[1], 0, arrays[0], 12, 8));
    TRY(DRIVER(cuMemcpyAtoH)(numbers, arrays[1], 0, 8)), TRY(numbers[0]), TRY(DRIVER(cuMemcpyHtoA)(arrays[0], 56, numbers, 16));

    cudaResourceDesc resource = {cudaResourceTypeArray}, resource_read;
    cudaTextureDesc sampling = {{cudaAddressModeBorder}}, sampling_read;
    cudaTextureObject_t texture;
    resource.res.array.array = (cudaArray_t)arrays[0], cudaCreateTextureObject(&texture, &resource, &sampling, nullptr);
    TRY(cudaGetTextureObjectResourceDesc(&resource_read, texture)), TRY(resource_read.res.array.array == resource.res.array.array);
    TRY(cudaGetTextureObjectTextureDesc(&sampling_read, texture)), TRY(sampling_read.addressMode[0]);

    char bus[32];
    cudaDeviceGetPCIBusId(bus, sizeof bus, 0), TRY(cudaDeviceGetByPCIBusId(&device, bus)), TRY(device);

    void *targets[] = {memory, memory + 1};
    const void *sources[] = {pinned + 1, pinned};
    size_t sizes[] = {4, 4}, first = 0;
    cudaMemcpyAttributes in_order = {cudaMemcpySrcAccessOrderStream};
    pinned[0] = 11, pinned[1] = 12;
    TRY(cudaMemcpyBatchAsync(targets, sources, sizes, 2, &in_order, &first, 1, stream)), TRY(value(0)), TRY(value(1));
}

int main() {
    cudaMalloc(&memory, 256), cudaMemset(memory, 0, 256), cudaMallocHost(&pinned, 256);
    cudaStreamCreate(&stream), cudaStreamCreate(&other);
    graphs(), user_objects(), values(), registered(), descriptions();
}
