"""Prepares PyTorch as it is imported. Its operators are replaced only once it first uses CUDA."""

from __future__ import annotations

import os
from typing import Any

from . import agent

OLDEST = (2, 9)
NEWEST = (2, 16)


def refuse(version: str) -> None:
    supported = " to ".join(f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
    text = f"the virtual GPU runs PyTorch {supported}, not {version}; install one of those, or use --target gpu"
    agent.cannot_run(text.encode())
    raise RuntimeError(f"warpstep: {text}")


def wants_own_allocator() -> bool:
    return any("backend:native" in os.environ.get(f"PYTORCH_{part}ALLOC_CONF", "") for part in ("", "CUDA_"))


def adapt_inductor(config: Any) -> None:
    """Trees of graphs need PyTorch's own allocator. Without them, each compiled function has a plain graph."""
    if agent.is_checked() and not wants_own_allocator():
        config.triton.cudagraph_trees = False


def report_allocator() -> None:
    agent.leave_unchecked(b"with PyTorch's native allocator, the bounds of its tensors are not known")


def serve_operators() -> None:
    from . import torch_operators

    torch_operators.install()


def adapt(torch: Any) -> None:
    if agent.is_checked() and wants_own_allocator():
        torch.cuda._queued_calls.append((report_allocator, []))
    if not torch.version.cuda or agent.is_on_hardware():
        return
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if not OLDEST <= version <= NEWEST:
        torch.cuda._queued_calls.insert(0, (lambda: refuse(torch.__version__), []))
        return
    # With cuDNN off, PyTorch builds its layers from operators that have CPU kernels.
    torch._C._set_cudnn_enabled(False)
    torch._C._set_cudnn_enabled = lambda _: None
    vars(type(torch.backends.cudnn))["enabled"].setter = torch._C._set_cudnn_enabled
    # This only keeps a real GPU busy.
    torch._C._cuda_sleep = lambda _: None
    torch.cuda._queued_calls.insert(0, (serve_operators, []))


def before_import() -> None:
    """PyTorch chooses its allocator as its libraries are loaded."""
    # With this one, the checker knows each tensor's bounds and the stream that frees it.
    if agent.is_checked() and not wants_own_allocator():
        os.environ.pop("PYTORCH_ALLOC_CONF", None)
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
    # Newer versions have kernels in Triton and other languages for some operators, which would only be slower.
    if not agent.is_on_hardware():
        os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"
