// Arrays and frames for an editor's views. With an argument it handles SIGTERM ("handle") or ignores it ("ignore").
#include <cmath>
#include <csignal>
#include <cstring>
#include <unistd.h>

constexpr int COUNT = 400000;
constexpr int NAN_AT = 399000;

__device__ __noinline__ int twice(int given) {
    __shared__ int half_written[8];
    int own = given * 2;
    if (threadIdx.x < 4) half_written[threadIdx.x] = own;
    __syncthreads();
    return own + half_written[0]; // @twice
}

__global__ void look(float *numbers, float4 *vectors, unsigned char *bytes, int *results) {
    int own = threadIdx.x + 100;
    results[threadIdx.x] = twice(own); // @call
} // @end

void say_goodbye(int) {
    _exit(write(1, "goodbye\n", 8) == 8 ? 7 : 1);
}

int main(int argc, char **argv) {
    if (argc > 1) signal(SIGTERM, strcmp(argv[1], "handle") ? SIG_IGN : say_goodbye);
    static float table[COUNT];
    for (int index = 0; index < COUNT; index++) table[index] = index == NAN_AT ? NAN : index;
    float4 corners[3] = {{1, 2, 3, 4}, {5, 6, NAN, 8}, {9, 10, 11, 12}};
    unsigned char text[5] = {0, 65, 200, 255, 10};
    float *numbers;
    float4 *vectors;
    unsigned char *bytes;
    int *results;
    cudaMalloc(&numbers, sizeof table);
    cudaMalloc(&vectors, sizeof corners);
    cudaMalloc(&bytes, sizeof text);
    cudaMalloc(&results, 32 * sizeof(int));
    cudaMemcpy(numbers, table, sizeof table, cudaMemcpyHostToDevice);
    cudaMemcpy(vectors, corners, sizeof corners, cudaMemcpyHostToDevice);
    cudaMemcpy(bytes, text, sizeof text, cudaMemcpyHostToDevice);
    look<<<1, 32>>>(numbers, vectors, bytes, results); // @launch
    cudaDeviceSynchronize(); // @wait
    while (argc > 1) pause();
}
