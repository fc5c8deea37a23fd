// Has a variable of each library type that the debugger shows by its contents.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cstdio>
#include <cuda/atomic>
#include <cuda/std/array>
#include <cuda/std/complex>
#include <cuda/std/mdspan>
#include <cuda/std/optional>
#include <cuda/std/span>
#include <cuda/std/tuple>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>
#include <thrust/complex.h>
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>

namespace cg = cooperative_groups;
namespace lib = cuda::std;

template <class... T> __device__ __noinline__ void keep(T &...) {}

__global__ void containers(int *data, thrust::device_ptr<int> wrapped) {
    lib::array<int, 3> array{4, 5, 6};
    lib::span<int> span(data, 5);
    lib::span<int, 2> fixed(data + 1, 2);
    lib::mdspan<int, lib::dextents<int, 2>> rows(data, 2, 3);
    lib::mdspan<int, lib::extents<int, 3, lib::dynamic_extent>, lib::layout_left> columns(data, 2);
    lib::layout_stride::mapping<lib::dextents<int, 2>> mapping(lib::dextents<int, 2>(2, 2), lib::array<int, 2>{3, 2});
    lib::mdspan<int, lib::dextents<int, 2>, lib::layout_stride> strided(data, mapping);
    lib::tuple<int, float, bool> tuple(7, 2.5f, true);
    lib::pair<int, double> pair(1, 0.5);
    lib::optional<int> some(9), none;
    lib::complex<float> complex(1.5f, -3);
    thrust::complex<double> other(2, 0.25);
    cuda::atomic<int, cuda::thread_scope_block> counter(11);
    cuda::atomic_ref<int, cuda::thread_scope_device> shared(data[2]);
    lib::atomic<short> small(12);
    keep(array, span, fixed, rows, columns, strided, tuple, pair, some, none, complex, other, counter, shared, small, wrapped); // @containers
}

__global__ void floats() {
    __half h = __float2half(1.5f);
    __half2 h2 = __floats2half2_rn(0.25f, -2);
    __nv_bfloat162 b2 = __floats2bfloat162_rn(4, -0.5f);
    __nv_fp8_e4m3 e4(1.75f);
    __nv_fp8_e5m2 e5(-6.f);
    __nv_fp8_e8m0 e8(0.125f);
    __nv_fp8x2_e4m3 e4x2(make_float2(448, -0.5f));
    __nv_fp6_e2m3 e2m3(1.125f);
    __nv_fp6_e3m2 e3m2(-28.f);
    __nv_fp4_e2m1 e2m1(-1.5f);
    __nv_fp4x2_e2m1 e2m1x2(make_float2(6, 0.5f));
    lib::complex<__half> z(h, __float2half(-3));
    keep(h, h2, b2, e4, e5, e8, e4x2, e2m3, e3m2, e2m1, e2m1x2, z); // @floats
}

__global__ void groups(int *data) {
    cg::thread_block block = cg::this_thread_block();
    cg::thread_block_tile<4> tile = cg::tiled_partition<4>(block);
    cg::grid_group grid = cg::this_grid();
    int mine = block.thread_rank() * 10;
    int sum = cg::reduce(tile, mine, cg::plus<int>()); // @reduce
    if (threadIdx.x % 3 == 0) {
        cg::coalesced_group active = cg::coalesced_threads();
        keep(block, tile, grid, active, sum); // @groups
    }
}

int main() {
    thrust::host_vector<int> values(6);
    for (int i = 0; i < 6; i++) values[i] = 10 * (i + 1);
    thrust::device_vector<int> vector = values;
    __half half = __float2half(1.5f);
    __nv_fp8_e4m3 byte(-0.75f);
    __nv_bfloat16 halves[2] = {__float2bfloat16(3), __float2bfloat16(-8)};
    int *data = thrust::raw_pointer_cast(vector.data());
    containers<<<1, 1>>>(data, vector.data() + 1); // @host
    floats<<<1, 1>>>();
    groups<<<2, dim3(8, 2)>>>(data);
    printf("%g %g %g %d\n", float(half), float(byte), float(halves[1]), cudaDeviceSynchronize());
}
