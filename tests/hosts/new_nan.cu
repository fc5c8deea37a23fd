// Prints the NaNs that double-precision operations make, and then two that are passed on.
#include <cstdio>

__global__ void make(double zero, double infinity, double nan, double *results) {
    double made[] = {zero / zero, sqrt(zero - 1), infinity - infinity, zero * infinity, fma(zero, infinity, 1.0), nan + 1,
                     fma(zero, infinity, zero / zero)};
    for (int i = 0; i < 7; i++) results[i] = made[i];
}

int main() {
    unsigned long long *results;
    cudaMallocManaged(&results, 7 * sizeof *results);
    make<<<1, 32>>>(0, __builtin_inf(), __builtin_nan(""), (double *)results);
    cudaDeviceSynchronize();
    for (int i = 0; i < 7; i++) printf("%llx ", results[i] >> 48);
}
