"""A Triton kernel that reads what cuBLAS wrote."""

import torch
import triton
import triton.language as tl


@triton.jit
def clip_rows(source, target, limit, WIDTH: tl.constexpr):
    offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    values = tl.load(source + offsets)
    clipped = tl.minimum(values, limit)  # @clip
    tl.store(target + offsets, clipped - values)


ramp = (torch.arange(32 * 128, device="cuda") % 23 / 7).reshape(32, 128)
product = ramp @ ramp.T @ ramp
result = torch.empty_like(product)
clip_rows[(32,)](product, result, 15000.0, WIDTH=128)
print(torch.equal(result, product.clamp(max=15000.0) - product))
