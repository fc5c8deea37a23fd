// host_accesses NAME. The host's own reads and writes race with the GPU in each bug_* case, at the line marked FAULT.
// The ok_* cases are correct. The verdicts come from the runtime's manual.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <semaphore.h>
#include <string>
#include <unistd.h>

constexpr int N = 1 << 16, BYTES = N * sizeof(int);
sem_t is_filled;

__global__ void fill(int *p, int value) { p[blockIdx.x * 256 + threadIdx.x] = value; }
__global__ void await(volatile int *flag) {
    while (!*flag) {
    }
}
__global__ void publish(int *data, volatile int *flag) {
    *data = 7;
    __threadfence_system();
    *flag = 1;
}

int main(int, char **argv) {
    std::string name = argv[1];
    auto has = [&](const char *word) { return name.find(word) != name.npos; };
    bool is_bug = has("bug_");
    int *device, *host, *flag, first = 0, expected = 7;
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&device, BYTES), cudaMallocHost(&flag, 4), *flag = 0, sem_init(&is_filled, 0, 0);
    int bytes = has("small") ? 400 : BYTES;
    if (has("registered")) {
        host = (int *)malloc(bytes);
        cudaHostRegister(host, bytes, cudaHostRegisterDefault);
    } else {
        cudaMallocHost(&host, bytes);
    }
    memset(host, 0, bytes);
    volatile int *data = host;
    fill<<<N / 256, 256, 0, stream>>>(device, 7);

    if (has("upload")) {
        *data = 7;
        if (has("sleeping")) cudaLaunchHostFunc(stream, [](void *) { usleep(50000); }, nullptr);
        cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream);
        if (!is_bug) cudaStreamSynchronize(stream);
        *data = 8; // FAULT
        cudaMemcpyAsync(&first, device, 4, cudaMemcpyDeviceToHost, stream); // FAULT, if the write is seen only here
    } else if (has("download")) {
        cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream);
        if (!is_bug) cudaStreamSynchronize(stream);
        first = *data; // FAULT
    } else if (has("kernel")) {
        cudaLaunchHostFunc(stream, [](void *) {}, nullptr);
        fill<<<1, 256, 0, stream>>>(host, 7);
        if (!is_bug) cudaStreamSynchronize(stream);
        first = *data; // FAULT
    } else if (has("producer")) {
        // The stream waits until the host has filled the buffer.
        if (has("function")) cudaLaunchHostFunc(stream, [](void *) { sem_wait(&is_filled); }, nullptr);
        else await<<<1, 1, 0, stream>>>(flag);
        cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream);
        for (int i = 0; i < bytes / 4; i++) data[i] = 7;
        *(volatile int *)flag = 1, sem_post(&is_filled);
        if (is_bug) *data = 8; // FAULT
        cudaMemcpyAsync(&first, device, 4, cudaMemcpyDeviceToHost, stream);
    } else if (has("flag")) {
        if (has("earlier")) fill<<<1, 256, 0, stream>>>(host, 7);
        publish<<<1, 1, 0, stream>>>(has("earlier") ? device : host, flag);
        while (!is_bug && !*(volatile int *)flag) {
        }
        first = *data; // FAULT
    } else if (has("neighbour")) {
        // The host works for long in the page where the copy ends.
        cudaMemcpyAsync(host, device, 100, cudaMemcpyDeviceToHost, stream);
        for (int i = 0; i < 5000; i++) data[25 + i % 900] = i; // @beside
        volatile size_t size = 8000; // @clear
        if (has("crash")) *(volatile int *)device = 1; // @crash
        memset(host + 25 - is_bug, 0, size); // FAULT
        cudaStreamSynchronize(stream), first = *data;
    }
    cudaStreamSynchronize(stream);
    printf("%d\n", first);
    return !is_bug && first != expected;
}
