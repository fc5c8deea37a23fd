// Atomics on 8 and 16 bits, which are made of accesses to the whole word around the value. That word holds a neighbour,
// or unwritten bytes, or reaches past the end of its array. Without an argument the program is right, and prints its
// sums. Each argument adds one mistake.
#include <cstdio>
#include <cuda/atomic>
#include <string>

template <class T> using Ref = cuda::atomic_ref<T, cuda::thread_scope_device>;

template <class T> __global__ void beside(T *values, int stored) {
    if (threadIdx.x == 32) values[stored] = 5;
    else Ref<T>(values[0]).fetch_add(1);
}

template <class T> __global__ void add(T *value) { Ref<T>(*value).fetch_add(1); }
template <class T> __global__ void store(T *value) { Ref<T>(*value).store(7); }
template <class T> __global__ void load(T *value, int *out) { *out = Ref<T>(*value).load(); }

// As frameworks write it for themselves.
__device__ void own_add(unsigned char *value, unsigned char term) {
    size_t offset = (size_t)value & 3;
    unsigned *word = (unsigned *)(value - offset), shift = offset * 8;
    unsigned old = *word, assumed;
    do {
        assumed = old;
        unsigned sum = (unsigned char)((old >> shift) + term);
        old = atomicCAS(word, assumed, (old & ~(0xFFu << shift)) | sum << shift);
    } while (assumed != old);
}

__global__ void add_by_hand(unsigned char *values, int index) {
    if (threadIdx.x == 32) values[4] = 9;
    else own_add(values + index, 1);
}

__global__ void in_shared(int index, int *out) {
    __shared__ unsigned char odd[3], bytes[5];
    extern __shared__ short shorts[];
    if (threadIdx.x == 0) odd[0] = bytes[4] = shorts[2] = 0;
    __syncthreads();
    Ref<unsigned char>(odd[0]).fetch_add(1);
    Ref<unsigned char>(bytes[index]).fetch_add(1);
    Ref<short>(shorts[2]).fetch_add(1);
    __syncthreads();
    if (threadIdx.x == 0) *out = odd[0] + bytes[4] + shorts[2];
}

__global__ void add_word(int *word) { atomicAdd(word, 1); }

template <class T> T *allocate(int count) {
    T *values;
    cudaMalloc(&values, count * sizeof(T));
    return values;
}

template <class T> int fetch(T *value) {
    T own = 0;
    cudaMemcpy(&own, value, sizeof own, cudaMemcpyDeviceToHost);
    return own;
}

int main(int count, char **arguments) {
    std::string mistake = count > 1 ? arguments[1] : "";
    auto shorts = allocate<short>(3);
    auto bytes = allocate<unsigned char>(7), fresh = allocate<unsigned char>(5);
    auto out = allocate<int>(2);
    cudaMemset(shorts, 0, 6);
    cudaMemset(bytes, 0, 7);

    beside<<<1, 64>>>(shorts, mistake == "same_short" ? 0 : 1);
    beside<<<1, 64>>>(bytes, mistake == "same_byte" ? 0 : 1);
    add<<<1, 32>>>(shorts + (mistake == "past_short" ? 3 : 2));
    add<<<1, 32>>>(bytes + (mistake == "past_byte" ? 7 : 6));
    add_by_hand<<<1, 64>>>(bytes, mistake == "past_by_hand" ? 7 : 5);
    if (mistake == "past_word") add_word<<<1, 1>>>((int *)(shorts + 2));

    if (mistake != "unwritten") store<<<1, 2>>>(fresh + 1);
    add<<<1, 32>>>(fresh + 1);
    store<<<1, 1>>>(fresh + 4);
    load<<<1, 1>>>(fresh + (mistake == "past_load" ? 5 : 4), out);
    in_shared<<<1, 64, 6>>>(mistake == "past_shared" ? 5 : 4, out + 1);

    cudaError_t error = cudaDeviceSynchronize();
    printf("%d %d %d %d %d %d %d %d %s\n", fetch(shorts), fetch(shorts + 2), fetch(bytes), fetch(bytes + 5), fetch(bytes + 6),
           fetch(fresh + 1), fetch(out), fetch(out + 1), cudaGetErrorName(error));
    for (void *memory : {(void *)shorts, (void *)bytes, (void *)fresh, (void *)out}) cudaFree(memory);
}
