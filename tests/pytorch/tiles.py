"""A Triton kernel with a loop, a product of tiles and a function of its own."""

import torch
import triton
import triton.language as tl


@triton.jit
def scaled(tile, factor):
    result = tile * factor
    return result


@triton.jit
def larger(left, right):
    return tl.maximum(left, right)


@triton.jit
def products(source, target, rounds, SIDE: tl.constexpr, HALF: tl.constexpr):
    rows = tl.arange(0, SIDE)
    offsets = rows[:, None] * SIDE + rows[None, :]
    tile = tl.load(source + offsets)
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for step in range(rounds):
        is_even = step % 2 == 0
        total += tl.dot(tile, (offsets % (SIDE + 1) == 0).to(tl.float16))
        if is_even:
            total = scaled(total, HALF)
    total = tl.reduce(total, 1, larger)
    tl.store(target + rows, total)


source = torch.arange(32 * 32, device="cuda").half()
target = torch.empty(32, device="cuda")
products[(1,)](source, target, 3, 32, 0.5)
print(target[:2].tolist())
