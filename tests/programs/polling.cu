// polling query|free: correct. The host asks about a stream, or frees on it, while its kernel waits for the host.
// On an H200 they print "query 600" or "free 0", and then 0.
// polling ballot: a vote is used as if it were a memory barrier.
#include <cstdio>
#include <string>
__global__ void wait(volatile int *f) {
    while (!*f) {
    }
}
__global__ void lanes(int *o) {
    __shared__ int s[32];
    s[threadIdx.x] = threadIdx.x;
    unsigned m = __ballot_sync(~0u, 1);
    o[threadIdx.x] = s[threadIdx.x ^ 1] + m;
}
int main(int, char **v) {
    std::string n = v[1];
    int *f, *p;
    cudaMallocHost(&f, 256);
    *f = 0;
    cudaStream_t s;
    cudaStreamCreate(&s);
    cudaMallocAsync(&p, 4, s);
    if (n == "ballot") {
        lanes<<<1, 32>>>(f);
        cudaDeviceSynchronize();
        return 0;
    }
    wait<<<1, 1, 0, s>>>(f);
    if (n == "query") printf("query %d\n", cudaStreamQuery(s));
    if (n == "free") printf("free %d\n", cudaFreeAsync(p, s));
    *(volatile int *)f = 1;
    printf("%d\n", cudaDeviceSynchronize());
}
