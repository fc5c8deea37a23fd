"""Adapts Python's GPU frameworks to the virtual GPU.

The agent runs this module as the interpreter starts, in every process of the program. So it imports nothing, and only
arranges for an adapter to run when its framework has been imported.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

__path__ = []

# For each module of a framework, the module and the function of this package that adapt it.
ADAPTERS = {
    "torch": ("torch_support", "adapt"),
    "torch._inductor.config": ("torch_support", "adapt_inductor"),
    "cupy": ("cupy_support", "adapt"),
    "_pytest.config": ("pytest_plugin", "adapt"),
    "triton": ("small_frameworks", "adapt_triton"),
    "numba.cuda.dispatcher": ("small_frameworks", "adapt_numba"),
    "warp": ("small_frameworks", "adapt_warp"),
    "jax_plugins.xla_cuda12": ("small_frameworks", "adapt_jax"),
    "jax_plugins.xla_cuda13": ("small_frameworks", "adapt_jax"),
}


def agent_function(name: str, result: Any, *parameters: Any) -> Any:
    """Returns one of the agent's functions, with these ctypes types."""
    import ctypes

    find = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("warpstep_driver_function", ctypes.CDLL(None)))
    return ctypes.CFUNCTYPE(result, *parameters)(find(name.encode()))


class OwnLoader:
    """Loads this package's modules from the sources that the agent carries."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from ctypes import c_char_p

        name = module.__name__.rpartition(".")[2]
        source = agent_function("warpstepModuleSource", c_char_p, c_char_p)(name.encode())
        exec(compile(source, f"<warpstep>/{name}.py", "exec"), module.__dict__)  # noqa: S102


class AdaptingLoader:
    """Stands in for a framework's loader until the module runs, and then calls the adapter."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self.loader
        name, function = ADAPTERS[module.__name__]
        adapter = __import__(f"{__name__}.{name}", fromlist=[function])
        if hasattr(adapter, "before_import"):
            adapter.before_import()
        self.loader.exec_module(module)
        getattr(adapter, function)(module)


class Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith(f"{__name__}."):
            from importlib.machinery import ModuleSpec

            loader: Any = OwnLoader()
            return ModuleSpec(name, loader)
        if name in ADAPTERS:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec and spec.loader:
                    loader = AdaptingLoader(spec.loader)
                    spec.loader = loader
                    return spec
        return None


sys.meta_path.insert(0, Finder())
