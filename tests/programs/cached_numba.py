"""A kernel that numba keeps on disk as machine code."""

import numpy

numpy.row_stack = numpy.vstack  # numba-cuda still uses this name, which NumPy has dropped.


def main():
    from numba import cuda

    @cuda.jit(cache=True)
    def double(values):
        values[cuda.grid(1)] *= 2

    values = cuda.to_device(numpy.arange(64, dtype=numpy.int32))
    double[1, 64](values)
    print(values.copy_to_host()[40])


main()
