"""Kernels and code with one mistake each. Run it with the name of a function, or give it to pytest."""

import sys
from pathlib import Path

import torch
import triton
import triton.language as tl


@triton.jit
def shift(source, target, count, distance, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + offsets, offsets < count)
    doubled = values * 2
    tl.store(target + offsets + distance, doubled, offsets < count)


def shifted(distance, count=256):
    source = torch.arange(count, device="cuda") + 0.5
    target = torch.zeros(count // 8, 8, device="cuda")
    neighbour = torch.zeros(count, device="cuda")
    shift[(triton.cdiv(count, 128),)](source, target, count, distance, 128)
    return target, neighbour


def test_triton_overrun():
    shifted(1)


def test_in_place_on_a_small_tile():
    values = torch.ones(8, device="cuda")
    shift[(1,)](values, values, 8, 0, 8)
    assert values.sum() == 16


@triton.jit
def double_both(large, small):
    first = tl.load(large + tl.arange(0, 512))
    second = tl.load(small + tl.arange(0, 64))
    tl.store(large + tl.arange(0, 512), 2 * first)
    tl.store(small + tl.arange(0, 64), 2 * second)


def test_in_place_on_a_small_tile_beside_a_large_one():
    large, small = torch.ones(512, device="cuda"), torch.ones(64, device="cuda")
    double_both[(1,)](large, small)
    assert large.sum() + small.sum() == 1152


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 4)], key=[])
@triton.jit
def add_up(source, target, BLOCK: tl.constexpr):
    values = tl.load(source + tl.arange(0, BLOCK))
    tl.store(target, tl.sum(values * values))


def test_a_tuned_reduction():
    values, total = torch.randn(128, device="cuda"), torch.empty((), device="cuda")
    add_up[(1,)](values, total, 128)
    torch.testing.assert_close(total, values.square().sum())
    assert add_up.best_config.num_warps == 1


def shift_in_place():
    values = torch.ones(129, device="cuda")
    shift[(1,)](values, values, 128, 1, 128)


def use_after_free():
    live = torch.ones(128, device="cuda")
    address = torch.zeros(128, device="cuda").data_ptr()
    shift[(1,)](live, live, 128, (address - live.data_ptr()) // 4, 128)


def missing_wait():
    weights = torch.ones(4, 4, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        product = weights @ weights
    print(product.sum().item())


def unwritten():
    print((torch.empty(3, device="cuda") * 2).shape)


def extension():
    from torch.utils.cpp_extension import load

    source = Path(__file__).with_name("extension.cu")
    load("halving", [str(source)], extra_cuda_cflags=["-G", "-g", "-arch=sm_90"], is_python_module=False)
    values = torch.arange(100.0, device="cuda")
    torch.ops.halving.halve(values)
    print(values.sum().item())


def overrun_into_source():
    target, source = torch.zeros(256, device="cuda"), torch.ones(256, device="cuda")
    shift[(1,)](source, target, 128, 129, 128)


@triton.jit
def scatter(indexes, target, BLOCK: tl.constexpr):
    tl.store(target + tl.load(indexes + tl.arange(0, BLOCK)), 1.0)


def overrun_in_a_graph():
    """The indexes are bad only between two of the graph's nodes."""
    indexes, target = torch.arange(128, device="cuda"), torch.zeros(128, device="cuda")
    scatter.warmup(indexes, target, 128, grid=(1,))._init_handles()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        moved = indexes + 1
        scatter[(1,)](moved, target, 128)
        moved.zero_()
    graph.replay()
    graph.replay()
    print(target.sum().item())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
