"""Computes PyTorch's three fused forms of attention on the CPU. They differ only in their arguments and results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

aten = torch.ops.aten


class Attention(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    dropout: float
    is_causal: bool
    scale: float | None

    def widened(self) -> Attention:
        """Returns this in single precision at least, with a key and a value for each head of the query."""
        dtype = torch.promote_types(self.query.dtype, torch.float32)
        key, value = (part.to(dtype) for part in (self.key, self.value))
        if (repeats := self.query.shape[1] // max(key.shape[1], 1)) > 1:
            key, value = (part.repeat_interleave(repeats, 1) for part in (key, value))
        bias = None if self.bias is None else self.bias.to(dtype)
        return self._replace(query=self.query.to(dtype), key=key, value=value, bias=bias)

    def fits_fused_kernel(self) -> bool:
        is_plain = self.dropout == 0 and self.bias is None and self.query.shape[-1] == self.value.shape[-1]
        return is_plain and self.query.numel() > 0 and self.key.numel() > 0

    def factor(self) -> float:
        return float(self.query.shape[-1] ** -0.5) if self.scale is None else self.scale

    def scores(self) -> Tensor:
        scores = self.query @ self.key.mT * self.factor()
        if self.bias is not None:
            scores += self.bias
        if self.is_causal:
            scores.masked_fill_(torch.ones(scores.shape[-2:], dtype=torch.bool, device="cpu").triu(1), -torch.inf)
        return scores

    def kept(self, weights: Tensor, seed: int) -> Tensor | float:
        """The factors by which dropout multiplies the weights."""
        if self.dropout == 0:
            return 1.0
        kept = torch.empty_like(weights).bernoulli_(1 - self.dropout, generator=torch.Generator().manual_seed(seed))
        return kept / (1 - self.dropout) if self.dropout < 1 else kept


def weights_of(scores: Tensor, log_sums: Tensor) -> Tensor:
    """A row that is wholly masked has weights of zero, as in CUDA's kernels."""
    return (scores - log_sums.masked_fill(log_sums.isneginf(), 0).unsqueeze(-1)).exp()


def forward(given: Attention, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the output, the logarithm of each row's sum, and the seed for the backward pass."""
    own = given.widened()
    seed = generator.initial_seed() >> 1
    if own.fits_fused_kernel():
        fused = aten._scaled_dot_product_flash_attention_for_cpu
        output, log_sums = fused(own.query, own.key, own.value, 0.0, own.is_causal, scale=own.scale)
    else:
        scores = own.scores()
        log_sums = scores.logsumexp(-1)
        weights = weights_of(scores, log_sums)
        output = (weights * own.kept(weights, seed)) @ own.value
    return output.to(given.query.dtype), log_sums.float().contiguous(), torch.tensor(seed, device="cpu")


def backward(given: Attention, grad: Tensor, output: Tensor, log_sums: Tensor, seed: Tensor) -> tuple[Any, ...]:
    """Returns the gradients of the query, the key, the value and the bias."""
    own = given.widened()
    grad, output = (part.to(own.query.dtype) for part in (grad, output))
    log_sums = log_sums.flatten(2)[..., : own.query.shape[2]].to(own.query.dtype)
    of_scores = None
    if own.fits_fused_kernel():
        fused = aten._scaled_dot_product_flash_attention_for_cpu_backward
        log_sums = log_sums.transpose(1, 2).contiguous().transpose(1, 2)
        parts = fused(grad, own.query, own.key, own.value, output, log_sums, 0.0, own.is_causal, scale=own.scale)
    else:
        weights = weights_of(own.scores(), log_sums)
        kept = own.kept(weights, int(seed.view(torch.int64).flatten()[0]) if own.dropout else 0)
        of_scores = weights * (grad @ own.value.mT * kept - (grad * output).sum(-1, keepdim=True))
        scaled = of_scores * own.factor()
        parts = scaled @ own.key, scaled.mT @ own.query, (weights * kept).mT @ grad

    def like(part: Tensor, input: Tensor) -> Tensor:
        grouped = part if part.shape == input.shape else torch.unflatten(part, 1, (input.shape[1], -1)).sum(2)
        return torch.empty_like(input).copy_(grouped)

    of_bias = None if given.bias is None or of_scores is None else of_scores.sum_to_size(given.bias.shape)
    return *map(like, parts, given[:3]), None if of_bias is None else of_bias.to(given.query.dtype)


def laid_out_like(query: Tensor, output: Tensor) -> Tensor:
    return torch.empty_like(query).copy_(output) if query.shape == output.shape else output


def flash(
    query: Tensor, key: Tensor, value: Tensor, dropout: float = 0.0, is_causal: bool = False, *_: bool, **options: Any
) -> tuple[Any, ...]:
    attention = Attention(query, key, value, None, dropout, is_causal, options.get("scale"))
    output, log_sums, seed = forward(flash_form(attention), options["generator"])
    state = seed.repeat(2).view(torch.uint64)
    lengths = query.shape[2], key.shape[2]
    return laid_out_like(query, output), log_sums, None, None, *lengths, state, state[0].clone(), query.new_empty(0)


def flash_form(attention: Attention) -> Attention:
    """In this form, the causal mask ends in the last row and column, and does not begin in the first."""
    rows, columns = attention.query.shape[2], attention.key.shape[2]
    if not attention.is_causal or rows == columns:
        return attention
    bias = attention.query.new_full((rows, columns), -torch.inf).triu(columns - rows + 1)
    return attention._replace(bias=bias, is_causal=False)


def flash_backward(grad: Tensor, *args: Any, scale: float | None = None) -> tuple[Any, ...]:
    query, key, value, output, log_sums, _, _, _, _, dropout, is_causal, seed, _ = args
    attention = flash_form(Attention(query, key, value, None, dropout, is_causal, scale))
    return backward(attention, grad, output, log_sums, seed)[:3]


def efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    keeps_sums: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> tuple[Any, ...]:
    attention = Attention(query, key, value, bias, dropout, is_causal, options.get("scale"))
    output, log_sums, seed = forward(attention, options["generator"])
    padded = torch.nn.functional.pad(log_sums, (0, -log_sums.shape[-1] % 32)) if keeps_sums else log_sums[..., :0]
    return output.transpose(1, 2).contiguous().transpose(1, 2), padded, seed, seed.clone()


def efficient_backward(grad: Tensor, *args: Any, scale: float | None = None) -> tuple[Any, ...]:
    query, key, value, bias, output, log_sums, seed, _, dropout, wanted, *rest = args
    attention = Attention(query, key, value, bias, dropout, bool(rest and rest[0]), scale)
    *parts, of_bias = backward(attention, grad, output, log_sums, seed)
    return *(part.transpose(1, 2).contiguous().transpose(1, 2) for part in parts), of_bias if wanted[3] else None


def cudnn(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, _: bool, *rest: Any, **options: Any) -> Any:
    dropout, is_causal = (rest + (0.0, False)[len(rest) :])[:2]
    attention = Attention(query, key, value, bias, dropout, is_causal, options.get("scale"))
    output, log_sums, seed = forward(attention, options["generator"])
    lengths = query.shape[2], key.shape[2]
    return laid_out_like(query, output), log_sums.unsqueeze(-1), None, None, *lengths, seed, seed.clone(), None


def cudnn_backward(grad: Tensor, *args: Any, scale: float | None = None) -> tuple[Any, ...]:
    query, key, value, output, log_sums, seed, _, bias, _, _, _, _, dropout, is_causal = args
    return backward(Attention(query, key, value, bias, dropout, is_causal, scale), grad, output, log_sums, seed)[:3]


FORWARD: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": flash,
    "_scaled_dot_product_efficient_attention": efficient,
    "_scaled_dot_product_cudnn_attention": cudnn,
}
KERNELS: dict[str, Callable[..., Any]] = {
    **FORWARD,
    "_scaled_dot_product_flash_attention_backward": flash_backward,
    "_scaled_dot_product_efficient_attention_backward": efficient_backward,
    "_scaled_dot_product_cudnn_attention_backward": cudnn_backward,
}
