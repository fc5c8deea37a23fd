// Holds each .approx instruction to the bound that the PTX manual gives it, against the host's double precision.
// An H200 itself exceeds two of them by under 3 %: those of cos.approx within 2 pi and of tanh.approx.bf16.
#include "check.h"
#include <cmath>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr int N = 4096;
enum Measure { ABSOLUTE, RELATIVE, ULPS };

// A range of positive numbers is covered evenly by exponent.
template <class Device, class Host>
void test(const char *name, double low, double high, Measure measure, double bound, Device launch, Host exact) {
    double *given = managed<double>(N), *results = managed<double>(N), worst = 0;
    for (int i = 0; i < N; i++) {
        double part = (i + 0.37) / N;
        given[i] = low > 0 ? low * pow(high / low, part) : low + (high - low) * part;
    }
    launch(given, results);
    cudaError_t error = cudaDeviceSynchronize();
    for (int i = 0; i < N; i++) {
        double wanted = measure == ULPS ? (float)exact(given[i]) : exact(given[i]);
        double unit = measure == ABSOLUTE ? 1 : measure == RELATIVE ? fabs(wanted) : ldexp(1, fmax(ilogb(wanted) - 23, -149));
        double off = fabs(results[i] - wanted) / unit;
        worst = off > worst || off != off ? off : worst;
    }
    if (worst <= bound && !error) printf("%s from %g to %g: within its bound\n", name, low, high);
    else printf("%s from %g to %g: off by %g, %s\n", name, low, high, worst, cudaGetErrorName(error));
}

// The operand is written back as it was rounded.
template <class T, class F> __global__ void apply(double *given, double *results, F function) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    T operand = (float)given[i];
    given[i] = (float)operand;
    results[i] = (float)function(operand);
}

#define TEST(T, Bits, code, constraint, low, high, measure, bound, exact) \
    test(code, low, high, measure, bound, [](double *given, double *results) { \
        apply<T><<<N / 256, 256>>>(given, results, [] __device__(T x) { \
            T y; \
            asm(code ";" : "=" constraint(*(Bits *)&y) : constraint(*(Bits *)&x)); \
            return y; \
        }); \
    }, [](double x) { return exact; })
#define SINGLE(opcode, operands, ...) \
    TEST(float, float, opcode ".f32 %0, " operands, "f", __VA_ARGS__); \
    TEST(float, float, opcode ".ftz.f32 %0, " operands, "f", __VA_ARGS__)

int main() {
    SINGLE("rcp.approx", "%1", 1e-37, 1e37, ULPS, 1, 1 / x);
    SINGLE("div.approx", "3.0, %1", 1e-37, 1e37, ULPS, 2, 3 / x);
    SINGLE("div.full", "3.0, %1", 1e-37, 1e38, ULPS, 2, 3 / x);
    SINGLE("sqrt.approx", "%1", 1e-37, 1e38, RELATIVE, exp2(-23), sqrt(x));
    SINGLE("rsqrt.approx", "%1", 1e-37, 1e38, RELATIVE, exp2(-22.9), 1 / sqrt(x));
    SINGLE("sin.approx", "%1", -2 * M_PI, 2 * M_PI, ABSOLUTE, exp2(-20.5), sin(x));
    SINGLE("sin.approx", "%1", -100 * M_PI, 100 * M_PI, ABSOLUTE, exp2(-14.7), sin(x));
    SINGLE("cos.approx", "%1", -2 * M_PI, 2 * M_PI, ABSOLUTE, exp2(-20.5), cos(x));
    SINGLE("cos.approx", "%1", -100 * M_PI, 100 * M_PI, ABSOLUTE, exp2(-14.7), cos(x));
    SINGLE("lg2.approx", "%1", 0.5, 2, ABSOLUTE, exp2(-22), log2(x));
    SINGLE("lg2.approx", "%1", 2, 1e38, RELATIVE, exp2(-22), log2(x));
    SINGLE("ex2.approx", "%1", -125, 127, ULPS, 2, exp2(x));
    TEST(float, float, "ex2.approx.f32 %0, %1", "f", -148, -125, ULPS, 2, exp2(x));
    TEST(float, float, "rsqrt.approx.f32 %0, %1", "f", 1e-44, 1e-37, RELATIVE, exp2(-22.9), 1 / sqrt(x));
    TEST(float, float, "tanh.approx.f32 %0, %1", "f", -9, 9, RELATIVE, exp2(-11), tanh(x));
    TEST(half, short, "tanh.approx.f16 %0, %1", "h", -9, 9, ABSOLUTE, exp2(-10.987), tanh(x));
    TEST(half, short, "ex2.approx.f16 %0, %1", "h", -14, 15, RELATIVE, exp2(-9.9), exp2(x));
    TEST(nv_bfloat16, short, "tanh.approx.bf16 %0, %1", "h", -9, 9, ABSOLUTE, exp2(-8), tanh(x));
    TEST(nv_bfloat16, short, "ex2.approx.ftz.bf16 %0, %1", "h", -125, 127, RELATIVE, exp2(-7), exp2(x));
}
