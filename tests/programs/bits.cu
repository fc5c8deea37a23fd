// Code that uses parts of words. Without an argument it is right. Each argument adds one mistake, and `// FAULT name`
// marks the lines that its report may begin at.
#include <cstdio>
#include <string>

struct Flags {
    unsigned alive : 1, kind : 7, age : 20;
    int level : 3; // One bit is spare.
};

struct Small {
    unsigned char low : 2, high : 3;
};

__global__ void set_fields(Flags *flags, bool sets_kind) {
    Flags &own = flags[threadIdx.x];
    own.alive = 1;
    own.age = threadIdx.x;
    own.level = -1;
    if (sets_kind) own.kind = 2;
}

__global__ void set_small(Small *small) { small[threadIdx.x].low = 1, small[threadIdx.x].high = threadIdx.x; }

__global__ void age_and_copy(Flags *from, Flags *to) {
    from[threadIdx.x].age += 1;
    Flags own = from[threadIdx.x];
    own.alive = !own.alive;
    to[threadIdx.x] = own;
}

__global__ void through_shared(Flags *to) {
    __shared__ Flags tile[32];
    Flags own;
    own.alive = 0, own.kind = 1, own.age = 2, own.level = 3;
    to[threadIdx.x] = own;
    tile[threadIdx.x].alive = 1, tile[threadIdx.x].kind = threadIdx.x, tile[threadIdx.x].age = 5, tile[threadIdx.x].level = 0;
    __syncthreads();
    to[threadIdx.x] = tile[31 - threadIdx.x];
}

__global__ void read_others(const Flags *flags, const Small *small, int *out) {
    if (flags[threadIdx.x].alive || flags[threadIdx.x].level < 0) out[threadIdx.x] = flags[threadIdx.x].age + small[threadIdx.x].high;
}

__global__ void store_kind(const Flags *flags, int *out) { out[threadIdx.x] = flags[threadIdx.x].kind; } // FAULT stored copied
__global__ void test_kind(const Flags *flags, int *out) { if (flags[threadIdx.x].kind == 2) atomicAdd(out, 1); } // FAULT tested

// A set of 40 bits in two words that were never cleared.
__global__ void mark(unsigned *bits, int count) {
    int i = threadIdx.x;
    if (i >= count) return;
    if (i % 3) atomicOr(&bits[i / 32], 1u << i % 32);
    else atomicAnd(&bits[i / 32], ~(1u << i % 32));
}

__global__ void count_marks(const unsigned *bits, int count, int *total) {
    unsigned word = bits[threadIdx.x]; // FAULT unmasked
    int rest = count - 32 * threadIdx.x;
    if (rest < 32) word &= (1u << rest) - 1;
    atomicAdd(total, __popc(word));
}

__global__ void invert(const unsigned *from, unsigned *to) { to[threadIdx.x] = ~from[threadIdx.x]; }

__global__ void assign_bit(unsigned *word, int position, bool value) {
    *word = (*word & ~(1u << position)) | unsigned(value) << position;
}

__global__ void test_bit(const unsigned *word, int position, int *total) {
    if (*word >> position & 1) atomicAdd(total, 1); // FAULT other_bit
}

__global__ void visit(unsigned *visited, int *total) {
    if (!(atomicOr(visited, 1u << threadIdx.x) >> threadIdx.x & 1)) atomicAdd(total, 1); // FAULT visited
}

__global__ void raise_error(unsigned *errors) { atomicOr(errors, 4); }

int main(int count, char **arguments) {
    std::string mistake = count > 1 ? arguments[1] : "";
    char *memory;
    cudaMalloc(&memory, 4096);
    auto flags = (Flags *)memory, copies = flags + 32, moved = flags + 64;
    auto small = (Small *)(memory + 512);
    auto bits = (unsigned *)(memory + 1024);
    auto out = (int *)(memory + 2048), total = out + 32;
    cudaMemset(out, 0, 256);

    set_fields<<<1, 32>>>(flags, mistake != "stored" && mistake != "tested" && mistake != "copied");
    set_small<<<1, 32>>>(small);
    age_and_copy<<<1, 32>>>(flags, copies);
    cudaMemcpy(moved, copies, 32 * sizeof(Flags), cudaMemcpyDeviceToDevice);
    read_others<<<1, 32>>>(moved, small, out);
    if (mistake == "tested") test_kind<<<1, 32>>>(flags, out);
    else store_kind<<<1, 32>>>(mistake == "stored" ? flags : moved, out);
    through_shared<<<1, 32>>>(copies);
    read_others<<<1, 32>>>(copies, small, out);

    mark<<<1, 64>>>(bits, 40);
    invert<<<1, 2>>>(bits, bits + 2);
    count_marks<<<1, 2>>>(bits, mistake == "unmasked" ? 41 : 40, total);
    count_marks<<<1, 2>>>(bits + 2, 40, total + 1);
    assign_bit<<<1, 1>>>(bits + 4, 9, false);
    test_bit<<<1, 1>>>(bits + 4, mistake == "other_bit" ? 10 : 9, total);
    if (mistake == "visited") visit<<<1, 32>>>(bits + 5, total);

    unsigned back[2];
    cudaMemcpy(back, bits, 8, cudaMemcpyDeviceToHost);
    if (mistake != "never_cleared") cudaMemset(bits + 6, 0, 4);
    raise_error<<<1, 32>>>(bits + 6);
    cudaMemcpy(back, bits + 6, 4, cudaMemcpyDeviceToHost); // FAULT never_cleared
    cudaMemcpy(back, total, 8, cudaMemcpyDeviceToHost);
    cudaFree(memory);
    return mistake.empty() && (back[0] != 26 || back[1] != 14);
}
