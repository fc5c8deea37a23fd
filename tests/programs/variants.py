"""Launches two variants of one kernel, with strides of 1 and 32 floats. Usage: variants.py cupy|triton"""

import sys

STRIDES = (1, 32)

if sys.argv[1] == "cupy":
    import cupy

    SOURCE = 'extern "C" __global__ void fill(float *data) { data[threadIdx.x * STRIDE] = 1; }'
    array = cupy.empty(1024, cupy.float32)
    for stride in STRIDES:
        cupy.RawKernel(SOURCE, "fill", options=(f"-DSTRIDE={stride}",))((1,), (32,), (array,))
    cupy.cuda.runtime.deviceSynchronize()
else:
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def fill(data: tl.tensor, stride: tl.constexpr) -> None:
        tl.store(data + tl.arange(0, 32) * stride, 1.0)

    tensor = torch.empty(1024, device="cuda")
    for stride in STRIDES:
        fill[(1,)](tensor, stride, num_warps=1)
    torch.cuda.synchronize()
