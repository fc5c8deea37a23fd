"""A PyTorch layer with a Triton kernel whose mask is off by one. Try `warpstep check python examples/bias.py`."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_bias(rows, bias, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns <= width
    row = rows + tl.program_id(0) * width + columns
    total = tl.load(row, inside) + tl.load(bias + columns, columns < width, 0)
    tl.store(row, total, columns < width)


layer = torch.nn.Linear(64, 100, bias=False).cuda()
hidden = layer(torch.randn(1, 64, device="cuda"))
add_bias[(1,)](hidden, torch.ones(100, device="cuda"), 100, 128)
print(hidden.shape)
