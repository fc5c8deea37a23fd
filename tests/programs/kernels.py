"""Runs a kernel through the framework that the argument names."""

import sys

import numpy


def with_numba():
    numpy.row_stack = numpy.vstack  # numba-cuda still uses this name, which NumPy has dropped.
    from numba import cuda

    @cuda.jit(debug=True, opt=False)
    def double(values):
        index = cuda.grid(1)
        twice = values[index] * 2
        values[index] = twice

    values = cuda.to_device(numpy.arange(64, dtype=numpy.int32))
    double[1, 64](values)
    return values.copy_to_host()[40]


def with_cupy():
    import cupy

    source = """extern "C" __global__ void shift(int *values, int by) {
        int moved = values[threadIdx.x] + by;
        values[threadIdx.x] = moved;
    }"""
    values = cupy.asarray(numpy.arange(64, dtype=numpy.int32))
    cupy.RawKernel(source, "shift", options=("-G",))((1,), (64,), (values, numpy.int32(5)))
    return values.get()[40]


def with_cupy_libraries():
    import cupy

    values = cupy.random.rand(8, 8)
    on_host = values.get()
    return numpy.allclose(cupy.fft.fft2(values @ values).get(), numpy.fft.fft2(on_host @ on_host))


def with_cupy_overrun():
    import cupy

    source = 'extern "C" __global__ void clear(float *values) {\n    values[threadIdx.x] = 0;\n}'
    values, neighbour = cupy.ones(128, "float32"), cupy.ones(128, "float32")
    cupy.RawKernel(source, "clear", options=("-lineinfo",))((1,), (129,), (values,))
    return neighbour[0]


def with_triton():
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def square(values, SIZE: tl.constexpr):
        offsets = tl.arange(0, SIZE)
        loaded = tl.load(values + offsets)
        tl.store(values + offsets, loaded * loaded)

    values = torch.arange(128, dtype=torch.int32, device="cuda")
    square[(1,)](values, 128)
    return values[40].item()


def with_torch():
    import torch

    small = torch.ones(4, device="cuda")
    too_large = {"shape": (1 << 28,), "typestr": "<f4", "version": 2, "data": (small.data_ptr(), False)}
    wild = type("Wild", (), {"__cuda_array_interface__": too_large})()
    return torch.as_tensor(wild, device="cuda").sum().item()


print(globals()["with_" + sys.argv[1]]())
