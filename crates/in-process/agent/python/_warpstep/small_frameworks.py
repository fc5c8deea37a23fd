"""Adapts the frameworks that need only a few lines each."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_void_p
from typing import Any

from . import agent, agent_function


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
    cache_by_file(triton.JITFunction)
    if not agent.is_on_hardware():
        tune_without_timing(triton.runtime.autotuner.Autotuner)


def cache_by_file(jit_function: Any) -> None:
    """Triton's key leaves out a function's file, so a copy of a project would get the original's paths."""
    key = jit_function.cache_key.fget

    def key_with_file(function: Any) -> str:
        return f"{key(function)}-{function.fn.__code__.co_filename}"

    jit_function.cache_key = property(key_with_file)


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


def hash_with_place(hasher: Any) -> None:
    """Warp's key leaves out where a function stands, so one that has moved would keep its old file and lines."""
    hash_function = hasher.hash_adjoint

    def hash_placed(self: Any, function: Any) -> bytes:
        return bytes(hash_function(self, function)) + os.fsencode(f"{function.filename}:{function.fun_lineno}")

    hasher.hash_adjoint = hash_placed


def adapt_warp(warp: Any) -> None:
    """Warp has its own copy of NVRTC, which makes PTX with lines only when it is asked to."""
    warp.config.lineinfo = True
    warp.config.cuda_output = "ptx"
    for name in {"warp.context", "warp._src.context"} & sys.modules.keys():
        if hasher := vars(sys.modules[name]).get("ModuleHasher"):
            hash_with_place(hasher)
    if agent.is_on_hardware():
        return

    # If Warp's toolkit is newer than the driver, its own loader makes machine code from the PTX, and loses the lines.
    def load(path: str, device: Any) -> int | None:
        module = c_void_p()
        with device.context_guard:
            agent_function("cuModuleLoad", c_int, c_void_p, c_char_p)(byref(module), os.fsencode(path))
        return module.value

    for name in {"warp.build", "warp._src.build"} & sys.modules.keys():
        vars(sys.modules[name])["load_cuda"] = load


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
