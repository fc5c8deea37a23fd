// Prints a total that depends on the schedule.
#include <cstdio>

__global__ void count(volatile int *total) {
    for (int i = 0; i < 200; i++) *total = *total + 1;
}

int main() {
    int *total;
    cudaMallocManaged(&total, sizeof(int));
    count<<<4, 64>>>(total);
    cudaDeviceSynchronize();
    printf("%d\n", *total);
}
