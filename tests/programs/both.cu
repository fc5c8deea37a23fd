// Host and device code to step between. With an argument it reads a number, crashes, or makes a call that fails.
#include <cstdio>
#include <cstring>

struct Scale {
    int factor;
    int offsets[3];
};

__host__ __device__ int scaled(int x, int factor) {
    return x * factor; // @scaled
}

__global__ void paint(int *pixels, Scale scale) {
    __shared__ float tile[4][8];
    int x = threadIdx.x, y = threadIdx.y; // @begin
    int index = blockIdx.x * 32 + y * 8 + x;
    int shade = index == 50 ? -1 : scaled(x, scale.factor); // @shade
    tile[y][x] = x + y == 5 ? 0.0f / (x + y - 5) : shade;
    __syncthreads();
    pixels[index] = shade + scale.offsets[1] + (tile[0][0] > 0); // @paint
}

void crash(int *nowhere) {
    *nowhere = 1; // @crash
}

int main(int argc, char **argv) {
    Scale scale = {3, {10, 20, 30}}; // @main
    int *pixels;
    if (argc > 1 && !strcmp(argv[1], "read") && scanf("%d", &scale.factor) != 1) return 1;
    if (argc > 1 && !strcmp(argv[1], "crash")) crash(nullptr); // @call
    if (argc > 1 && !strcmp(argv[1], "fail")) cudaSetDevice(7); // @fail
    cudaMallocManaged(&pixels, 96 * sizeof(int));
    paint<<<3, dim3(8, 4)>>>(pixels, scale); // @launch
    cudaDeviceSynchronize();                 // @wait
    printf("%d %d\n", pixels[95], scaled(7, scale.factor)); // @print
}
