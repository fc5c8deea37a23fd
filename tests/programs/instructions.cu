// Runs PTX instructions on edge and random operands, and prints a hash of each form's results.
// With a file name as its argument it also writes all results there, to find where two GPUs differ.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <vector>

// A form reads h1-h3, r1-r3, x1-x3 or p1-p3 (16, 32 and 64 bits, predicates), and writes one of h0, r0, x0 and p0.
#define ROUNDED(F, op, rest) F(op ".rn" rest) F(op ".rz" rest) F(op ".rm" rest) F(op ".rp" rest)
#define INTEGRAL(F, rest) F("cvt.rni" rest) F("cvt.rzi" rest) F("cvt.rmi" rest) F("cvt.rpi" rest)
#define H2 " h0,h1"
#define R2 " r0,r1"
#define X2 " x0,x1"
#define H3 H2 ",h2"
#define R3 R2 ",r2"
#define X3 X2 ",x2"
#define H4 H3 ",h3"
#define R4 R3 ",r3"
#define X4 X3 ",x3"
#define INTEGERS(F, op, n) F(op ".s16" H##n) F(op ".u16" H##n) F(op ".s32" R##n) F(op ".u32" R##n) F(op ".s64" X##n) F(op ".u64" X##n)
#define BITS(F, op, n) F(op ".b16" H##n) F(op ".b32" R##n) F(op ".b64" X##n)
#define FLOATS(F, op, n) ROUNDED(F, op, ".f32" R##n) ROUNDED(F, op, ".ftz.f32" R##n) ROUNDED(F, op, ".f64" X##n)
#define HALVES(F, op, n) F(op ".f16" H##n) F(op ".ftz.f16" H##n) F(op ".f16x2" R##n) F(op ".bf16" H##n) F(op ".bf16x2" R##n)
#define UNROUNDED(F, op, n) F(op ".f32" R##n) F(op ".ftz.f32" R##n) F(op ".f64" X##n) HALVES(F, op, n)
#define SATURATED(F, op, n) F(op ".rn.sat.f32" R##n) F(op ".rn.sat.f16" H##n)
#define FLOAT_TEST(F, test) F("setp." test ".f32 p0,r1,r2") F("setp." test ".ftz.f32 p0,r1,r2") F("setp." test ".f64 p0,x1,x2") \
    F("setp." test ".f16 p0,h1,h2") F("set." test ".f16x2.f16x2" R3) F("set." test ".u32.bf16x2" R3)
#define TEST(F, test) FLOAT_TEST(F, test) F("setp." test ".s16 p0,h1,h2") F("setp." test ".s32 p0,r1,r2") \
    F("setp." test ".u32 p0,r1,r2") F("setp." test ".s64 p0,x1,x2") F("setp." test ".u64 p0,x1,x2")
#define CLASS(F, test) F("testp." test ".f32 p0,r1") F("testp." test ".f64 p0,x1")
#define FROM_INTEGER(F, from, in) F("cvt.s8" from " r0," in) F("cvt.u16" from " h0," in) F("cvt.s32" from " r0," in) F("cvt.u64" from " x0," in) \
    ROUNDED(F, "cvt", ".f32" from " r0," in) ROUNDED(F, "cvt", ".f64" from " x0," in) ROUNDED(F, "cvt", ".f16" from " h0," in)
#define TO_INTEGER(F, from, in) INTEGRAL(F, ".s32" from " r0," in) INTEGRAL(F, ".u32" from " r0," in) INTEGRAL(F, ".s64" from " x0," in) \
    F("cvt.rzi.u64" from " x0," in) F("cvt.rzi.s16" from " h0," in) F("cvt.rzi.u16" from " h0," in)
#define SMALL(F, to) F("cvt.rn.satfinite" to ".f32 h0,r1,r2") F("cvt.rn.satfinite.relu" to ".f32 h0,r1,r2") \
    F("cvt.rn.satfinite" to ".f16x2 h0,r1") F("cvt.rn.f16x2" to " r0,h1") F("cvt.rn.relu.f16x2" to " r0,h1")
#define PACKED(F, to) F("cvt.pack.sat" to ".s32.b32" R4)
#define VIDEO(F, op) F(op ".s32.s32.s32" R3)
#define SHIFTED(F, op) F(op ".u32.u32.u32.clamp" R3) F(op ".u32.s32.u32.wrap.add r0,r1.h1,r2.b0,r3")
#define LANES(F, op) F(op "2.s32.s32.s32" R4) F(op "2.u32.u32.s32.sat" R4) F(op "2.s32.s32.u32.sat r0.h1,r1.h02,r2.h31,r3") F(op "2.s32.s32.s32.add" R4) \
    F(op "4.u32.u32.u32" R4) F(op "4.s32.s32.s32.sat" R4) F(op "4.u32.s32.u32.sat r0.b20,r1.b0527,r2.b3316,r3") F(op "4.u32.u32.u32.add r0.b310,r1,r2,r3")
#define MORE_FORMS(F) \
    SMALL(F, ".e4m3x2") SMALL(F, ".e5m2x2") F("cvt.rna.tf32.f32" R2) F("cvt.rn.tf32.f32" R2) F("cvt.rz.relu.tf32.f32" R2) F("cvt.rna.satfinite.tf32.f32" R2) \
    F("cvt.rn.satfinite.f16.f32 h0,r1") F("cvt.rz.satfinite.bf16.f32 h0,r1") F("cvt.rn.relu.satfinite.f16x2.f32" R3) F("cvt.rz.relu.bf16x2.f32" R3) \
    F("cvt.rn.bf16.f16" H2) F("cvt.rn.f16.bf16" H2) F("cvt.f64.bf16 x0,h1") F("cvt.f64.f16 x0,h1") ROUNDED(F, "cvt", ".bf16.f64 h0,x1") \
    ROUNDED(F, "cvt", ".bf16.s32 h0,r1") F("cvt.rn.bf16.u64 h0,x1") TO_INTEGER(F, ".bf16", "h1") INTEGRAL(F, ".bf16.bf16" H2) \
    F("cvt.rzi.s8.f32" R2) F("cvt.rni.u8.f32" R2) F("cvt.rn.sat.f32.s32" R2) F("cvt.rn.sat.f16.f32 h0,r1") F("cvt.sat.f64.f64" X2) F("cvt.rn.ftz.f16.f32 h0,r1") \
    F("cvt.pack.sat.u16.s32" R3) F("cvt.pack.sat.s16.s32" R3) PACKED(F, ".u8") PACKED(F, ".s8") PACKED(F, ".u4") PACKED(F, ".s4") PACKED(F, ".u2") PACKED(F, ".s2") \
    F("prmt.b32.f4e" R4) F("prmt.b32.b4e" R4) F("prmt.b32.rc8" R4) F("prmt.b32.ecl" R4) F("prmt.b32.ecr" R4) F("prmt.b32.rc16" R4) \
    F("bmsk.wrap.b32" R3) F("bmsk.clamp.b32" R3) F("szext.wrap.s32" R3) F("szext.clamp.s32" R3) F("szext.wrap.u32" R3) F("szext.clamp.u32" R3) \
    F("lop3.or.b32 _|p0,r1,r2,r3,0x80,p1") F("lop3.and.b32 r0|p1,r1,r2,r3,0x28,p2; selp.b16 h0,1,0,p1") F("mad24.hi.sat.s32" R4) \
    F("div.s16" H3) F("rem.u16" H3) F("neg.s16" H2) F("min.relu.s16x2" R3) F("max.s16x2" R3) F("add.u16x2" R3) F("mad.hi.cc.s64" X4 "; madc.lo.s64" X4) \
    F("min.xorsign.abs.f32" R3) F("max.NaN.xorsign.abs.f32" R3) F("max.xorsign.abs.f16x2" R3) F("min.NaN.xorsign.abs.bf16" H3) F("max.ftz.NaN.f32" R3) \
    F("fma.rn.relu.bf16x2" R4) F("fma.rn.ftz.relu.f16x2" R4) F("fma.rn.ftz.sat.f32" R4) F("sub.rn.sat.f16x2" R3) F("mad.rz.f64" X4) F("rcp.rn.ftz.f32" R2) \
    F("setp.lt.f16x2 p1|p0,r1,r2") F("setp.geu.xor.bf16 p0,h1,h2,p3") F("set.gt.s16.f16" H3) \
    F(".reg .b128 q; mov.b128 q,{x1,x2}; mov.b128 {x3,x0},q") F(".reg .b8 b<4>; mov.b32 {b0,b1,b2,b3},r1; mov.b32 r0,{b2,b0,b3,b1}") \
    VIDEO(F, "vadd") VIDEO(F, "vsub") VIDEO(F, "vabsdiff") VIDEO(F, "vmin") VIDEO(F, "vmax") SHIFTED(F, "vshl") SHIFTED(F, "vshr") \
    F("vset.s32.u32.lt" R3) F("vset.u32.s32.ge.add r0,r1.b1,r2.h0,r3") F("vset.s32.s32.ne r0.b1,r1,r2,r3") \
    LANES(F, "vadd") LANES(F, "vsub") LANES(F, "vavrg") LANES(F, "vabsdiff") LANES(F, "vmin") LANES(F, "vmax") \
    F("vset2.s32.u32.lt" R4) F("vset2.u32.u32.ne.add" R4) F("vset4.s32.s32.ge" R4) F("vset4.u32.u32.eq.add r0.b21,r1.b0123,r2,r3")
#define FORMS(F) \
    INTEGERS(F, "add", 3) INTEGERS(F, "sub", 3) INTEGERS(F, "mul.lo", 3) INTEGERS(F, "mul.hi", 3) INTEGERS(F, "mad.lo", 4) \
    INTEGERS(F, "mad.hi", 4) INTEGERS(F, "min", 3) INTEGERS(F, "max", 3) INTEGERS(F, "sad", 4) \
    F("div.s32" R3) F("div.u32" R3) F("rem.s32" R3) F("rem.u32" R3) F("div.s64" X3) F("div.u64" X3) F("rem.s64" X3) F("rem.u64" X3) \
    F("add.sat.s32" R3) F("sub.sat.s32" R3) F("mad.hi.sat.s32" R4) F("abs.s16" H2) F("abs.s32" R2) F("abs.s64" X2) F("neg.s32" R2) F("neg.s64" X2) \
    F("add.s16x2" R3) F("min.u16x2" R3) F("max.relu.s32" R3) F("mul.wide.s16 r0,h1,h2") F("mul.wide.u16 r0,h1,h2") \
    F("mul.wide.s32 x0,r1,r2") F("mul.wide.u32 x0,r1,r2") F("mad.wide.s32 x0,r1,r2,x3") F("mad.wide.u16 r0,h1,h2,r3") \
    F("mul24.lo.s32" R3) F("mul24.hi.s32" R3) F("mul24.hi.u32" R3) F("mad24.lo.u32" R4) \
    F("add.cc.u32 r0,r1,r2; addc.cc.u32 r0,r2,r3; addc.u32 r0,r0,r1") F("sub.cc.u64 x0,x1,x2; subc.cc.u64 x0,x2,x3; subc.u64 x0,x0,x1") \
    F("mad.lo.cc.u32" R4 "; madc.hi.cc.u32" R4 "; addc.u32 r0,r0,0") \
    BITS(F, "and", 3) BITS(F, "or", 3) BITS(F, "xor", 3) BITS(F, "not", 2) BITS(F, "cnot", 2) F("lop3.b32" R4 ",0x96") F("lop3.b32" R4 ",0x4d") \
    F("shl.b16" H2 ",r2") F("shl.b32" R3) F("shl.b64" X2 ",r2") F("shr.s16" H2 ",r2") F("shr.u16" H2 ",r2") F("shr.s32" R3) F("shr.u32" R3) \
    F("shr.s64" X2 ",r2") F("shr.u64" X2 ",r2") F("shf.l.wrap.b32" R4) F("shf.r.wrap.b32" R4) F("shf.l.clamp.b32" R4) F("shf.r.clamp.b32" R4) \
    F("popc.b32" R2) F("popc.b64 r0,x1") F("clz.b32" R2) F("clz.b64 r0,x1") F("brev.b32" R2) F("brev.b64" X2) \
    F("bfind.s32" R2) F("bfind.u64 r0,x1") F("bfind.shiftamt.u32" R2) F("bfind.shiftamt.s64 r0,x1") \
    F("bfe.u32" R4) F("bfe.s32" R4) F("bfi.b32" R4 ",9") F("prmt.b32" R4) \
    F("bfe.s64" X2 ",r2,r3; and.b32 r2,r2,255; and.b32 r3,r3,255; bfe.s64" X2 ",r2,r3") F("and.b32 r3,r3,255; bfi.b64" X3 ",r3,21") \
    F("and.b32 r2,r2,31; bfe.s32 r3,r3,0,4; fns.b32" R4) \
    F("dp4a.u32.u32" R4) F("dp4a.s32.u32" R4) F("dp4a.s32.s32" R4) F("dp2a.lo.s32.s32" R4) F("dp2a.hi.u32.s32" R4) \
    F("selp.b16" H3 ",p3") F("selp.f32" R3 ",p3") F("selp.b64" X3 ",p3") F("slct.b32.s32" R4) F("slct.b64.f32" X3 ",r3") \
    F("mov.b32 r0,{h1,h2}") F("mov.b64 x0,{r1,r2}") F("mov.b64 x0,{h1,h2,h3,h1}") F("mov.b64 {_,r0},x1") F("mov.b32 {_,h0},r1") \
    F("and.pred p0,p1,p2") F("xor.pred p0,p1,p2") F("not.pred p0,p1") F("setp.lt.and.s32 p1|p0,r1,r2,!p3") F("set.ge.or.u32.s32" R3 ",p3") F("set.lt.f32.f32" R3 "; fma.rn.f32 r0,r0,r3,r0") \
    FLOATS(F, "add", 3) FLOATS(F, "sub", 3) FLOATS(F, "mul", 3) FLOATS(F, "fma", 4) FLOATS(F, "div", 3) FLOATS(F, "sqrt", 2) \
    ROUNDED(F, "rcp", ".f32" R2) ROUNDED(F, "rcp", ".f64" X2) \
    HALVES(F, "add.rn", 3) HALVES(F, "sub.rn", 3) HALVES(F, "mul.rn", 3) HALVES(F, "fma.rn", 4) F("fma.rn.relu.f16" H4) \
    SATURATED(F, "add", 3) SATURATED(F, "mul", 3) SATURATED(F, "fma", 4) \
    UNROUNDED(F, "min", 3) UNROUNDED(F, "max", 3) UNROUNDED(F, "abs", 2) UNROUNDED(F, "neg", 2) F("min.NaN.f32" R3) F("max.NaN.f16" H3) \
    F("copysign.f32" R3) F("copysign.f64" X3) \
    TEST(F, "eq") TEST(F, "ne") TEST(F, "lt") TEST(F, "le") TEST(F, "gt") TEST(F, "ge") \
    FLOAT_TEST(F, "equ") FLOAT_TEST(F, "neu") FLOAT_TEST(F, "ltu") FLOAT_TEST(F, "geu") FLOAT_TEST(F, "num") FLOAT_TEST(F, "nan") \
    CLASS(F, "finite") CLASS(F, "infinite") CLASS(F, "number") CLASS(F, "notanumber") CLASS(F, "normal") CLASS(F, "subnormal") \
    FROM_INTEGER(F, ".s16", "h1") FROM_INTEGER(F, ".s32", "r1") FROM_INTEGER(F, ".u32", "r1") FROM_INTEGER(F, ".s64", "x1") \
    FROM_INTEGER(F, ".u64", "x1") F("cvt.sat.u8.s32" R2) F("cvt.sat.s32.u64 r0,x1") F("cvt.sat.s16.s64 h0,x1") F("cvt.s64.s8 x0,r1") \
    TO_INTEGER(F, ".f32", "r1") TO_INTEGER(F, ".f64", "x1") TO_INTEGER(F, ".f16", "h1") INTEGRAL(F, ".ftz.s32.f32" R2) \
    INTEGRAL(F, ".f32.f32" R2) INTEGRAL(F, ".f64.f64" X2) INTEGRAL(F, ".f16.f16" H2) F("cvt.sat.f32.f32" R2) F("cvt.ftz.f32.f32" R2) \
    ROUNDED(F, "cvt", ".f32.f64 r0,x1") ROUNDED(F, "cvt", ".f16.f32 h0,r1") ROUNDED(F, "cvt", ".f16.f64 h0,x1") \
    F("cvt.rn.ftz.f32.f64 r0,x1") F("cvt.f64.f32 x0,r1") F("cvt.ftz.f64.f32 x0,r1") F("cvt.f32.f16 r0,h1") F("cvt.f32.bf16 r0,h1") \
    F("cvt.rn.bf16.f32 h0,r1") F("cvt.rz.bf16.f32 h0,r1") F("cvt.rn.relu.f16.f32 h0,r1") F("cvt.rn.f16x2.f32" R3) F("cvt.rn.bf16x2.f32" R3) \
    MORE_FORMS(F)

#define NAME(text) text,
const char *names[] = {FORMS(NAME)};
enum { FIRST_FORM = __COUNTER__ + 1 };

#define CASE(text) \
    case __COUNTER__ - FIRST_FORM: \
        asm volatile("{ .reg .b16 h<4>; .reg .b32 r<4>; .reg .b64 x<4>; .reg .pred p<4>;" \
            "mov.b16 h0,0; mov.b32 r0,0; mov.b64 x0,0; mov.pred p0,0; mov.b64 x1,%1; mov.b64 x2,%2; mov.b64 x3,%3;" \
            "cvt.u32.u64 r1,x1; cvt.u32.u64 r2,x2; cvt.u32.u64 r3,x3; cvt.u16.u64 h1,x1; cvt.u16.u64 h2,x2; cvt.u16.u64 h3,x3;" \
            "setp.lt.s16 p1,h1,0; setp.lt.s16 p2,h2,0; setp.lt.s16 p3,h3,0;" text ";" \
            "cvt.u64.u32 x1,r0; or.b64 x0,x0,x1; cvt.u64.u16 x1,h0; or.b64 x0,x0,x1; selp.b64 %0,1,x0,p0; }" \
            : "=l"(out[i]) : "l"(a), "l"(b), "l"(c)); \
        break;

__global__ void apply(int form, const uint64_t *in, uint64_t *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    uint64_t a = in[3 * i], b = in[3 * i + 1], c = in[3 * i + 2];
    switch (form) { FORMS(CASE) }
}

// NaN payloads are not specified, so each NaN in a result becomes all ones.
uint64_t without_payloads(std::string form, uint64_t bits) {
    struct Format { const char *name; int width; uint64_t infinity; };
    size_t first = form.find(' ');
    if (form.find("satfinite.e") < first || form.find("relu.e") < first) return bits;
    Format found{nullptr, 0, 0};
    const Format formats[] = {{".f16", 16, 0x7c00}, {".bf16", 16, 0x7f80}, {".f32", 32, 0x7f800000}, {".f64", 64, 0x7ffull << 52}};
    for (Format format : formats)
        if (form.find(format.name) < first) first = form.find(format.name), found = format;
    for (int shift = 0; found.name && shift < 64; shift += found.width) {
        uint64_t ones = ~0ull >> (64 - found.width);
        bool is_integer = form.find(".s32") < first || form.find(".u32") < first || form.find(".s64") < first || form.find(".u64") < first
            || form.find(".s16") < first || form.find(".u16") < first;
        if (!is_integer && (bits >> shift & ones >> 1) > found.infinity) bits |= ones << shift;
    }
    return bits;
}

int main(int argc, char **argv) {
    const std::vector<uint64_t> edges = {
        0, 1, 2, 7, 16, 31, 32, 33, 63, 64, 0xff, 0x3ff, 0x400, 0x3c00, 0x3e00, 0x7bff, 0x7c00, 0x7f80, 0x7fff, 0x8000, 0xc100, 0xffff,
        0x7fffff, 0x800000, 0x3f000000, 0x3f800000, 0x3f800001, 0x3f7fffff, 0x40200000, 0x477ff000, 0x4f000000, 0x7f7fffff, 0x7f800000,
        0x7fffffff, 0x80000000, 0x80000001, 0xbfc00000, 0xff800000, 0xffffffff, 0x000fffffffffffff, 0x0010000000000000, 0x3ff0000000000000,
        0x3ff0000000000001, 0x4004000000000000, 0x43e0000000000000, 0x7fefffffffffffff, 0x7ff0000000000000, 0x7fffffffffffffff,
        0x8000000000000000, 0xbff8000000000000, 0xfff0000000000000, ~0ull};
    const int count = 4096;
    uint64_t *in, *out;
    cudaMallocManaged(&in, 3 * count * sizeof *in);
    cudaMallocManaged(&out, count * sizeof *out);
    std::mt19937_64 random(1);
    for (size_t i = 0, n = edges.size(); i < count; ++i) {
        // Half of the random operands are near 1 in every format, so that sums and products round.
        auto any = [&] { return i % 2 ? random() : (random() & 0x803fffff81ff87ff) | 0x3fc000003e003800; };
        in[3 * i] = i < n * n ? edges[i / n] : any();
        in[3 * i + 1] = i < n * n ? edges[i % n] : any();
        in[3 * i + 2] = i < n * n ? edges[random() % n] : any();
    }
    FILE *dump = argc > 1 ? fopen(argv[1], "wb") : nullptr;
    if (dump) fwrite(in, sizeof *in, 3 * count, dump);
    int form = 0;
    for (const char *name : names) {
        apply<<<count / 256, 256>>>(form++, in, out);
        if (cudaDeviceSynchronize()) return 1;
        uint64_t hash = 0;
        for (int i = 0; i < count; ++i) {
            out[i] = without_payloads(name, out[i]);
            hash = (hash ^ out[i] ^ hash >> 29) * 0x9e3779b97f4a7c15;
        }
        if (dump) fwrite(out, sizeof *out, count, dump);
        printf("%08x %s\n", unsigned(hash >> 32), name);
    }
}
