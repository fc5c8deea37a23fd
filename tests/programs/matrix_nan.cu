// Prints the NaNs of tensor-core products: infinity times zero with sums of 64, 32 and 16 bits, and then a factor that is a NaN.
#include <cstdio>

__device__ unsigned single_product(unsigned halves, unsigned zero) {
    unsigned sums[4];
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%4},{%5},{%5,%5,%5,%5};"
        : "=r"(sums[0]), "=r"(sums[1]), "=r"(sums[2]), "=r"(sums[3]) : "r"(halves), "r"(zero));
    return sums[0];
}

__global__ void multiply(double infinity, unsigned infinite_halves, unsigned zero, unsigned long long *results) {
    double doubles[2];
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1},{%2},{%3},{%3,%3};"
        : "=d"(doubles[0]), "=d"(doubles[1]) : "d"(infinity), "d"(double(zero)));
    unsigned halves[2];
    asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%1},{%2,%2},{%3},{%3,%3};"
        : "=r"(halves[0]), "=r"(halves[1]) : "r"(infinite_halves), "r"(zero));
    results[0] = __double_as_longlong(doubles[0]);
    results[1] = single_product(infinite_halves, zero);
    results[2] = halves[0];
    results[3] = single_product(infinite_halves | 0x82018201, zero);
}

int main() {
    unsigned long long *results;
    cudaMallocManaged(&results, 4 * sizeof *results);
    multiply<<<1, 32>>>(__builtin_inf(), 0x7c007c00, 0, results);
    cudaDeviceSynchronize();
    printf("%llx %llx %llx %llx\n", results[0], results[1], results[2], results[3]);
}
