// ignored_result CASE: makes a call fail. On aarch64, its result is still in the first argument's register at the next call.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

__global__ void idle() {}

int seen;
__attribute__((noinline)) void count() { seen++; }
__attribute__((noinline)) void keep(cudaError_t error) { seen = error; }
void (*volatile unknown)() = count;

#define CASE(name, code) \
    if (!strcmp(argv[1], #name)) { code; return puts("done") < 0; }

int main(int, char **argv) {
    CASE(bug_launch, (idle<<<1, 2000>>>()); cudaDeviceSynchronize())
    CASE(bug_runtime, cudaSetDevice(9); seen = cudaDeviceSynchronize())
    CASE(bug_own, cudaSetDevice(9); count())
    CASE(bug_c, cudaSetDevice(9); seen = rand())
    CASE(bug_cpp, cudaSetDevice(9); seen = std::chrono::steady_clock::now().time_since_epoch().count())
    CASE(ok_own, keep(cudaSetDevice(9)))
    CASE(ok_runtime, puts(cudaGetErrorString(cudaSetDevice(9))))
    CASE(ok_later, auto next = unknown; cudaSetDevice(9); next(); seen = cudaGetLastError())
    CASE(unknown, auto next = unknown; cudaSetDevice(9); next())
}
