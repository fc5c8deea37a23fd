// Variables of every kind of type, for the debugger to print.
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

enum Phase { SOLID, LIQUID = 5, GAS = -2 };
enum class Colour : unsigned char { Red = 1, Green = 200 };
struct Body { int id; float mass; };
struct Charged { short charge; };
struct Particle : Body, Charged {
    float3 position;
    Colour colour;
    __device__ float weight(float gravity) const {
        return mass * gravity; // @weight
    }
};
struct Flags { unsigned ready : 1; int level : 5; unsigned long long wide : 40; };
union Word { float real; unsigned bits; unsigned char bytes[4]; };
struct Node { int value; Node *next; };
template <class T, int N> struct Box { T items[N]; };
typedef unsigned long long Ticket;

namespace physics { __device__ double constant = 6.25; }
__constant__ int limits[3] = {10, 20, 30};
__managed__ int managed = 77;

__global__ void show(int *data, Body body, const char *label) {
    __shared__ float tile[2][3];
    extern __shared__ int pool[];
    int t = threadIdx.x; // @start
    if (t < 6) tile[t / 3][t % 3] = t * 1.5f;
    pool[t] = t * t;
    __syncthreads();
    Particle particle;
    particle.id = t, particle.mass = 2.5f, particle.charge = -3, particle.position = {1, 2, 3}, particle.colour = Colour::Green;
    Flags flags = {1, -7, 1ull << 39};
    Word word = {1.0f};
    Node last = {2, nullptr}, first = {1, &last};
    Box<short, 2> box = {{-1, 9}};
    Phase phase = t ? LIQUID : GAS;
    Ticket ticket = ~0ull - t;
    int &cell = data[t];
    float *row = tile[1];
    int4 quad = make_int4(t, 2, 3, 4);
    __half small = __float2half(1.5f + t);
    __nv_bfloat16 brain = __float2bfloat16(-0.375f);
    __half2 pair = __floats2half2_rn(0.5f, t);
    char letter = 'a' + t % 26, name[8] = "warp";
    int zeros[40] = {1}, later;
    double third = 1.0 / 3;
    cell = 100 + t;
    later = particle.weight(2) + flags.level + word.bytes[3] + first.next->value + box.items[1] + phase + (ticket & 1); // @ready
    later += *row + quad.w + float(small) + float(brain) + __low2float(pair) + letter + name[1] + zeros[t % 40] + third;
    data[64 + t] = later + body.id + label[0] + physics::constant + limits[t % 3] + managed + pool[1];
}

int main() {
    int *data;
    char *label;
    cudaMallocManaged(&data, 128 * sizeof(int));
    cudaMallocManaged(&label, 8);
    sprintf(label, "hi\n");
    show<<<1, 64, 64 * sizeof(int)>>>(data, {7, 0.5f}, label);
    cudaDeviceSynchronize();
    printf("%d %d\n", data[0], data[64]);
}
