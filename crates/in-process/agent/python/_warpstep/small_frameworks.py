"""Adapts the frameworks that need only a few lines each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from . import agent


def adapt_triton(triton: Any) -> None:
    """Runs a kernel from its PTX, since the copy inside its cubin has no lines or variables."""
    compiler = triton.compiler.compiler
    initialise = compiler.CompiledKernel.__init__
    # The barriers that variables need would hide races from a check.
    shows_variables = agent.is_debugged() and not agent.is_checked()
    if shows_variables:
        from . import triton_variables

        triton_variables.annotate(compiler)

    @functools.wraps(initialise)
    def initialise_with_source(kernel: Any, *args: Any, **kwargs: Any) -> None:
        initialise(kernel, *args, **kwargs)
        if "cubin" in kernel.asm and "ptx" in kernel.asm:
            ptx = kernel.asm["ptx"]
            # Where warps or blocks divide the work among themselves, no barrier of the whole block can be added.
            if shows_variables and kernel.metadata.num_ctas == 1 and "ttg.warp_specialize" not in kernel.asm["ttgir"]:
                ptx = triton_variables.with_stores(ptx)
            agent.remember_source(kernel.asm["cubin"], len(kernel.asm["cubin"]), ptx.encode())

    compiler.CompiledKernel.__init__ = initialise_with_source
    if not agent.is_on_hardware():
        tune_without_timing(triton.runtime.autotuner.Autotuner)


def tune_without_timing(autotuner: Any) -> None:
    """Runs each configuration once and takes the first that works, since times on the virtual GPU mean nothing."""
    initialise = autotuner.__init__

    def run_once(launch: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
        launch()
        return [1.0] * len(quantiles)

    @functools.wraps(initialise)
    def initialise_untimed(tuner: Any, *args: Any, **kwargs: Any) -> None:
        initialise(tuner, *args, **kwargs)
        tuner.do_bench = run_once
        tuner.cache_results = False

    autotuner.__init__ = initialise_untimed


def adapt_numba(dispatcher: Any) -> None:
    """Compiles each kernel again, since a cached one is only machine code."""
    dispatcher.CUDACache.load_overload = lambda *_: None


def adapt_warp(warp: Any) -> None:
    """Only with line information do Warp's kernels keep their PTX."""
    warp.config.lineinfo = True


def adapt_jax(plugin: Any) -> None:
    def refuse() -> None:
        agent.cannot_run(
            b"JAX does not run on the virtual GPU, so it computes on the CPU, where nothing is debugged or checked; "
            b"use --target gpu, or set JAX_PLATFORMS=cpu if the CPU is what you want"
        )

    def initialise() -> None:
        import jax

        if jax.config.jax_platforms != "cpu":
            refuse()

    if not agent.is_on_hardware():
        plugin.initialize = initialise
