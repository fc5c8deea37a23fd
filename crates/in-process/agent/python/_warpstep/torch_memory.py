"""Views the virtual GPU's tensors as CPU tensors, and makes new ones."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import agent

CPU = torch.device("cpu")
DEVICE = agent.describe()
IS_CHECKED = agent.is_checked()

_storage_at: Any = torch._C._construct_storage_from_data_pointer
_CUDA_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
_empty_strided: Any = torch.library.get_kernel("aten::empty_strided", "CUDA")
# For each type, a CPU tensor that spans all of the virtual GPU's memory.
_whole_memory: dict[torch.dtype, Tensor] = {}


def _on_cpu(address: int, size: int, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device=CPU).set_(_storage_at(address, CPU, size))


def alias(tensor: Tensor, is_bounded: bool = False) -> Tensor:
    """Returns a CPU tensor on the same memory. An operator cannot grow a bounded one into its neighbours."""
    dtype = tensor.dtype
    offset = tensor.data_ptr() - DEVICE.first_address
    if not tensor.numel():
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device=CPU)
    if not 0 <= offset < DEVICE.size:
        raise RuntimeError(f"warpstep: a CUDA tensor at {tensor.data_ptr():#x} is not in the virtual GPU's memory")
    if is_bounded:
        size = tensor.untyped_storage().nbytes() - int(tensor.storage_offset()) * dtype.itemsize
        view = _on_cpu(DEVICE.mapping + offset, size, dtype).as_strided(tensor.shape, tensor.stride(), 0)
    else:
        whole = _whole_memory.get(dtype)
        if whole is None:
            whole = _whole_memory[dtype] = _on_cpu(DEVICE.mapping, DEVICE.size, dtype)
        view = whole.as_strided(tensor.shape, tensor.stride(), offset // dtype.itemsize)
    if tensor.is_conj():
        view = view.conj()
    return torch._neg_view(view) if tensor.is_neg() else view


def label_allocation(shape: Sequence[int], dtype: torch.dtype | None) -> None:
    """Makes the checker name the next allocation by its tensor, until `agent.label_calls(None)`."""
    kind = str(dtype or torch.get_default_dtype()).removeprefix("torch.")
    agent.label_calls(f"PyTorch, for a tensor {kind}{list(shape)}".encode())


def allocate_like(result: Tensor, device: torch.device) -> Tensor:
    """Makes a device tensor for a result that is on the CPU or the meta device."""
    if not result.is_contiguous():
        # This keeps the order of the axes, and drops gaps and overlaps.
        result = torch.empty_like(result, device="meta")
    if IS_CHECKED:
        label_allocation(result.shape, result.dtype)
    try:
        tensor: Tensor = _empty_strided.call_boxed(
            _CUDA_KEYS, result.shape, result.stride(), dtype=result.dtype, device=device
        )
        return tensor
    finally:
        if IS_CHECKED:
            agent.label_calls(None)


def describe_operands(operands: Iterable[tuple[int, Tensor]]) -> tuple[bytes, int]:
    """Encodes tensors, each with its use, for the agent. It returns the number of words too."""
    words = array("Q")
    for use, tensor in operands:
        words.extend((use, tensor.data_ptr(), tensor.element_size(), tensor.dim(), *tensor.shape, *tensor.stride()))
    return words.tobytes(), len(words)
