"""Computes on the CPU the operators whose CPU kernels are missing, or differ from CUDA's in what they accept.

Every function here takes and returns CPU tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import torch_attention

aten = torch.ops.aten
Kernel = Callable[..., Any]

WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
# CUDA has these only for floats, and sums halves in single precision. For halves the CPU's own are very slow.
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "addbmm", "addmv", "dot", "vdot", "_addmm_activation"}
CONVOLUTIONS = {"convolution", "_convolution", "convolution_backward"}
# These change arguments that their schemas do not mark.
UNDECLARED_WRITES = {
    "native_batch_norm": {"running_mean", "running_var"},
    "batch_norm_update_stats": {"running_mean", "running_var"},
}


def in_wider_type(kernel: Kernel, written: list[bool], *args: Any, **kwargs: Any) -> Any:
    """Computes in single precision, and rounds the results and the arguments that are written."""
    narrow: list[torch.dtype] = []
    stores: list[tuple[Tensor, Tensor]] = []

    def widen(value: Any, is_written: bool) -> Any:
        if isinstance(value, list):
            return [widen(part, is_written) for part in value]
        dtype = value.dtype if isinstance(value, Tensor) else value
        if not isinstance(dtype, torch.dtype) or dtype not in WIDER:
            return value
        narrow.append(dtype)
        if not isinstance(value, Tensor):
            return WIDER[dtype]
        wide = value.to(WIDER[dtype])
        stores.extend([(value, wide)] if is_written else [])
        return wide

    def narrowed(value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return list(map(narrowed, value)) if type(value) is list else tuple(map(narrowed, value))
        if not isinstance(value, Tensor):
            return value
        for own, wide in stores:
            if wide is value:
                return own
        real = torch.float16 if narrow[0].is_complex else narrow[0]
        return value.to({torch.float32: real, torch.complex64: torch.complex32}.get(value.dtype, value.dtype))

    wide_args = [widen(value, is_written) for value, is_written in zip(args, written)]
    wide_kwargs = {name: widen(value, name == "out") for name, value in kwargs.items()}
    result = kernel(*wide_args, **wide_kwargs)
    for own, wide in stores:
        (own if own.shape == wide.shape else own.resize_(wide.shape)).copy_(wide)
    return narrowed(result)


def cpu_kernel(stem: str, overload: Any) -> Kernel:
    """Returns the function that computes an operator."""
    if stem in COMPOSED:
        return COMPOSED[stem]
    kernel: Kernel = overload._op
    arguments = overload._schema.arguments
    written = [argument.is_write for argument in arguments]
    if stem in PRODUCTS and any(argument.name == "out_dtype" for argument in arguments):
        return product_with_type(getattr(aten, stem).default)

    def has_narrow(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        values = [part for value in (*args, *kwargs.values()) for part in (value if type(value) is list else [value])]
        return any(
            getattr(value, "dtype", value) in WIDER for value in values if isinstance(value, (Tensor, torch.dtype))
        )

    def product(*args: Any, **kwargs: Any) -> Any:
        dtype = args[0].dtype
        if not (dtype.is_floating_point or dtype.is_complex):
            raise NotImplementedError(f'"{stem}_cuda" not implemented for {dtype}')
        if dtype in WIDER and all(value.dtype == dtype for value in args if isinstance(value, Tensor)):
            return in_wider_type(kernel, written, *args, **kwargs)
        return kernel(*args, **kwargs)

    def plain(*args: Any, **kwargs: Any) -> Any:
        try:
            return kernel(*args, **kwargs)
        except RuntimeError as error:
            lacks_type = any(text in str(error) for text in ("not implemented for", "Unsupported dtype"))
            if not (lacks_type and has_narrow(args, kwargs)):
                raise
        return in_wider_type(kernel, written, *args, **kwargs)

    return product if stem in PRODUCTS or stem in CONVOLUTIONS else plain


def store_result(target: Tensor, result: Tensor) -> None:
    """Stores a result whose shape was foreseen. The CPU leaves some saved statistics empty, and then never reads them."""
    if result.numel() == target.numel():
        target.copy_(result.reshape(target.shape))


def into(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else out.resize_(result.shape).copy_(result)


def product_with_type(product: Kernel) -> Kernel:
    def compute(*args: Any, out: Tensor | None = None, **kwargs: Any) -> Tensor:
        *factors, dtype = args
        return into(out, product(*(factor.float() for factor in factors), **kwargs).to(dtype))

    return compute


def softmax(kernel: Kernel) -> Kernel:
    def compute(input: Tensor, dim: int, half_to_float: bool, out: Tensor | None = None) -> Tensor:
        return into(out, kernel(input.float() if half_to_float else input, dim, False))

    return compute


def softmax_backward(kernel: Kernel) -> Kernel:
    def compute(grad: Tensor, output: Tensor, dim: int, dtype: torch.dtype, **out: Tensor) -> Tensor:
        return into(next(iter(out.values()), None), kernel(grad, output.to(grad.dtype), dim, grad.dtype).to(dtype))

    return compute


def fused_dropout(input: Tensor, keep: float, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(input, dtype=torch.uint8).bernoulli_(keep, generator=generator)
    return input * mask * (1 / keep if keep else 0), mask


def native_dropout(input: Tensor, p: float, train: bool | None, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    output, mask = fused_dropout(input, 1.0 if train is False else 1 - p, generator)
    return output, mask.bool()


def accumulated(tensor: Tensor) -> Tensor:
    return tensor.to(WIDER.get(tensor.dtype, tensor.dtype))


def rms_norm(input: Tensor, shape: list[int], weight: Tensor | None, eps: float | None) -> tuple[Tensor, Tensor]:
    values = accumulated(input)
    eps = torch.finfo(values.dtype).eps if eps is None else eps
    scale = (values.square().mean(tuple(range(-len(shape), 0)), keepdim=True) + eps).rsqrt()
    return (values * scale if weight is None else values * scale * weight).to(input.dtype).contiguous(), scale


def rms_norm_backward(
    grad: Tensor, input: Tensor, shape: list[int], scale: Tensor, weight: Tensor | None, wanted: list[bool]
) -> tuple[Tensor | None, Tensor | None]:
    normalised = accumulated(input) * scale
    weighted = accumulated(grad) if weight is None else accumulated(grad) * weight
    mean = (weighted * normalised).mean(tuple(range(-len(shape), 0)), keepdim=True)
    of_input = ((weighted - normalised * mean) * scale).to(input.dtype) if wanted[0] else None
    if weight is None or not wanted[1]:
        return of_input, None
    return of_input, (grad * normalised).reshape(-1, *shape).sum(0).to(weight.dtype)


def biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return accumulated(gates) if bias is None else accumulated(gates) + bias


def lstm_cell(
    input: Tensor, hidden: Tensor, cell: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, ...]:
    admit, forget, candidate, emit = (biased(input, input_bias) + biased(hidden, hidden_bias)).chunk(4, 1)
    admit, forget, candidate, emit = gates = admit.sigmoid(), forget.sigmoid(), candidate.tanh(), emit.sigmoid()
    new_cell = forget * cell + admit * candidate
    return tuple(part.to(input.dtype) for part in (emit * new_cell.tanh(), new_cell, torch.cat(gates, 1)))


def lstm_cell_backward(
    of_output: Tensor | None, of_cell: Tensor | None, cell: Tensor, new_cell: Tensor, gates: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    admit, forget, candidate, emit = accumulated(gates).chunk(4, 1)
    squashed = accumulated(new_cell).tanh()
    of_output = torch.zeros_like(squashed) if of_output is None else of_output
    total = of_output * emit * (1 - squashed * squashed) + (0 if of_cell is None else of_cell)
    parts = (
        total * candidate * admit * (1 - admit),
        total * cell * forget * (1 - forget),
        total * admit * (1 - candidate * candidate),
        of_output * squashed * emit * (1 - emit),
    )
    of_gates = torch.cat(parts, 1).to(cell.dtype)
    return of_gates, (total * forget).to(cell.dtype), of_gates.sum(0) if has_bias else None


def gru_cell(
    input: Tensor, hidden: Tensor, state: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = biased(input, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = biased(hidden, hidden_bias).chunk(3, 1)
    reset = (input_reset + hidden_reset).sigmoid()
    update = (input_update + hidden_update).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    workspace = torch.cat((reset, update, new, state, hidden_new), 1)
    return (new + update * (state - new)).to(input.dtype), workspace.to(input.dtype)


def gru_cell_backward(grad: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, update, new, state, hidden_new = accumulated(workspace).chunk(5, 1)
    of_update = grad * (state - new) * update * (1 - update)
    of_new = grad * (1 - update) * (1 - new * new)
    of_reset = of_new * hidden_new * reset * (1 - reset)
    of_input = torch.cat((of_reset, of_update, of_new), 1).to(grad.dtype)
    of_hidden = torch.cat((of_reset, of_update, of_new * reset), 1).to(grad.dtype)
    of_biases = (of_input.sum(0), of_hidden.sum(0)) if has_bias else (None, None)
    return of_input, of_hidden, (grad * update).to(grad.dtype), *of_biases


COMPOSED: dict[str, Kernel] = {
    "_softmax": softmax(aten._softmax.default),
    "_log_softmax": softmax(aten._log_softmax.default),
    "_softmax_backward_data": softmax_backward(aten._softmax_backward_data.default),
    "_log_softmax_backward_data": softmax_backward(aten._log_softmax_backward_data.default),
    "_use_cudnn_ctc_loss": lambda *_: False,
    "_use_miopen_ctc_loss": lambda *_: False,
    "native_dropout": native_dropout,
    "_fused_dropout": fused_dropout,
    "_masked_scale": lambda input, mask, scale: input * mask * scale,
    "_fused_rms_norm": rms_norm,
    "_fused_rms_norm_backward": rms_norm_backward,
    "_thnn_fused_lstm_cell": lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
    "_thnn_fused_gru_cell": gru_cell,
    "_thnn_fused_gru_cell_backward": gru_cell_backward,
    **torch_attention.KERNELS,
}
# These are given a generator, although their schemas have none.
TAKES_GENERATOR = {"native_dropout", *torch_attention.FORWARD}
