// The product of examples/matmul.cu by its peers. Usage: matmul_peers naive|tiled|opencl N. Prints the seconds.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

const int TILE = 16;
const char *KERNEL = R"(kernel void matmul(global const float *a, global const float *b, global float *c, int n) {
    local float tileA[16][16], tileB[16][16];
    int tx = get_local_id(0), ty = get_local_id(1), row = get_global_id(1), col = get_global_id(0);
    float sum = 0;
    for (int t = 0; t < n; t += 16) {
        tileA[ty][tx] = a[row * n + t + tx];
        tileB[ty][tx] = b[(t + ty) * n + col];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; ++k) sum += tileA[ty][k] * tileB[k][tx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + col] = sum;
})";

template <class F> double timed(F work) {
    auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void naive(const float *a, const float *b, float *c, int n) {
    for (int row = 0; row < n; ++row)
        for (int col = 0; col < n; ++col) {
            float sum = 0;
            for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + col];
            c[row * n + col] = sum;
        }
}

void tiled(const float *a, const float *b, float *c, int n) {
    for (int top = 0; top < n; top += TILE)
        for (int left = 0; left < n; left += TILE) {
            float tileA[TILE][TILE], tileB[TILE][TILE], sums[TILE][TILE] = {};
            for (int t = 0; t < n; t += TILE) {
                for (int y = 0; y < TILE; ++y)
                    for (int x = 0; x < TILE; ++x)
                        tileA[y][x] = a[(top + y) * n + t + x], tileB[y][x] = b[(t + y) * n + left + x];
                for (int y = 0; y < TILE; ++y)
                    for (int x = 0; x < TILE; ++x)
                        for (int k = 0; k < TILE; ++k) sums[y][x] += tileA[y][k] * tileB[k][x];
            }
            for (int y = 0; y < TILE; ++y)
                for (int x = 0; x < TILE; ++x) c[(top + y) * n + left + x] = sums[y][x];
        }
}

double with_opencl(float *a, float *b, float *c, int n) {
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, nullptr) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr)) exit(1);
    cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, nullptr);
    cl_program program = clCreateProgramWithSource(context, 1, &KERNEL, nullptr, nullptr);
    clBuildProgram(program, 1, &device, "", nullptr, nullptr);
    cl_kernel kernel = clCreateKernel(program, "matmul", nullptr);
    size_t bytes = sizeof(float) * n * n, whole[] = {size_t(n), size_t(n)}, tile[] = {TILE, TILE};
    cl_mem buffer;
    int index = 0;
    for (float *matrix : {a, b, c}) {
        buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, matrix, nullptr);
        clSetKernelArg(kernel, index++, sizeof buffer, &buffer);
    }
    clSetKernelArg(kernel, index, sizeof n, &n);
    auto launch = [&] { clEnqueueNDRangeKernel(queue, kernel, 2, nullptr, whole, tile, 0, nullptr, nullptr), clFinish(queue); };
    launch(); // PoCL compiles at the first launch.
    double seconds = timed(launch);
    clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, bytes, c, 0, nullptr, nullptr);
    return seconds;
}

int main(int, char **argv) {
    std::string way = argv[1];
    int n = atoi(argv[2]);
    std::vector<float> a(n * n), b(n * n), c(n * n), expected(n * n);
    for (int i = 0; i < n * n; ++i) a[i] = i % 7 - 2, b[i] = i % 5 - 1;
    auto in_c = [&] { (way == "naive" ? naive : tiled)(a.data(), b.data(), c.data(), n); };
    printf("%f\n", way == "opencl" ? with_opencl(a.data(), b.data(), c.data(), n) : timed(in_c));
    tiled(a.data(), b.data(), expected.data(), n);
    return c != expected;
}
