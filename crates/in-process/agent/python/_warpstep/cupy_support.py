"""Adapts CuPy: its kernel cache, and during a check its memory pool."""

from __future__ import annotations

import os
from typing import Any

from . import agent


def before_import() -> None:
    # A recording has given CuPy an empty cache already.
    if "WARPSTEP_SOURCES" in os.environ:
        return
    # What CuPy has cached for a real GPU is machine code, so the virtual GPU has a cache of its own. Its PTX names the
    # saved copies of source texts, so it lies among them, and is removed with them.
    if sources := os.environ.get("WARPSTEP_GENERATED_SOURCES"):
        os.environ["CUPY_CACHE_DIR"] = os.path.join(sources, "cupy")
    else:
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"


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
