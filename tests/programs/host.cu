// What a program can do around its kernels; its first argument picks which.
#include <cstdio>
#include <string>
#include <unistd.h>

__device__ int mine = 5;
__global__ void add(int *to) { *to += mine++; } // @add
__global__ void greet() { printf("hello\n"); }
__global__ void await(volatile int *flag) { while (!*flag) {} }

int main(int argc, char **argv) {
    std::string what = argv[1];
    int count, value = 0, *data, *flag;
    cudaMalloc(&data, sizeof *data);
    cudaMallocManaged(&flag, sizeof *flag);
    if (what == "devices") {
        cudaGetDeviceCount(&count);
        for (int device = 0; device < count; ++device) {
            cudaSetDevice(device);
            if (device == 1) cudaDeviceEnablePeerAccess(0, 0);
            add<<<1, 1>>>(data);
            const char *error = cudaGetErrorName(cudaDeviceSynchronize());
            cudaSetDevice(0);
            cudaMemcpy(&value, data, sizeof value, cudaMemcpyDeviceToHost);
            printf("device %d: %s, %d\n", device, error, value);
        }
    }
    if (what == "echo") {
        for (int c; (c = getchar()) != EOF;) putchar(c);
        for (int i = 2; i < argc; ++i) printf("[%s]", argv[i]);
        puts("");
        return 7;
    }
    if (what == "unsupported") {
        cudaExternalMemory_t handle = nullptr;
        for (int i = 0; i < 2; ++i) value = cudaDestroyExternalMemory(handle);
        puts(cudaGetErrorName(cudaError_t(value)));
    }
    if (what == "device-pointer") return *(volatile int *)data;
    if (what == "no-wait") greet<<<1, 1>>>();
    if (what == "signals" || what == "forgets") {
        await<<<1, 1>>>(flag);
        usleep(300000);
        *flag = what == "signals";
        puts(cudaGetErrorName(cudaDeviceSynchronize()));
    }
}
