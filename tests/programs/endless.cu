// A kernel that never ends, and that no one could prove stuck. Prints its process id once it is launched.
#include <cstdio>
#include <unistd.h>

__global__ void endless(volatile unsigned *counter) {
    for (;;) ++*counter;
}

int main() {
    unsigned *counter;
    cudaMallocManaged(&counter, sizeof *counter);
    endless<<<2, 64>>>(counter);
    while (*(volatile unsigned *)counter == 0) {}
    printf("pid %d\n", getpid());
    fflush(stdout);
    return cudaDeviceSynchronize();
}
