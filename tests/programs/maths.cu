// The maths library, against the host's in double precision. The bounds, in units in the last place, are those of the
// CUDA programming guide plus one for the host; the fast intrinsics get a looser one.
#include <cfloat>
#include <cmath>
#include <cstdio>

#define FUNCTIONS(F) \
    F(sin, -100, 100, 3) F(cos, -1e9, 1e9, 3) F(tan, -10, 10, 5) F(asin, -1, 1, 3) F(acos, -1, 1, 3) F(atan, -50, 50, 3) \
    F(sinh, -9, 9, 4) F(cosh, -9, 9, 3) F(tanh, -4, 4, 3) F(exp, -80, 80, 3) F(exp2, -90, 90, 3) F(expm1, -1, 1, 2) \
    F(log, 1e-9, 1e3, 2) F(log2, 1e-3, 9, 2) F(log10, 1, 1e9, 3) F(log1p, -0.9, 9, 2) F(sqrt, 0, 1e9, 1) F(cbrt, -99, 99, 2) \
    F(erf, -3, 3, 3) F(erfc, -3, 8, 6) F(tgamma, 0.1, 20, 11) F(lgamma, 3, 90, 7) F(floor, -9, 9, 0) F(round, -9, 9, 0) \
    F(power, 0.1, 30, 5) F(angle, -9, 9, 4) F(length, -9, 9, 4) F(modulo, -99, 99, 0)

template <class T> __host__ __device__ T power(T x) { return pow(x, T(2.75)); }
template <class T> __host__ __device__ T angle(T x) { return atan2(x, T(-1.5)); }
template <class T> __host__ __device__ T length(T x) { return hypot(x, T(3)); }
template <class T> __host__ __device__ T modulo(T x) { return fmod(x, T(1.75)); }

constexpr int N = 250;

template <class T, class F> __global__ void map(const T *in, T *out, F function) { out[threadIdx.x] = function(in[threadIdx.x]); }

template <class T, class F> void check(const char *name, F function, double (*exact)(double), double from, double to, double ulps) {
    T *in, *out;
    cudaMallocManaged(&in, N * sizeof(T));
    cudaMallocManaged(&out, N * sizeof(T));
    for (int i = 0; i < N; ++i) in[i] = from + (to - from) * (i + 0.37) / N;
    map<<<1, N>>>(in, out, function);
    int wrong = cudaDeviceSynchronize();
    for (int i = 0; i < N; ++i) {
        T want = exact(in[i]), ulp = std::nextafter(std::abs(want), T(INFINITY)) - std::abs(want);
        wrong += !(std::abs(out[i] - want) <= ulps * ulp);
    }
    printf("%s, %zu bytes: %d wrong\n", name, sizeof(T), wrong);
}

#define FUNCTOR(name, from, to, ulps) struct name##_of { template <class T> __device__ T operator()(T x) { return name(x); } };
FUNCTIONS(FUNCTOR)
FUNCTOR(__sinf, , , ) FUNCTOR(__cosf, , , ) FUNCTOR(__expf, , , ) FUNCTOR(__logf, , , ) FUNCTOR(rsqrt, , , )

int main() {
#define CHECK(name, from, to, ulps) \
    check<float>(#name, name##_of(), [](double x) { return name(x); }, from, to, ulps); \
    check<double>(#name, name##_of(), [](double x) { return name(x); }, from, to, ulps);
    FUNCTIONS(CHECK)
    check<float>("__sinf", __sinf_of(), sin, 0.5, 2.5, 32);
    check<float>("__cosf", __cosf_of(), cos, -1, 1, 32);
    check<float>("__expf", __expf_of(), exp, -5, 5, 32);
    check<float>("__logf", __logf_of(), log, 3, 99, 32);
    check<float>("rsqrt", rsqrt_of(), [](double x) { return 1 / sqrt(x); }, 1e-3, 99, 3);
    check<double>("rsqrt", rsqrt_of(), [](double x) { return 1 / sqrt(x); }, 1e-3, 99, 3);
}
