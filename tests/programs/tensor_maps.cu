// Copies through tensor maps: tiled and im2col, in each swizzle, past the edges, to a cluster, and as reductions.
#include "generated.h"
#include <array>
#include <random>
#include <vector>

const size_t TENSOR = 1 << 18, TILE = 32768;
const int SIZES[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
char *tensor, *tile;

struct Copy {
    std::vector<cuuint64_t> extents = {64, 20};
    std::vector<cuuint32_t> box = {8, 10}, steps = {1, 1, 1, 1, 1};
    std::vector<int> at = {0, 0}, lower, upper, offsets;
    int type = CU_TENSOR_MAP_DATA_TYPE_UINT32, swizzle = 0, interleave = 0, fills_nan = 0, shared_offset = 0;
    // This is empty for a load, "store", "multicast" or a reduction.
    string action;
};

CUresult encode(const Copy &c, CUtensorMap *map) {
    cuuint64_t strides[5], stride = SIZES[c.type];
    for (size_t i = 0; i < c.extents.size(); ++i) strides[i] = stride = (stride * c.extents[i] + 31) / 32 * 32;
    auto type = CUtensorMapDataType(c.type);
    auto rest = [&](auto function, auto... shape) {
        return function(map, type, c.extents.size(), tensor, c.extents.data(), strides, shape..., c.steps.data(), CUtensorMapInterleave(c.interleave),
            CUtensorMapSwizzle(c.swizzle), CU_TENSOR_MAP_L2_PROMOTION_NONE, CUtensorMapFloatOOBfill(c.fills_nan));
    };
    return c.lower.empty() ? rest(DRIVER(cuTensorMapEncodeTiled), c.box.data())
                           : rest(DRIVER(cuTensorMapEncodeIm2col), c.lower.data(), c.upper.data(), c.box[0], c.box[1]);
}

string list(const std::vector<int> &values) {
    string text;
    for (int value : values) text += (text.empty() ? "{" : ",") + to_string(value);
    return text + "}";
}

string instruction(const Copy &c) {
    string rank = ".tensor." + to_string(c.at.size()) + "d", place = "[map," + list(c.at) + "]", shared = "[tile+" + to_string(c.shared_offset) + "]";
    if (!c.action.empty() && c.action != "multicast") {
        bool is_plain = c.action == "store";
        return (is_plain ? "@first cp.async.bulk" : "@first cp.reduce.async.bulk") + rank + ".global.shared::cta" + (is_plain ? "" : "." + c.action) +
            (c.lower.empty() ? "" : ".im2col_no_offs") + ".bulk_group " + place + "," + shared + "; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
    }
    size_t bytes = SIZES[c.type] * c.box[0];
    for (size_t i = 1; i < c.box.size(); ++i) bytes *= c.lower.empty() ? (c.box[i] + c.steps[i] - 1) / c.steps[i] : c.box[i];
    // The wait is bounded, so that a wrong count of bytes shows in the tile's last word instead of hanging the GPU.
    return "@first mbarrier.init.shared.b64 [tile+32768], 1; @first mbarrier.arrive.expect_tx.shared.b64 _, [tile+32768], " + to_string(bytes) +
        "; fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait; setp.eq.and.u32 first, block, 0, first;"
        "@first cp.async.bulk" + rank + ".shared::cluster.global" + (c.lower.empty() ? "" : ".im2col") + ".mbarrier::complete_tx::bytes" +
        (c.action.empty() ? " " : ".multicast::cluster ") + shared + "," + place + ",[tile+32768]" + (c.lower.empty() ? "" : "," + list(c.offsets)) + (c.action.empty() ? "" : ",3") +
        "; barrier.cluster.arrive; barrier.cluster.wait; mov.u32 tries, 0; poll: mbarrier.test_wait.parity.shared.b64 done, [tile+32768], 0; add.u32 tries, tries, 1;"
        "setp.lt.and.u32 more, tries, 50000, !done; @more bra poll; @!done st.shared.u32 [tile+32764], 0xdead; bar.sync 0;" +
        copy_tile(false, "own") + "barrier.cluster.arrive; barrier.cluster.wait;";
}

void run(const string &name, const Copy &c) {
    if (!tensor) tensor = managed<char>(TENSOR), tile = managed<char>(2 * TILE);
    std::mt19937 dice(1);
    for (size_t i = 0; i < TENSOR; ++i) tensor[i] = dice() & (i % 2 ? 0xbf : 0xff);
    for (size_t i = 0; i < 2 * TILE; ++i) tile[i] = dice() & (i % 2 ? 0xbf : 0xff);
    // These are ties for TensorFloat-32, and subnormals.
    for (int i = 0; i < 4; ++i) ((uint32_t *)tensor)[i] = i < 2 ? 0x3f801000 + i * 0x2000 : 0x5001, ((uint32_t *)tile)[i] = 3;
    alignas(64) CUtensorMap map;
    if (CUresult error = encode(c, &map)) return (void)printf("error %d %s\n", error, name.c_str());
    int blocks = c.action == "multicast" ? 2 : 1;
    CUfunction kernel = compile(".param .align 64 .b8 map_at[128], .param .u64 tile_at",
        ".reg .b64 map, own; .reg .b32 block, tries; .reg .pred first, done, more; mov.u64 map, map_at; cvta.param.u64 map, map; mov.u32 block, %ctaid.x;"
        "ld.param.u64 own, [tile_at]; mad.wide.u32 own, block, 32768, own; setp.eq.u32 first, tid, 0;" + copy_tile(true, "own") + instruction(c),
        ".reqnctapercluster " + to_string(blocks) + "\n");
    launch(kernel, blocks, 128, map, tile);
    if (cudaError_t error = cudaDeviceSynchronize()) return (void)printf("%s %s\n", cudaGetErrorName(error), name.c_str());
    bool is_load = c.action.empty() || blocks == 2;
    report((name + " " + c.action).c_str(), is_load ? tile : tensor, is_load ? 2 * TILE : TENSOR);
}
#define CASE(...) { Copy c; __VA_ARGS__; run(#__VA_ARGS__, c); }
#define BOTH(...) for (string action : {"", "store"}) { Copy c; c.action = action; __VA_ARGS__; run(#__VA_ARGS__, c); }
#define IMAGES c.extents = {16, 7, 5, 3}, c.box = {8, 24}, c.at = {0, 0, 0, 0}, c.lower = c.upper = c.offsets = {0, 0}

void copies() {
    BOTH(c.at = {4, 3})
    BOTH(c.at = {60, 15})
    BOTH(c.extents = {62, 20}, c.at = {60, 15})
    CASE(c.at = {-4, -2})
    BOTH(c.extents = {100}, c.box = {32}, c.at = {80})
    BOTH(c.extents = {16, 5, 4, 3, 3}, c.box = {4, 3, 2, 2, 2}, c.at = {4, 3, 1, 0, 2})
    BOTH(c.steps = {1, 3})
    BOTH(c.steps = {2, 1})
    BOTH(c.swizzle = 1)
    BOTH(c.swizzle = 2, c.box = {16, 10})
    BOTH(c.swizzle = 3, c.box = {32, 10})
    BOTH(c.swizzle = 3, c.box = {32, 10}, c.shared_offset = 384)
    BOTH(c.swizzle = 3)
    BOTH(c.swizzle = 2, c.box = {12, 10})
    CASE(c.swizzle = 3, c.box = {32, 10}, c.action = "multicast")
    for (int type = 0; type < 13; ++type) {
        Copy c;
        c.type = type, c.box = {16, 10}, c.at = {0, -1}, c.fills_nan = type > 5;
        run("type " + to_string(type), c);
        c.at = {0, 0};
        for (string action : {"add", "min", "inc", "xor"}) {
            bool is_half = type == 6 || type == 9, is_whole = type >= 2 && type <= 5;
            c.action = action;
            if (action == "add" ? type >= 2 && type != 5 && type < 11 : action == "min" ? is_half || is_whole : type == 2) run("type " + to_string(type), c);
        }
    }
    BOTH(IMAGES)
    BOTH(IMAGES, c.at = {8, 3, 4, 2})
    CASE(IMAGES, c.lower = c.upper = {-1, -1}, c.at = {0, -1, -1, 0}, c.offsets = {2, 1})
    CASE(IMAGES, c.lower = {-1, 0}, c.upper = {0, -2}, c.at = {0, 2, 1, 0}, c.offsets = {0, 1})
    CASE(IMAGES, c.lower = c.upper = {-1, -1}, c.at = {0, -1, -1, 0}, c.steps = {1, 2, 3, 1})
    CASE(IMAGES, c.steps = {1, 1, 1, 2}, c.at = {0, 0, 3, 0})
    CASE(IMAGES, c.swizzle = 1, c.at = {12, 0, 0, 0})
    CASE(c.extents = {16, 30, 3}, c.box = {16, 40}, c.at = {0, 5, 0}, c.lower = {-2}, c.upper = {1}, c.offsets = {1})
    CASE(c.box = {3, 10})
    CASE(c.box = {8, 257})
    CASE(c.box = {16, 10}, c.swizzle = 1)
    CASE(c.steps = {1, 9})
    CASE(c.fills_nan = 1)
    CASE(c.interleave = 1)
    CASE(c.extents = {64, 0})
}

int main(int count, char **arguments) {
    if (count > 1) dump = fopen(arguments[1], "w");
    alone(copies);
    alone([] { CASE(c.at = {1, 0}) });
    alone([] { CASE(c.shared_offset = 64) });
    alone([] { CASE(c.action = "store", c.at = {0, -1}) });
    alone([] { CASE(c.at = {0, 0, 0}) });
}
