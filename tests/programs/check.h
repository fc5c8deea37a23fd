// For programs whose output is recorded on a real GPU.
#include <cstdint>
#include <cstdio>
#include <cstring>

#define SHOW(call) printf("%s %s\n", #call, cudaGetErrorName(call))

template <class T> T *managed(size_t count) {
    T *memory;
    cudaMallocManaged(&memory, count * sizeof(T));
    memset((void *)memory, 0, count * sizeof(T));
    return memory;
}

// Waits for the GPU, and prints a hash of some results. They also go to `dump`, to find where two GPUs differ.
static FILE *dump;
inline void report(const char *name, const void *results, size_t size) {
    cudaError_t error = cudaDeviceSynchronize();
    uint64_t hash = 0;
    for (size_t i = 0; i < size; ++i) hash = (hash ^ ((const uint8_t *)results)[i] ^ hash >> 29) * 0x9e3779b97f4a7c15;
    printf("%08x %s%s\n", unsigned(hash >> 32), name, error ? cudaGetErrorName(error) : "");
    if (dump) fprintf(dump, "%s\n%zu\n", name, size), fwrite(results, 1, size, dump), fflush(dump);
}
