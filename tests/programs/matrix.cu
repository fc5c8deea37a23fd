// Tensor-core instructions. The operands are small whole numbers, so the order of additions cannot matter.
#include "check.h"
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <mma.h>
#include <random>
using namespace nvcuda;

std::mt19937 dice(1);
template <class T> T *small(size_t count, int lowest = -3) {
    T *values = managed<T>(count);
    for (size_t i = 0; i < count; ++i) values[i] = T(float(lowest + int(dice() % 7)));
    return values;
}
uint32_t *bits(size_t count) {
    uint32_t *values = managed<uint32_t>(count);
    for (size_t i = 0; i < count; ++i) values[i] = dice();
    return values;
}

#define ONE(r) "{" #r "0}"
#define TWO(r) "{" #r "0," #r "1}"
#define FOUR(r) "{" #r "0," #r "1," #r "2," #r "3}"
#define FETCH(r, width, from) "ld.v2.b" #width " {" #r "0," #r "1},[" from "]; ld.v2.b" #width " {" #r "2," #r "3},[" from "+" #width "/4];"
#define RUN(width, text, A, B, C) { \
    auto kernel = [] __device__(char *a, char *b, char *c) { \
        __shared__ uint4 tile[32]; \
        tile[threadIdx.x] = ((uint4 *)a)[threadIdx.x]; \
        __syncwarp(); \
        unsigned own = threadIdx.x * 32, row = __cvta_generic_to_shared(&tile[threadIdx.x * 7 % 32]); \
        asm volatile("{ .reg .b" #width " a<4>, b<4>, c<4>;" FETCH(a, width, "%0") FETCH(b, width, "%1") FETCH(c, width, "%2") text ";" \
            "st.v2.b" #width " [%2],{c0,c1}; st.v2.b" #width " [%2+" #width "/4],{c2,c3}; }" ::"l"(a + own), "l"(b + own), "l"(c + own), "r"(row) : "memory"); \
        __syncwarp(); \
        if (width == 32) ((uint4 *)(c + own))[1] = tile[threadIdx.x]; \
    }; \
    char *a = (char *)A, *b = (char *)B, *c = (char *)C; \
    apply<<<1, 32>>>(kernel, a, b, c); \
    report(text, c, 1024); }
template <class F> __global__ void apply(F kernel, char *a, char *b, char *c) { kernel(a, b, c); }
#define PRODUCT(width, form, A, B, C, In, Out) RUN(width, "mma.sync.aligned." form " " C(c) "," A(a) "," B(b) "," C(c), In, In, Out)
#define MOVE(text) RUN(32, text, bits(256), bits(256), bits(256))

template <int M, int N, int K, class Fragment, class In, class Out, class A, class B>
__global__ void multiply(In *a, In *b, Out *c, wmma::layout_t layout) {
    wmma::fragment<wmma::matrix_a, M, N, K, Fragment, A> left;
    wmma::fragment<wmma::matrix_b, M, N, K, Fragment, B> right;
    wmma::fragment<wmma::accumulator, M, N, K, Out> sum;
    wmma::load_matrix_sync(left, a, 256);
    wmma::load_matrix_sync(right, b, 128);
    wmma::load_matrix_sync(sum, c, 32, wmma::mem_row_major);
    wmma::mma_sync(sum, left, right, sum);
    for (int i = 0; i < sum.num_elements; ++i) sum.x[i] = sum.x[i] * Out(2);
    wmma::store_matrix_sync(c + 1024, sum, 64, layout);
}
#define WMMA(M, N, K, Fragment, In, Out, A, B, layout, values) { \
    Out *c = small<Out>(4096); \
    In *a = (In *)values, *b = (In *)values; \
    multiply<M, N, K, Fragment, In, Out, wmma::A##_major, wmma::B##_major><<<1, 32>>>(a, b, c, wmma::mem_##layout##_major); \
    report("wmma " #M " " #N " " #K " " #Fragment " " #Out " " #A " " #B " " #layout, c, 4096 * sizeof(Out)); }
#define SHAPES(In, Out, lowest) WMMA(16, 16, 16, In, In, Out, row, col, row, small<In>(8192, lowest)) \
    WMMA(32, 8, 16, In, In, Out, col, row, col, small<In>(8192, lowest)) WMMA(8, 32, 16, In, In, Out, row, row, col, small<In>(8192, lowest))

int main(int argc, char **argv) {
    dump = argc > 1 ? fopen(argv[1], "wb") : nullptr;
    PRODUCT(32, "m16n8k16.row.col.f32.f16.f16.f32", FOUR, TWO, FOUR, small<half>(512), small<float>(256))
    PRODUCT(32, "m16n8k16.row.col.f16.f16.f16.f16", FOUR, TWO, TWO, small<half>(512), small<half>(512))
    PRODUCT(32, "m16n8k8.row.col.f32.f16.f16.f32", TWO, ONE, FOUR, small<half>(512), small<float>(256))
    PRODUCT(32, "m16n8k16.row.col.f32.bf16.bf16.f32", FOUR, TWO, FOUR, small<__nv_bfloat16>(512), small<float>(256))
    PRODUCT(32, "m16n8k8.row.col.f32.bf16.bf16.f32", TWO, ONE, FOUR, small<__nv_bfloat16>(512), small<float>(256))
    PRODUCT(32, "m16n8k8.row.col.f32.tf32.tf32.f32", FOUR, TWO, FOUR, small<float>(256), small<float>(256))
    PRODUCT(32, "m16n8k4.row.col.f32.tf32.tf32.f32", TWO, ONE, FOUR, small<float>(256), small<float>(256))
    PRODUCT(32, "m16n8k32.row.col.f32.e4m3.e4m3.f32", FOUR, TWO, FOUR, small<__nv_fp8_e4m3>(1024), small<float>(256))
    PRODUCT(32, "m16n8k32.row.col.f32.e5m2.e5m2.f32", FOUR, TWO, FOUR, small<__nv_fp8_e5m2>(1024), small<float>(256))
    PRODUCT(64, "m8n8k4.row.col.f64.f64.f64.f64", ONE, ONE, TWO, small<double>(128), small<double>(128))
    PRODUCT(64, "m16n8k4.row.col.f64.f64.f64.f64", TWO, ONE, FOUR, small<double>(128), small<double>(128))
    PRODUCT(64, "m16n8k8.row.col.f64.f64.f64.f64", FOUR, TWO, FOUR, small<double>(128), small<double>(128))
    PRODUCT(32, "m8n8k16.row.col.s32.s8.u8.s32", ONE, ONE, TWO, bits(256), bits(256))
    PRODUCT(32, "m16n8k16.row.col.s32.u8.s8.s32", TWO, ONE, FOUR, bits(256), bits(256))
    PRODUCT(32, "m16n8k32.row.col.satfinite.s32.s8.s8.s32", FOUR, TWO, FOUR, bits(256), bits(256))
    PRODUCT(32, "m8n8k32.row.col.s32.s4.u4.s32", ONE, ONE, TWO, bits(256), bits(256))
    PRODUCT(32, "m16n8k64.row.col.s32.s4.s4.s32", FOUR, TWO, FOUR, bits(256), bits(256))
    PRODUCT(32, "m8n8k128.row.col.s32.b1.b1.s32.xor.popc", ONE, ONE, TWO, bits(256), bits(256))
    PRODUCT(32, "m16n8k256.row.col.s32.b1.b1.s32.and.popc", FOUR, TWO, FOUR, bits(256), bits(256))
    MOVE("ldmatrix.sync.aligned.m8n8.x1.shared.b16 " ONE(c) ",[%3]")
    MOVE("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 " TWO(c) ",[%3]")
    MOVE("ldmatrix.sync.aligned.m8n8.x4.shared.b16 " FOUR(c) ",[%3]")
    MOVE("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%3]," TWO(b))
    MOVE("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%3]," FOUR(b))
    MOVE("movmatrix.sync.aligned.m8n8.trans.b16 c0,a0")
    SHAPES(half, float, -3) SHAPES(half, half, -3) SHAPES(__nv_bfloat16, float, -3) SHAPES(signed char, int, -3) SHAPES(unsigned char, int, 200)
    WMMA(16, 16, 8, wmma::precision::tf32, float, float, col, col, row, small<float>(8192))
    WMMA(8, 8, 4, double, double, double, row, col, row, small<double>(8192))
    WMMA(8, 8, 32, wmma::experimental::precision::s4, int, int, row, col, row, bits(8192))
}
