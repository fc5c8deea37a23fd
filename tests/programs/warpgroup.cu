// wgmma, and the sparse forms of mma. The operands are small whole numbers, so the order of additions cannot matter.
#include "generated.h"
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <random>
#include <vector>

std::mt19937 dice(1);
const size_t BYTES = 65536;
char *a, *b, *c, *tile;
uint32_t *metadata;

template <class T> void fill_as(char *to) {
    for (size_t i = 0; i < BYTES / sizeof(T); ++i) ((T *)to)[i] = T(float(int(dice() % 7) - 3));
}
void fill(char *to, const string &type) {
    if (type == "f16") fill_as<half>(to);
    else if (type == "bf16") fill_as<__nv_bfloat16>(to);
    else if (type == "f32" || type == "tf32") fill_as<float>(to);
    else if (type == "e4m3") fill_as<__nv_fp8_e4m3>(to);
    else if (type == "e5m2") fill_as<__nv_fp8_e5m2>(to);
    else if (type == "s32") fill_as<int>(to);
    else for (size_t i = 0; i < BYTES; ++i) to[i] = dice();
}
void fill_metadata(const string &type) {
    const uint32_t pairs[] = {0b0100, 0b1110, 0b1000, 0b1100, 0b1001, 0b1101};
    for (int i = 0; i < 128 * 8; ++i) metadata[i / 8] = metadata[i / 8] << 4 | pairs[dice() % (type == "tf32" ? 2 : 6)];
}

string list(const string &name, int count) {
    string text;
    for (int i = 0; i < count; ++i) text += (i ? "," : "{") + name + to_string(i);
    return text + "}";
}
// Loads or stores a thread's registers at the address in the parameter of the same name.
string move(bool is_load, const string &name, int count) {
    string text = "ld.param.u64 at, [" + name + "_at]; mad.wide.u32 at, tid, 512, at;";
    for (int i = 0; i < count; ++i) {
        string cell = "[at+" + to_string(4 * i) + "]", own = name + to_string(i);
        text += is_load ? "ld.global.b32 " + own + "," + cell + ";" : "st.global.b32 " + cell + "," + own + ";";
    }
    return text + "\n";
}
CUfunction around(const string &product, int sums) {
    return compile(".param .u64 a_at, .param .u64 b_at, .param .u64 c_at, .param .u64 e_at, .param .u64 tile_at, .param .u64 left, .param .u64 right, .param .u32 adds",
        ".reg .b32 a<4>, b<4>, c<128>, e<1>, t; .reg .b64 at, da, db; .reg .pred p; ld.param.u32 t, [adds]; setp.ne.u32 p, t, 0;"
        "ld.param.u64 at, [e_at]; mad.wide.u32 at, tid, 4, at; ld.global.b32 e0, [at]; shr.u32 t, tile, 4;"
        "ld.param.u64 da, [left]; mad.wide.u32 da, t, 1, da; ld.param.u64 db, [right]; mad.wide.u32 db, t, 1, db; ld.param.u64 at, [tile_at];" +
        copy_tile(true, "at") + move(true, "a", 4) + move(true, "b", 4) + move(true, "c", sums) + product + move(false, "c", sums));
}

struct Types { string sum, left, right; int k; string options, suffix; };
struct Layout { uint64_t swizzle, start, leading, stride, base; };

void warpgroup(const Types &t, int n, bool is_a_shared, const string &options, int selector, const std::vector<Layout> &layouts) {
    int sums = t.sum == "f16" ? n / 4 : n / 2;
    bool is_sparse = selector >= 0;
    string form = string(is_sparse ? "sp." : "") + "sync.aligned.m64n" + to_string(n) + "k" + to_string(t.k << is_sparse) + "." + t.sum + "." + t.left + "." + t.right + t.suffix;
    string operands = (is_a_shared ? "da" : list("a", 4)) + ",db," + (is_sparse ? "e0," + to_string(selector) + "," : "") + "p" + options;
    CUfunction kernel = around("wgmma.fence.sync.aligned; wgmma.mma_async." + form + " " + list("c", sums) + "," + operands +
        "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;", sums);
    fill(a, t.left), fill(tile, t.right), fill_metadata(t.left);
    for (const Layout &l : layouts) {
        uint64_t descriptor = l.start >> 4 | l.leading >> 4 << 16 | l.stride >> 4 << 32 | l.base << 49 | l.swizzle << 62;
        fill(c, t.sum);
        launch(kernel, 1, 128, a, b, c, metadata, tile, descriptor + (2048 >> 4), descriptor, int(l.swizzle != 2));
        report((form + " " + operands + " swizzle " + to_string(l.swizzle) + " at " + to_string(l.start) + " base " + to_string(l.base)).c_str(), c, BYTES);
    }
}

void sparse(const Types &t, int k, int registers, int selectors) {
    int sums = t.sum == "f16" ? 2 : 4;
    for (int selector = 0; selector < selectors; ++selector) {
        string form = "mma.sp::ordered_metadata.sync.aligned.m16n8k" + to_string(k) + ".row.col." + t.sum + "." + t.left + "." + t.right + "." + t.sum;
        string operands = list("c", sums) + "," + list("a", registers) + "," + list("b", registers) + "," + list("c", sums) + ",e0," + to_string(selector);
        fill(a, t.left), fill(b, t.right), fill(c, t.sum), fill_metadata(t.left);
        launch(around(form + " " + operands + ";", sums), 1, 128, a, b, c, metadata, tile, 0ull, 0ull, 1);
        report((form + " " + to_string(selector)).c_str(), c, BYTES);
    }
}

int main(int count, char **arguments) {
    if (count > 1) dump = fopen(arguments[1], "w");
    for (char **buffer : {&a, &b, &c, &tile}) *buffer = managed<char>(BYTES);
    metadata = managed<uint32_t>(128);
    const std::vector<Layout> plain = {{0, 0, 128, 512, 0}}, swizzles = {{0, 16, 1024, 128, 0}, {1, 0, 4096, 1024, 0}, {2, 0, 2048, 512, 0}, {3, 0, 1024, 256, 0}},
        offsets = {{1, 32, 4096, 1024, 0}, {1, 384, 4096, 1024, 0}, {1, 384, 4096, 1024, 3}, {2, 128, 2048, 512, 1}, {3, 128, 1024, 256, 1}};
    const Types half = {"f32", "f16", "f16", 16, ",1,1"}, all[] = {half, {"f16", "f16", "f16", 16, ",1,-1"}, {"f32", "bf16", "bf16", 16, ",-1,-1"},
        {"f32", "tf32", "tf32", 8, ",-1,1"}, {"f32", "e4m3", "e5m2", 32, ",1,1"}, {"f16", "e4m3", "e4m3", 32, ",1,1"}, {"s32", "s8", "u8", 32, ""},
        {"s32", "u8", "s8", 32, "", ".satfinite"}, {"s32", "b1", "b1", 256, "", ".and.popc"}};
    for (const Types &t : all) {
        string upright = t.k == 16 ? ",0" : "";
        warpgroup(t, 24, false, t.options + upright, -1, plain);
        warpgroup(t, 32, t.left != "e4m3" || t.right == "e4m3", t.options + upright + upright, -1, swizzles);
        for (int selector = 0; selector < (t.k <= 16 ? 2 : t.k == 32); ++selector) warpgroup(t, 16, false, t.options + upright, selector, plain);
    }
    for (int n : {8, 136, 256}) warpgroup(half, n, true, ",1,1,0,0", -1, plain);
    for (const char *transposes : {",1,1,0,0", ",1,1,1,0", ",1,1,0,1"}) {
        warpgroup(half, 128, true, transposes, -1, swizzles);
        warpgroup(half, 32, true, transposes, -1, offsets);
        warpgroup(half, 64, true, transposes, 0, swizzles);
    }
    for (int registers : {2, 4}) {
        for (int i : {0, 1, 2, 3}) sparse(all[i], all[i].k * registers / 2, registers, 8 / registers);
        sparse(all[6], 16 * registers, registers, 4 / registers);
        sparse({"s32", "s4", "u4"}, 32 * registers, registers, 4 / registers);
    }
    sparse(all[4], 64, 4, 1);
}
