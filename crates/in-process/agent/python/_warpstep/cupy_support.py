"""Adapts CuPy: its kernel cache, and during a check its memory pool."""

from __future__ import annotations

import os
from typing import Any

from . import agent

CACHE = "warpstep"


def before_import() -> None:
    # What CuPy has cached for a real GPU is machine code, so the virtual GPU has a cache of its own beside that.
    directory = os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")
    if os.path.basename(directory) != CACHE:
        os.environ["CUPY_CACHE_DIR"] = os.path.join(directory, CACHE)


def adapt(cupy: Any) -> None:
    # Like the pool, this reuses memory in the order of a stream, but each array has bounds that the checker knows.
    def allocate(size: int) -> Any:
        agent.label_calls(f"CuPy, for an array of {size} bytes".encode())
        try:
            return cupy.cuda.malloc_async(size)
        finally:
            agent.label_calls(None)

    if agent.is_checked():
        cupy.cuda.set_allocator(allocate)
