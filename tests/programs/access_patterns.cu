// One warp makes one global and one shared access in each launch, for Nsight Compute to count.
// Prints each launch: what it does to shared memory, the size of an element, and each lane's index, or -1.
#include <cstdio>
#include <random>

struct Indexes { int of[32]; };
__constant__ Indexes indexes;

template <class T, bool LOADS> __global__ void touch(T *global) {
    extern __shared__ int4 storage[];
    T *shared = reinterpret_cast<T *>(storage);
    int index = indexes.of[threadIdx.x];
    if (index < 0) return;
    if (LOADS) global[index] = shared[index];
    else shared[index] = global[index];
}

template <class T> void launch(const Indexes &own, void *global) {
    cudaMemcpyToSymbol(indexes, &own, sizeof own);
    for (bool loads : {true, false}) {
        (loads ? touch<T, true> : touch<T, false>)<<<1, 32, 32 << 10>>>(static_cast<T *>(global));
        printf("%s %zu", loads ? "load" : "store", sizeof(T));
        for (int index : own.of) printf(" %d", index);
        puts("");
    }
}

int main() {
    void *global;
    cudaMalloc(&global, 32 << 10);
    std::mt19937 random(1);
    for (int pattern = 0; pattern < 26; ++pattern) {
        Indexes own;
        for (int lane = 0; lane < 32; ++lane) {
            int any = random() % 64, choices[] = {
                lane, lane + 1, 2 * lane, 3 * lane, 32 * lane, 0, lane / 2, lane / 4, lane % 2, lane % 8, lane % 16,
                lane / 16, lane / 16 * 32, lane / 2 * 32, lane % 2 * 32, lane / 4 * 2 + lane % 2,
                lane < 16 ? lane / 2 : lane / 4 * 2 + lane % 2, lane < 8 ? lane : -1, lane < 16 ? lane : -1,
                lane % 16 < 8 ? lane : -1, lane % 2 ? -1 : lane, lane % 8 ? -1 : lane / 8, lane == 5 ? 3 : -1,
                any, any % 3 ? any : -1, any % 8};
            own.of[lane] = choices[pattern];
        }
        if (pattern % 4 == 0) launch<char>(own, global);
        launch<int>(own, global);
        launch<int2>(own, global);
        launch<int4>(own, global);
    }
    return cudaDeviceSynchronize();
}
