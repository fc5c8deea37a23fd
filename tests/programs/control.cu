// Every kind of instruction that steers a warp. It is compiled, and never run.
__device__ __noinline__ int halved(int x) { return x > 9 ? halved(x / 2) + 1 : x; }

__global__ void control(int *data, int id) {
    int t = threadIdx.x, x = data[t];
    if (x < 0) return;
    asm volatile("{ table: .branchtargets one, two, three; brx.idx %0, table;"
                 "one: add.s32 %0, %0, 7; two: mul.lo.s32 %0, %0, %0; three: }" : "+r"(x));
    for (int i = 0; i < id; ++i) x += __shfl_xor_sync(~0u, halved(data[x]), 1);
    __syncthreads();
    asm volatile("bar.arrive 2, 64; bar.sync 3, 64; bar.sync %0;" ::"r"(id));
    if (__syncthreads_or(x == 5)) __trap();
    data[t] = x;
}
