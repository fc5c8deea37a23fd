"""Each of torchrun's ranks scales a tensor with a Triton kernel."""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def scale(values, factor):
    places = values + tl.arange(0, 128)
    tl.store(places, factor * tl.load(places))


tensor = torch.ones(128, device="cuda")
scale[(1,)](tensor, 2.0 + int(os.environ["RANK"]))
print(tensor.sum().item())
