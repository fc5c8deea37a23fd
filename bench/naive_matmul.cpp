// The product of examples/matmul.cu as three plain loops. Prints a sum that keeps them alive, then their seconds.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

int main(int argc, char **argv) {
    int n = argc > 1 ? atoi(argv[1]) : 512;
    std::vector<float> a(n * n), b(n * n), c(n * n);
    for (int i = 0; i < n * n; ++i) a[i] = i % 7 - 2, b[i] = i % 5 - 1;
    auto start = std::chrono::steady_clock::now();
    for (int row = 0; row < n; ++row)
        for (int col = 0; col < n; ++col) {
            float sum = 0;
            for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + col];
            c[row * n + col] = sum;
        }
    std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    double total = 0;
    for (float value : c) total += value;
    printf("%g %f\n", total, took.count());
}
