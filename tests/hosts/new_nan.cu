// Prints the NaNs that double-precision operations make, and then one that is passed on.
#include <cstdio>

__global__ void make(double zero, double infinity, double nan, double *results) {
    double made[] = {zero / zero, sqrt(zero - 1), infinity - infinity, zero * infinity, fma(zero, infinity, 1.0), nan + 1};
    for (int i = 0; i < 6; i++) results[i] = made[i];
}

int main() {
    unsigned long long *results;
    cudaMallocManaged(&results, 6 * sizeof *results);
    make<<<1, 32>>>(0, __builtin_inf(), __builtin_nan(""), (double *)results);
    cudaDeviceSynchronize();
    for (int i = 0; i < 6; i++) printf("%llx ", results[i] >> 48);
}
