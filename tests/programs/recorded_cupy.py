"""A CuPy kernel, whose source is only ever a string."""

import cupy
import numpy

SOURCE = r"""
extern "C" __global__ void horner(const float *x, float *y, int terms) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    for (int k = 1; k <= terms; k++)
        sum = fmaf(sum, x[i], k);
    y[i] = sum;
}
"""

x = cupy.asarray(numpy.arange(256, dtype="f") / 100)
y = cupy.empty_like(x)
cupy.RawKernel(SOURCE, "horner", options=("-G",))((2,), (128,), (x, y, numpy.int32(5)))
print(y[100])
