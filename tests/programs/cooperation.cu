// Threads that work together: atomics, asynchronous barriers and copies, clusters, and whole grids.
#include "check.h"
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <random>
namespace cg = cooperative_groups;

const int WORDS = 4096;
template <class F> __global__ void apply(F body, unsigned *in, unsigned *out) { body(in, out, int(blockIdx.x * blockDim.x + threadIdx.x)); }
#define BODY(...) [] __device__(unsigned *in, unsigned *out, int t) { __VA_ARGS__ }
unsigned *in, *out;

template <class F> void run(const char *name, int blocks, int threads, F body, int cluster = 0, bool is_cooperative = false) {
    memcpy(out, in + WORDS, WORDS * 4);
    cudaLaunchAttribute attribute = {cluster ? cudaLaunchAttributeClusterDimension : cudaLaunchAttributeCooperative};
    if (cluster) attribute.val.clusterDim = {unsigned(cluster), 1, 1};
    else attribute.val.cooperative = is_cooperative;
    cudaLaunchConfig_t configuration = {dim3(blocks), dim3(threads), 0, 0, &attribute, 1};
    if (cudaError_t error = cudaLaunchKernelEx(&configuration, apply<F>, body, in, out)) puts(cudaGetErrorName(error));
    report(name, out, WORDS * 4);
}

// Each thread has 16 bytes of its own at %0, and keeps what it read in the 16 after them. Floats are never NaN.
#define ATOMIC(text) run(text, 1, 256, BODY( \
    uint4 own = ((uint4 *)in)[t]; \
    if (t % 2) ((uint4 *)out)[2 * t] = own; \
    asm volatile("{ .reg .b16 h<4>; .reg .b32 r<4>; .reg .b64 x<2>; .reg .b128 q<2>; ld.v4.b32 {r0,r1,r2,r3},[%1]; ld.v2.b64 {x0,x1},[%1];" \
        "ld.v4.b16 {h0,h1,h2,h3},[%1]; mov.b128 q0,{x0,x1}; mov.b128 q1,{x1,x0};" text "; mov.b128 {x1,_},q0; xor.b64 x0,x0,x1;" \
        "st.v2.b32 [%0+16],{r0,r1}; st.b16 [%0+20],h0; st.b64 [%0+24],x0; }" ::"l"(out + 8 * t), "l"(in + 4 * t) : "memory");));

int main(int argc, char **argv) {
    dump = argc > 1 ? fopen(argv[1], "wb") : nullptr;
    in = managed<unsigned>(2 * WORDS), out = managed<unsigned>(WORDS);
    std::mt19937 random(1);
    for (int i = 0; i < 2 * WORDS; ++i) in[i] = random() & 0xbfffbfff;

    ATOMIC("atom.add.f32 r0,[%0],r1") ATOMIC("atom.add.f64 x0,[%0],x1") ATOMIC("atom.add.noftz.f16 h0,[%0],h1")
    ATOMIC("atom.add.noftz.bf16x2 r0,[%0],r1") ATOMIC("red.add.noftz.f16x2 [%0],r1") ATOMIC("atom.cas.b16 h0,[%0],h0,h1")
    ATOMIC("atom.inc.u32 r0,[%0],r0") ATOMIC("atom.dec.u32 r0,[%0],r1") ATOMIC("atom.min.s64 x0,[%0],x1") ATOMIC("red.xor.b64 [%0],x1")
    ATOMIC("atom.cas.b128 q0,[%0],q0,q1") ATOMIC("atom.exch.b128 q0,[%0],q1") ATOMIC("ld.relaxed.sys.b128 q0,[%0]; st.relaxed.sys.b128 [%0],q1")
    ATOMIC("atom.global.add.v2.f32 {r0,r1},[%0],{r2,r3}") ATOMIC("red.global.add.v4.f32 [%0],{r0,r1,r2,r3}")
    ATOMIC("atom.global.max.noftz.v4.f16 {h0,h1,h2,h3},[%0],{h3,h2,h1,h0}") ATOMIC("red.global.min.noftz.v2.bf16x2 [%0],{r1,r2}")

    run("groups", 2, 128, BODY(
        auto tile = cg::tiled_partition<16>(cg::this_thread_block());
        out[t] = cg::reduce(tile, in[t], cg::greater<unsigned>()) + cg::inclusive_scan(tile, in[t]);
        out[256 + t] = cg::reduce(cg::labeled_partition(tile, int(in[t] % 3)), in[t], cg::plus<unsigned>());
        out[512 + t] = cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), in[t], cg::bit_xor<unsigned>());
        asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0,1,0,p; }" : "=r"(out[768 + t]));));
    run("mbarrier", 2, 96, BODY(
        __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
        __shared__ unsigned ring[96];
        if (threadIdx.x == 0) init(&barrier, 96);
        __syncthreads();
        for (int round = 0; round < 5; ++round) {
            ring[threadIdx.x] = out[t] + round;
            auto token = barrier.arrive();
            barrier.wait(std::move(token));
            if (threadIdx.x >= 64 && round == 2) return barrier.arrive_and_drop();
            out[t] += ring[(threadIdx.x + 33) % 64];
            barrier.arrive_and_wait();
        }));
    run("copies", 2, 64, BODY(
        __shared__ alignas(128) unsigned tile[1024];
        __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
        auto block = cg::this_thread_block();
        if (threadIdx.x == 0) init(&barrier, 64);
        block.sync();
        cg::memcpy_async(block, tile, in, cuda::aligned_size_t<16>(1024));
        cg::wait(block);
        cuda::memcpy_async(block, tile + 256, in + 1024, cuda::aligned_size_t<16>(1024), barrier);
        cuda::memcpy_async(tile + 512 + threadIdx.x, in + t, cuda::aligned_size_t<4>(4), barrier);
        barrier.arrive_and_wait();
        unsigned to = __cvta_generic_to_shared(tile + 768 + 4 * threadIdx.x);
        asm volatile("cp.async.cg.shared.global [%0],[%1],16,%2; cp.async.commit_group; cp.async.wait_all;" ::"r"(to), "l"(in + 4 * t), "r"(t % 17) : "memory");
        asm volatile("fence.proxy.async;" ::: "memory");
        block.sync();
        for (int i = threadIdx.x; i < 576; i += 64) out[1024 * blockIdx.x + i] = tile[575 - i];
        if (threadIdx.x == 0)
            asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0],[%1],1024; cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%0+2048*4],[%1],1024;"
                "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(out + 1024 * blockIdx.x + 768), "r"(to) : "memory");));
    run("clusters", 12, 64, BODY(
        __shared__ unsigned tile[64], total;
        auto cluster = cg::this_cluster();
        tile[threadIdx.x] = in[t], total = 0;
        cluster.sync();
        unsigned *next = cluster.map_shared_rank(tile, (cluster.block_rank() + 1) % cluster.num_blocks());
        atomicAdd(cluster.map_shared_rank(&total, threadIdx.x % 3), next[63 - threadIdx.x]);
        unsigned rank = cluster.query_shared_rank(next), remote, own = __cvta_generic_to_shared(tile + threadIdx.x);
        asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a,%1,2; ld.shared::cluster.u32 %0,[a]; }" : "=r"(remote) : "r"(own));
        cluster.sync();
        out[t] = total, out[1024 + t] = remote;
        out[2048 + t] = rank + 10 * cluster.block_index().x + 100 * __clusterIdx().x + 1000 * __clusterGridDimInClusters().x + 10000 * __clusterDimIsSpecified();), 3);
    run("bad cluster", 10, 64, BODY(), 3);
    run("grid", 6, 128, BODY(
        auto grid = cg::this_grid();
        for (int round = 0; round < 3; ++round) {
            unsigned other = out[(t + 300) % 768];
            grid.sync();
            out[t] += other + grid.is_valid();
            grid.sync();
        }), 0, true);
    run("too large a grid", 100000, 128, BODY(), 0, true);
    run("locks", 40, 64, BODY(
        static __device__ cuda::atomic<int, cuda::thread_scope_device> lock;
        while (lock.exchange(1, cuda::memory_order_acquire)) {}
        out[t % 5] += in[t];
        lock.store(0, cuda::memory_order_release);));
}
