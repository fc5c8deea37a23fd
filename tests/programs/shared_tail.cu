// Reads seven words of shared memory as two vectors, as nvcc's own code for such an array does.
#include <cstdio>

__global__ void sum() {
    extern __shared__ int4 words[];
    for (int i = 0; i < 7; ++i) ((int *)words)[i] = i;
    int4 last;
    asm volatile("ld.v4.b32 {%0,%1,%2,%3},[%4];" : "=r"(last.x), "=r"(last.y), "=r"(last.z), "=r"(last.w) : "l"(words + 1) : "memory");
    printf("%d\n", last.x + last.y + last.z);
}

int main() {
    sum<<<1, 1, 28>>>();
    return cudaDeviceSynchronize();
}
