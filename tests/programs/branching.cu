// Graphs with conditional nodes, built by hand and by capture.
#include "check.h"

#if CUDART_VERSION >= 13000
#define NO_DATA nullptr,
#else
#define NO_DATA
#endif

__global__ void choose(cudaGraphConditionalHandle handle, const int *state) { cudaGraphSetConditional(handle, state[0]); }
__global__ void append(int *state, int digit) { state[1] = 10 * state[1] + digit; }
__global__ void count_down(cudaGraphConditionalHandle handle, int *state) {
    if (--state[0] <= 0) cudaGraphSetConditional(handle, 0);
}

cudaStream_t outer, inner;
int *state;

// Adds the node to what `outer` is capturing. Each body appends its number, from 1.
void branch(cudaGraphConditionalHandle handle, cudaGraphConditionalNodeType type, unsigned bodies) {
    cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    cudaGraphNode_t node;
    const cudaGraphNode_t *after;
    size_t count;
    cudaStreamGetCaptureInfo(outer, &status, nullptr, &graph, &after, NO_DATA &count);
    cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
    parameters.conditional.handle = handle, parameters.conditional.type = type, parameters.conditional.size = bodies;
    printf("%zu before, %s\n", count, cudaGetErrorName(cudaGraphAddNode(&node, graph, after, NO_DATA count, &parameters)));
    cudaStreamUpdateCaptureDependencies(outer, &node, NO_DATA 1, cudaStreamSetCaptureDependencies);
    for (unsigned body = 0; body < bodies; body++) {
        cudaStreamBeginCaptureToGraph(inner, parameters.conditional.phGraph_out[body], nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed);
        append<<<1, 1, 0, inner>>>(state, body + 1);
        if (type == cudaGraphCondTypeWhile) count_down<<<1, 1, 0, inner>>>(handle, state);
        cudaStreamEndCapture(inner, nullptr);
    }
}

void test(const char *name, int type, unsigned bodies, bool has_default) {
    cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaGraphConditionalHandle handle;
    cudaStreamBeginCapture(outer, cudaStreamCaptureModeRelaxed);
    cudaStreamGetCaptureInfo(outer, &status, nullptr, &graph);
    cudaGraphConditionalHandleCreate(&handle, graph, 1, has_default ? cudaGraphCondAssignDefault : 0);
    if (!has_default) choose<<<1, 1, 0, outer>>>(handle, state);
    branch(handle, (cudaGraphConditionalNodeType)type, bodies);
    append<<<1, 1, 0, outer>>>(state, 9);
    cudaStreamEndCapture(outer, &graph);
    cudaGraph_t copy;
    SHOW(cudaGraphClone(&copy, graph));
    SHOW(cudaGraphInstantiate(&executable, graph));
    cudaGraphDestroy(graph);
    printf("%s:", name);
    for (int value : {2, 0, 1, 3}) {
        state[0] = value, state[1] = 0;
        cudaGraphLaunch(executable, outer);
        cudaStreamSynchronize(outer);
        printf(" %d", state[1]);
    }
    printf("\n");
}

int main() {
    state = managed<int>(2);
    cudaStreamCreate(&outer), cudaStreamCreate(&inner);
    test("if", cudaGraphCondTypeIf, 1, false);
    test("if and else", cudaGraphCondTypeIf, 2, false);
    test("while", cudaGraphCondTypeWhile, 1, false);
    test("do and while", cudaGraphCondTypeWhile, 1, true);
    test("switch", 2, 3, false);
    cudaGetLastError();

    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaGraphNode_t nodes[3];
    cudaGraphCreate(&graph, 0);
    cudaGraphNodeParams allocate = {cudaGraphNodeTypeMemAlloc}, fill = {cudaGraphNodeTypeMemset}, copy = {cudaGraphNodeTypeMemcpy};
    allocate.alloc.bytesize = 64 << 20;
    allocate.alloc.poolProps.allocType = cudaMemAllocationTypePinned;
    allocate.alloc.poolProps.location.type = cudaMemLocationTypeDevice;
    SHOW(cudaGraphAddNode(&nodes[0], graph, nullptr, NO_DATA 0, &allocate));
    fill.memset.dst = allocate.alloc.dptr, fill.memset.value = 77, fill.memset.elementSize = 4;
    fill.memset.width = fill.memset.height = 1;
    SHOW(cudaGraphAddNode(&nodes[1], graph, &nodes[0], NO_DATA 1, &fill));
    copy.memcpy.copyParams.srcPtr = {allocate.alloc.dptr, 4, 4, 1}, copy.memcpy.copyParams.dstPtr = {state, 4, 4, 1};
    copy.memcpy.copyParams.extent = {4, 1, 1}, copy.memcpy.copyParams.kind = cudaMemcpyDefault;
    SHOW(cudaGraphAddNode(&nodes[2], graph, &nodes[1], NO_DATA 1, &copy));
    cudaGraphInstantiate(&executable, graph), cudaGraphLaunch(executable, outer), cudaStreamSynchronize(outer);
    size_t used, peak;
    cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrUsedMemCurrent, &used);
    cudaFree(allocate.alloc.dptr);
    cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrUsedMemHigh, &peak);
    printf("copied %d, with %zu bytes, and %zu at most\n", state[0], used, peak);
}
