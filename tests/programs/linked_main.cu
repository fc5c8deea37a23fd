// With linked_part.cu: separate compilation. Both files have a static `secret` and an instance of `triple`.
#include <cstdio>

extern __device__ int counter;
__device__ int bump(int by);
static __device__ int secret = 1;
template <class T> __device__ __noinline__ T triple(T x) { return 3 * x; }

__global__ void linked() {
    int before = bump(triple(2));
    printf("%d %d %d\n", before, counter, secret);
}

int main() {
    int start = 100;
    cudaMemcpyToSymbol(counter, &start, sizeof start);
    linked<<<1, 1>>>();
    return cudaDeviceSynchronize();
}
