// One kernel for each feature of CUDA C++. Each fills an array, of which a hash and a sample are printed.
#include <cstdio>
#include <cstdlib>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr int BLOCKS = 3, THREADS = 80, N = BLOCKS * THREADS;
#define KERNEL(name) __global__ void name(int *out)
#define T int(threadIdx.x)
#define I int(blockIdx.x * blockDim.x + threadIdx.x)

__device__ int primes[5] = {2, 3, 5, 7}, *third_prime = &primes[2];
__constant__ struct { char tag; double scale; const int *table; } settings = {'k', 2.5, primes};
__managed__ int managed = 11;
KERNEL(variables) { out[I] = primes[T % 5] + *third_prime * settings.tag + settings.scale * settings.table[T % 4] + managed; }

__device__ __noinline__ int through(const int *pointer) { return *pointer + 2 * __isShared(pointer) + 4 * __isGlobal(pointer); }
KERNEL(spaces) {
    __shared__ int shared[THREADS];
    int local[7];
    for (int k = 0; k < 7; ++k) local[k] = k * T;
    shared[T] = 1000 * T;
    __syncthreads();
    out[I] = through(T % 3 == 0 ? &local[T % 7] : T % 3 == 1 ? &shared[THREADS - 1 - T] : &primes[T % 4]);
}

KERNEL(dynamic_shared) {
    __shared__ char odd[3];
    extern __shared__ double pool[];
    pool[T] = T * 0.5, odd[T % 3] = T % 3;
    __syncthreads();
    out[I] = pool[(T + 1) % THREADS] * 4 + odd[2];
}

struct Mixed { char c; short s[3]; long long big; float4 v; };
__device__ __noinline__ Mixed twist(Mixed m, signed char by) { m.c += by, m.s[by & 1] -= by, m.big <<= 20, m.v.w = m.v.x * by; return m; }
KERNEL(structs) { Mixed m = twist({1, {2, 3, 4}, T + 5ll, {1.5f}}, -T); out[I] = m.c + m.s[0] * m.s[1] + (m.big >> 18) + m.v.w; }

__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
KERNEL(recursion) { out[I] = fibonacci(T % 9); }

struct Shape { __device__ virtual int area() const = 0; __device__ virtual ~Shape() {} };
struct Square : Shape { int side; __device__ Square(int side) : side(side) {} __device__ int area() const override { return side * side; } };
struct Line : Shape { __device__ int area() const override { return -1; } };
KERNEL(virtuals) { Shape *shape = T % 3 ? (Shape *)new Square(T) : new Line; out[I] = shape->area(); delete shape; }

__device__ int twice(int x) { return 2 * x; }
__device__ int negated(int x) { return -x; }
__device__ int (*operations[])(int) = {twice, negated, fibonacci};
KERNEL(pointers) { out[I] = operations[T % 3](T % 8); }

KERNEL(control) {
    int x = T + 1, steps = 0;
    for (; x != 1; ++steps) switch (x % 6) {
        case 0: x /= 6; break;
        case 1: case 3: x = 3 * x + 1; continue;
        case 5: if (steps > 20) goto done; x += 3;
        default: x /= 2;
    }
done:
    out[I] = steps;
}

KERNEL(barriers) {
    out[I] = __syncthreads_count(T % 3) + 1000 * __syncthreads_and(T < 200) + 2000 * __syncthreads_or(T == 70);
    __shared__ int mailbox;
    if (T >= 64) return;
    if (T == 0) mailbox = 5;
    if (T < 32) asm volatile("bar.arrive 1, 64;" ::: "memory");
    else { asm volatile("bar.sync 1, 64;" ::: "memory"); out[I] *= mailbox; }
}

KERNEL(votes) {
    unsigned all = T < 64 ? ~0u : 0xffff;
    out[I] = __ballot_sync(all, T % 5 == 0) + __any_sync(all, T == 40) + 2 * __all_sync(all, T < 40) + 4 * __uni_sync(all, T > 8);
    out[I] ^= __match_any_sync(all, T / 3);
}

KERNEL(shuffles) {
    if (T >= 64) return;
    double sum = T;
    for (int by = 16; by; by /= 2) sum += __shfl_xor_sync(~0u, sum, by);
    int crossed = T % 2 ? __shfl_sync(~0u, 3 * T, T - 1) : __shfl_sync(~0u, 5 * T, T + 1);
    out[I] = sum + crossed + 7 * __shfl_up_sync(~0u, T, 3, 8) + 11 * __shfl_down_sync(T & 16 ? 0xffff0000 : 0xffff, T, 5, 16);
}

KERNEL(atomics) {
    __shared__ float total;
    __shared__ unsigned long long wide;
    if (T == 0) total = 0, wide = 0;
    __syncthreads();
    atomicAdd(&total, T * 0.5f), atomicAdd(&wide, 1ull << 30);
    atomicAdd(out, T), atomicMax(out + 1, -I), atomicMin(out + 2, -I), atomicOr(out + 3, 1 << T % 19), atomicXor(out + 4, I * I);
    atomicInc((unsigned *)out + 5, 16), atomicDec((unsigned *)out + 6, 22), atomicSub(out + 7, 2), atomicAdd((double *)out + 4, 0.25);
    atomicAdd((__half *)(out + 10), __half(1));
    __syncthreads();
    if (T == 0) atomicExch(out + 11 + blockIdx.x, total + (wide >> 28));
}

KERNEL(local_atomic) { int own = T, *volatile target = T % 2 ? &own : out + I; atomicAdd(target, 5); out[I] += own; }

KERNEL(spin_lock) {
    while (atomicCAS(out, 0, 1)) {}
    __threadfence();
    ((volatile int *)out)[1] = ((volatile int *)out)[1] + T;
    __threadfence();
    atomicExch(out, 0);
}

KERNEL(waits_for_last_block) {
    if (T == 0 && blockIdx.x == gridDim.x - 1) atomicExch(out, 9);
    if (T == 0) while (*(volatile int *)out == 0) {}
    __syncthreads();
    if (T == 1) atomicAdd(out + 1, *(volatile int *)out);
}

KERNEL(halves) {
    __half2 pair = __hfma2(__floats2half2_rn(T, -T), __float2half2_rn(0.3f), __float2half2_rn(1));
    out[I] = 64 * float(__low2half(pair) * __high2half(pair)) + 16 * float(__nv_bfloat16(T * 1.7f) + __nv_bfloat16(0.1f));
}

KERNEL(indices) { out[((blockIdx.z * 2 + blockIdx.y) * 5 + threadIdx.z) * 12 + threadIdx.y * 4 + threadIdx.x] = threadIdx.y + 9 * threadIdx.z + gridDim.y * blockDim.z; }

KERNEL(prints) {
    if (I == 100) out[0] = printf("%d|%5.2f|%-4s|%c|%#llx|%e|%3u%%|%hd|%p\n", -T, 1.005f, "ab", 'z', 1ull << 40, 1e-300, 7u, 65535, (void *)16);
}

void run(const char *name, void (*kernel)(int *), dim3 grid = BLOCKS, dim3 block = THREADS) {
    int *out, got[N];
    cudaMalloc(&out, sizeof got);
    cudaMemset(out, 0, sizeof got);
    kernel<<<grid, block, THREADS * sizeof(double)>>>(out);
    cudaError_t error = cudaMemcpy(got, out, sizeof got, cudaMemcpyDeviceToHost);
    unsigned hash = 0;
    for (int value : got) hash = hash * 31 + value;
    printf("%s: %s, hash %08x, %d %d %d\n", name, cudaGetErrorName(error), hash, got[0], got[1], got[41]);
    cudaFree(out);
}

int main() {
#define RUN(name, ...) run(#name, name, ##__VA_ARGS__)
    managed += 2;
    RUN(variables), RUN(spaces), RUN(dynamic_shared), RUN(structs), RUN(recursion), RUN(virtuals), RUN(pointers), RUN(control);
    RUN(barriers), RUN(votes), RUN(shuffles), RUN(atomics), RUN(spin_lock), RUN(waits_for_last_block, 300, 64), RUN(halves);
    RUN(indices, dim3(1, 2, 2), dim3(4, 3, 5)), RUN(local_atomic), RUN(prints);
}
