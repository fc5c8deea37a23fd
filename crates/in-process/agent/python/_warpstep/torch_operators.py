"""Serves PyTorch's own CUDA operators with its CPU kernels, since pip's PyTorch has only machine code for them."""

from __future__ import annotations

import gc
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import agent, torch_composed, torch_sparse
from .torch_memory import CPU, DEVICE, IS_CHECKED, alias, allocate_like, describe_operands, label_allocation

Kernel = Callable[..., Any]

# These launch no kernel: they allocate, make views, or copy with CUDA's own functions.
NATIVE = {
    *("empty", "empty_strided", "resize_", "_resize_output_", "set_", "is_set_to", "record_stream"),
    *("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"),
    *("is_pinned", "_pin_memory", "_local_scalar_dense", "_efficientzerotensor", "_sparse_coo_tensor_with_dims"),
}
# These have no CUDA kernel of their own, but choose one by the device.
COMPOSITE = {"copy_", "convolution", "_convolution", "convolution_backward", "ldexp", "ldexp_"}
# These may be given tensors that nothing has written.
MOVING = {"copy_", "cat", "_foreach_copy_", "index", "index_select", "flip", "roll", "where", "_chunk_cat"}
# These arguments may be on the CPU beside CUDA tensors. So may any tensor with no dimensions.
ON_EITHER_DEVICE = {"indices", "input_lengths", "target_lengths", "batch_sizes", "scalars", "targets"}
CPU_KEYS = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")

_library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
_current_stream = torch._C._cuda_getCurrentRawStream
_no_torch_function = torch._C.DisableTorchFunction
# What graphs run when they are launched, by the number that the agent knows.
_captured: list[Callable[[], None]] = []


@agent.Replay  # type: ignore[untyped-decorator]
def _replay(key: int) -> bool:
    try:
        with _no_torch_function(), torch.no_grad():
            _captured[key]()
    except Exception:  # noqa: BLE001 (The caller is C, and the agent reports the failure.)
        traceback.print_exc()
        return False
    return True


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [tensor for part in value for tensor in _tensors_in(part)] if isinstance(value, (list, tuple)) else []


def _map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, (list, tuple)):
        parts = [_map_tensors(function, part) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    return value


def _cpu_generator(generator: torch.Generator | None, device: torch.device) -> torch.Generator:
    """Makes a generator from a CUDA generator's seed and offset, and moves that on as a kernel would."""
    generator = generator or torch.cuda.default_generators[device.index]
    if generator.device.type != "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{generator.device.type}'")
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return torch.Generator(CPU).manual_seed(hash((generator.initial_seed(), offset)))


class Operator:
    """One overload of an operator. What its schema says is read at its first call, which keeps the start quick."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_prepared = False

    def prepare(self) -> None:
        self.stem, _, overload = self.name.partition(".")
        self.overload = getattr(getattr(torch.ops.aten, self.stem), overload or "default")
        self.label = f"aten::{self.stem}".encode()
        self.compute = torch_composed.cpu_kernel(self.stem, self.overload)
        schema = self.overload._schema
        self.names = [argument.name for argument in schema.arguments]
        self.written = {argument.name for argument in schema.arguments if argument.is_write}
        self.written |= torch_composed.UNDECLARED_WRITES.get(self.stem, set())
        self.outs = [argument.name for argument in schema.arguments if argument.is_out]
        self.is_random = "generator" in self.names or self.stem in torch_composed.TAKES_GENERATOR
        # A number that PyTorch had wrapped in a tensor arrives as a number, which only some operators take back.
        takes_numbers = torch._C._should_allow_numbers_as_tensors(self.stem)
        tensors = {argument.name for argument in schema.arguments if str(argument.type) == "Tensor"}
        self.needs_tensor = set() if takes_numbers else tensors
        self.is_prepared = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.is_prepared:
            self.prepare()
        with _no_torch_function():
            return Call(self, args, kwargs).run()


class Call:
    """One call of an operator, with its arguments as the CPU's kernel takes them."""

    def __init__(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.operator = operator
        self.given = (args, kwargs)
        self.device: torch.device | None = None
        self.stray: torch.device | None = None
        # Each device tensor with its argument's name, and by the identity of what stands for it on the CPU.
        self.operands: list[tuple[str, Tensor]] = []
        self.originals: dict[int, Tensor] = {}
        # The stand-ins for `out` arguments, which the kernel may resize.
        self.outs: list[tuple[Tensor, Tensor]] = []
        self.args = [self.convert(name, value) for name, value in zip(operator.names, args)]
        self.kwargs = {name: self.convert(name, value) for name, value in kwargs.items()}
        if self.stray:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{self.device} and {self.stray}! (in aten::{operator.stem})"
            )

    def convert(self, name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.convert_tensor(name, value)
        if type(value) is list and value and not isinstance(value[0], int):
            return [self.convert(name, part) for part in value]
        if isinstance(value, torch.device):
            self.device = value if value.index is not None else torch.device("cuda", torch.cuda.current_device())
            return CPU
        if name in self.operator.needs_tensor and isinstance(value, (int, float, complex)):
            dtype = torch.result_type(_tensors_in(self.given[0])[0], value)
            return self.convert_tensor(name, torch.tensor(value, dtype=dtype, device=CPU))
        return value

    def convert_tensor(self, name: str, tensor: Tensor) -> Tensor:
        operator = self.operator
        is_written = name in operator.written
        if not tensor.is_cuda:
            if (tensor.dim() or is_written) and name not in ON_EITHER_DEVICE:
                self.stray = tensor.device
            self.originals[id(tensor)] = tensor
            return tensor
        if self.device is None:
            self.device = tensor.device
        elif tensor.device != self.device and operator.stem != "copy_":
            self.stray = tensor.device
        if name in operator.outs:
            stand_in = torch.empty_like(tensor, device=CPU)
            self.outs.append((stand_in, tensor))
        else:
            stand_in = alias(tensor, is_written)
            self.operands.append((name, tensor))
        self.originals[id(stand_in)] = tensor
        return stand_in

    def uses(self) -> list[tuple[int, Tensor]]:
        operator = self.operator
        read = agent.MOVE if operator.stem in MOVING or self.kwargs.get("beta") == 0 else agent.READ
        operands = self.operands
        if operator.stem == "convolution_backward":
            # Each factor's values matter only for the other's gradient. `torch.nn.grad` passes an empty one.
            is_read = dict(zip(("weight", "input"), self.args[-1]))
            operands = [(name, tensor) for name, tensor in operands if is_read.get(name, True)]
        return [(agent.WRITE if name in operator.written else read, tensor) for name, tensor in operands]

    def run(self) -> Any:
        operator = self.operator
        device = self.device = self.device or torch.device("cuda", torch.cuda.current_device())
        stream = _current_stream(device.index)
        operands = describe_operands(self.uses()) if DEVICE.is_observed else (None, 0)
        status = agent.begin_operation(operator.label, stream, *operands, False)
        if status == agent.CAPTURED:
            return self.capture(stream)
        result = _in_turn(status, lambda: _compute(operator, self.args, self.kwargs, device))
        result, copies = self.place(result)
        if copies:
            if DEVICE.is_observed:
                operands = describe_operands((agent.WRITE, target) for _, target in copies)
            if status:
                status = agent.begin_operation(operator.label, stream, *operands, True)
            _in_turn(status, lambda: [alias(target).copy_(source) for source, target in copies])
        return result

    def place(self, result: Any) -> tuple[Any, list[tuple[Tensor, Tensor]]]:
        """Returns the result with device tensors, and which tensor is to be copied to which."""
        copies = list(self.outs)
        for stand_in, out in self.outs:
            if out.shape != stand_in.shape:
                out.resize_(stand_in.shape)
                if torch.ops.aten.is_non_overlapping_and_dense(stand_in):
                    out.as_strided_(stand_in.shape, stand_in.stride())

        def place_one(tensor: Tensor) -> Tensor:
            placed = self.originals.get(id(tensor))
            if tensor.layout != torch.strided:
                return tensor.to(self.device)
            if placed is None:
                assert self.device
                placed = allocate_like(tensor, self.device)
                copies.append((tensor, placed))
            return placed

        return place_one(result) if type(result) is Tensor else _map_tensors(place_one, result), copies

    def capture(self, stream: int) -> Any:
        """Adds the call to a graph. Its inputs have no values yet, so the results' shapes come from the meta device."""
        operator, args, kwargs, device = self.operator, self.args, self.kwargs, self.device
        assert device
        metas: dict[int, Tensor] = {}

        def to_meta(tensor: Tensor) -> Tensor:
            if not self.originals[id(tensor)].is_cuda:
                return tensor
            meta = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
            self.originals[id(metas.setdefault(id(tensor), meta))] = self.originals[id(tensor)]
            return metas[id(tensor)]

        meta_kwargs = {name: _map_tensors(to_meta, value) for name, value in kwargs.items() if name != "generator"}
        if "device" in meta_kwargs:
            meta_kwargs["device"] = torch.device("meta")
        is_in_place = operator.stem.endswith("_") and not operator.outs
        shapes = (args[0] if operator.overload._schema.returns else None) if is_in_place else None
        if not is_in_place:
            shapes = operator.overload(*_map_tensors(to_meta, args), **meta_kwargs)
        stand_ins = [stand_in for stand_in, _ in self.outs]
        self.outs = [(metas[id(stand_in)], out) for stand_in, out in self.outs]
        result, copies = self.place(shapes)
        # The graph keeps only addresses, so that it holds no tensor alive.
        targets = {id(source): alias(target) for source, target in copies}
        returned = [targets.get(id(tensor)) for tensor in _tensors_in(shapes)]
        outs = [(stand_in, targets[id(metas[id(stand_in)])]) for stand_in in stand_ins]

        def replay() -> None:
            computed = _tensors_in(_compute(operator, args, kwargs, device))
            for source, target in [*outs, *zip(computed, returned)]:
                if target is not None:
                    torch_composed.store_result(target, source)

        _captured.append(replay)
        operands = describe_operands(self.uses() + [(agent.WRITE, target) for _, target in copies])
        torch.cuda.check_error(agent.capture_operation(operator.label, stream, *operands, _replay, len(_captured) - 1))
        return result


def _compute(operator: Operator, args: list[Any], kwargs: dict[str, Any], device: torch.device) -> Any:
    if operator.is_random:
        position = operator.names.index("generator") if "generator" in operator.names else len(args)
        if position < len(args):
            args = [*args[:position], _cpu_generator(args[position], device), *args[position + 1 :]]
        else:
            kwargs = {**kwargs, "generator": _cpu_generator(kwargs.get("generator"), device)}
    return operator.compute(*args, **kwargs)


def _in_turn(status: int, work: Callable[[], Any]) -> Any:
    """Does the work for which `begin_operation` has returned this status."""
    if status == 0:
        return work()
    if status != agent.IN_TURN:
        torch.cuda.check_error(status)
    # The virtual GPU stands still meanwhile, so no finaliser may wait for it.
    collects = gc.isenabled()
    gc.disable()
    try:
        return work()
    finally:
        agent.end_operation()
        if collects:
            gc.enable()


def _copy(native: Any) -> Kernel:
    """PyTorch copies between the host and the device with CUDA's functions, and converts on one side."""
    served = Operator("copy_")

    def copy(keys: Any, target: Tensor, source: Tensor, *args: Any) -> Any:
        if not isinstance(source, Tensor):
            return target.fill_(source)
        if target.is_cuda and source.is_cuda:
            return served(target, source)
        return native.call_boxed(keys, target, source, *args)

    return copy


def _labelled(native: Any) -> Kernel:
    """Wraps an operator that allocates. Its arguments begin with the shape, or with a tensor and its new shape."""

    def allocate(keys: Any, first: Tensor | list[int], *args: Any, **kwargs: Any) -> Any:
        if isinstance(first, Tensor):
            label_allocation(args[0], first.dtype)
        else:
            label_allocation(first, kwargs.get("dtype"))
        try:
            return native.call_boxed(keys, first, *args, **kwargs)
        finally:
            agent.label_calls(None)

    return allocate


def _refusal(name: str) -> Kernel:
    def refuse(*args: Any, **kwargs: Any) -> None:
        agent.unsupported(f"PyTorch's operator aten::{name}".encode())
        raise NotImplementedError(f"warpstep: aten::{name} has no CPU kernel, so it needs --target gpu")

    return refuse


def _register(name: str, kernel: Kernel, takes_keys: bool = False, key: str = "CUDA") -> None:
    # Otherwise `torch.compile` would try to compile these functions when compiled code calls an operator.
    frames = torch._C._dynamo.eval_frame
    code = getattr(kernel, "__code__", Operator.__call__.__code__)
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP))
    assert _library.m
    _library.m.impl(name, key, kernel, takes_keys)


def install() -> None:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    get_kernel = torch.library.get_kernel
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for qualified in torch._C._dispatch_get_all_op_names():
            namespace, _, name = qualified.partition("::")
            stem = name.partition(".")[0]
            for key in torch_sparse.KEYS if namespace == "aten" and stem in torch_sparse.OPERATORS else ():
                if has_kernel(qualified, key):
                    _register(name, torch_sparse.served(name), key=key)
            if namespace != "aten" or stem in NATIVE or not (has_kernel(qualified, "CUDA") or stem in COMPOSITE):
                continue
            if name == "copy_":
                _register(name, _copy(get_kernel(qualified, "CUDA")), takes_keys=True)
            elif (
                stem in torch_composed.COMPOSED
                or stem in torch_composed.PRODUCTS
                or any(has_kernel(qualified, key) for key in CPU_KEYS)
            ):
                _register(name, Operator(name))
            elif stem not in COMPOSITE:
                _register(name, _refusal(name))
        # Operators such as `arange` start from an empty tensor, and get their memory by resizing it.
        for name in ("empty.memory_format", "empty_strided", "resize_") if IS_CHECKED else ():
            _register(name, _labelled(get_kernel(f"aten::{name}", "CUDA")), takes_keys=True)
