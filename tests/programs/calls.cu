// Has each kind of function and constant that an expression can name.
#include <cstdio>

#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
constexpr int LIMIT = 77;

struct Pair {
    int a;
    float b;
    __device__ float sum() const { return a + b; }
    __device__ Pair operator+(const Pair &other) const { return {a + other.a, b + other.b}; }
    __device__ int &operator[](int) { return a; }
    __device__ explicit operator bool() const { return a; }
    __device__ static int negated(int x) { return -x; }
};

template <class T, int N> struct Box {
    static constexpr int size = N * 2;
    T value;
    __device__ T scaled() const { return value * size; }
};

template <class T> __device__ T twice(T x) { return x + x; }

__device__ int count(int *counter) {
    return ++*counter; // @count
}

__device__ int halve_until_one(int x) {
    int steps = 0;
    for (; x != 1; x /= 2) steps++;
    return steps;
}

template <class T, int K, bool DOUBLES> __global__ void calls(T *out, int *counter) {
    constexpr int WIDTH = K + 1;
    int i = threadIdx.x;
    Pair p{i, 0.5f};
    Pair q = p + p;
    Box<T, K> box{T(i)};
    auto shifted = [&](int x) { return x + p.a; };
    out[i] = q.sum() + p[0] + bool(p) + Pair::negated(1) + box.scaled() + twice(i) + twice(0.25f); // @first
    out[i] += shifted(WIDTH) + halve_until_one(8) + CEIL_DIV(LIMIT, K) + expf(0.f * i) + DOUBLES; // @second
    if (i == 2) out[i] += count(counter) + twice(i); // @third
}

int main() {
    float *out;
    int *counter;
    cudaMallocManaged(&out, 4 * sizeof(float));
    cudaMallocManaged(&counter, sizeof(int));
    *counter = 0;
    calls<float, 3, true><<<1, 4>>>(out, counter);
    cudaDeviceSynchronize();
    printf("%g %d\n", out[2], *counter); // @end
}
