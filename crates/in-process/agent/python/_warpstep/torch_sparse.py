"""Serves the operators on sparse tensors that have CUDA kernels of their own, by moving their arguments to the CPU.

The others are made of operators on dense tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

KEYS = ("SparseCUDA", "SparseCsrCUDA")
OPERATORS = {
    *("_coalesce", "add", "add_", "mul", "mul_", "index_select", "sparse_mask", "_sparse_mask_projection"),
    *("mm", "mv", "bmm", "addmm", "addmm_", "addmv", "baddbmm", "hspmm", "sspaddmm", "triangular_solve"),
    *("_sparse_sparse_matmul", "sparse_sampled_addmm", "_sparse_sum_backward", "_sparse_csr_sum", "_sparse_csr_prod"),
    *("_sparse_softmax", "_sparse_log_softmax", "_sparse_softmax_backward_data", "_sparse_log_softmax_backward_data"),
}


def served(name: str) -> Callable[..., Any]:
    stem, _, overload_name = name.partition(".")

    def serve(*args: Any, **kwargs: Any) -> Any:
        overload = getattr(getattr(torch.ops.aten, stem), overload_name or "default")
        originals: dict[int, Tensor] = {}

        def to_cpu(tensor: Tensor) -> Tensor:
            moved = tensor.cpu()
            originals[id(moved)] = tensor
            return moved

        def to_device(tensor: Tensor) -> Tensor:
            original = originals.get(id(tensor))
            moved = tensor.to(next(own.device for own in originals.values() if own.is_cuda))
            if original is None:
                return moved
            if original.layout == torch.strided:
                original.resize_(moved.shape)
            elif original.layout != torch.sparse_coo:
                original.resize_as_sparse_(moved)
            return original.copy_(moved)

        cpu_args, cpu_kwargs = tree_map_only(Tensor, to_cpu, (args, kwargs))
        return tree_map_only(Tensor, to_device, overload(*cpu_args, **cpu_kwargs))

    return serve
