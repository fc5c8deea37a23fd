// A PyTorch extension whose kernel has one thread too many.
#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

__global__ void halve_kernel(float *values, int count, at::PackedTensorAccessor32<float, 2> columns) {
    int index = threadIdx.x;
    float half = 0.5f;
    if (index <= count) values[index] *= half * columns.stride(0);
}

void halve(at::Tensor values) {
    at::Tensor columns = values.view({4, 25}).t();
    halve_kernel<<<1, 128, 0, c10::cuda::getCurrentCUDAStream()>>>(values.data_ptr<float>(), values.numel(),
                                                                   columns.packed_accessor32<float, 2>());
}

TORCH_LIBRARY(halving, library) { library.def("halve", halve); }
