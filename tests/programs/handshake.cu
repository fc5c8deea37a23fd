// Two kernels and the host wait for each other, so none of them can simply run to its end.
#include <cstdio>
#include <cuda/atomic>
using Flag = cuda::atomic_ref<int, cuda::thread_scope_system>;

__global__ void answer(int *flag, int *value) {
    while (Flag(*flag).load() != 1) {}
    *value = 41; // @answer
    Flag(*flag).fetch_add(1);
}
__global__ void follow(int *flag, int *value) {
    while (Flag(*flag).load() != 2) {}
    *value += 1;
}

int main() {
    int *flag, *value, *result;
    cudaMallocHost(&flag, 4), cudaMallocHost(&result, 4), cudaMalloc(&value, 4);
    *flag = 0;
    cudaStream_t first, second, third;
    for (cudaStream_t *stream : {&first, &second, &third}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    cudaEvent_t done;
    cudaEventCreate(&done);
    follow<<<1, 1, 0, first>>>(flag, value);
    cudaEventRecord(done, first);
    answer<<<1, 1, 0, second>>>(flag, value);
    cudaStreamWaitEvent(third, done);
    cudaMemcpyAsync(result, value, 4, cudaMemcpyDeviceToHost, third);
    cudaLaunchHostFunc(third, [](void *result) { printf("%d\n", *(int *)result); }, result);
    Flag(*flag).fetch_add(1);
    return cudaStreamSynchronize(third);
}
