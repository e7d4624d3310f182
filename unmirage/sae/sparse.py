"""The products of a TopK autoencoder, at a cost that follows k and not the number of latents."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, linear

_GROUP = 16
_CPU_CHUNK = 2**23
"""Pre-activations at a time: enough rows for an efficient product, and no more."""
_GPU_CHUNK = 2**28


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The values and indices [n, k] of each row's k largest, in no order.

    They all lie in the k groups with the largest maxima, and maxima are far cheaper than a sort.
    """
    groups, rest = divmod(scores.shape[1], _GROUP)
    if rest or groups <= k:
        return scores.topk(k, sorted=False)
    best = scores.unflatten(1, (_GROUP, groups)).amax(1).topk(k, sorted=False).indices
    members = torch.arange(0, scores.shape[1], groups, device=scores.device)
    candidates = (best[:, None] + members[:, None]).flatten(1)
    values, places = scores.gather(1, candidates).topk(k, sorted=False)
    return values, candidates.gather(1, places)


def mix(table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """[n, d] The rows `indices` [n, k] of `table` [latents, d], weighted and summed."""
    return embedding_bag(indices, table, per_sample_weights=weights, mode="sum")


def spread(rows: Tensor, indices: Tensor, weights: Tensor, latents: int) -> Tensor:
    """[latents, d] The transpose of `mix`: for each latent, the weighted `rows` that use it."""
    flat, order = indices.flatten().sort(stable=True)
    offsets = torch.searchsorted(flat, torch.arange(latents, device=flat.device))
    owners, weights = order // indices.shape[1], weights.flatten()[order]
    return embedding_bag(owners, rows, offsets, per_sample_weights=weights, mode="sum")


class Encode(torch.autograd.Function):
    """The top k of `(x - centre) @ weight.T + bias`, with gradients through those k alone."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, centre: Tensor, weight: Tensor, bias: Tensor, k: int
    ) -> tuple[Tensor, Tensor]:
        x = x - centre
        chunks = 1 + len(x) * len(weight) // (_CPU_CHUNK if x.is_cpu else _GPU_CHUNK)
        # Under autocast, cast once: the product is the only dense one, and nearly all the cost.
        kind = x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
        layer = weight.to(dtype), bias.to(dtype)
        parts = [top_k(linear(part, *layer), k) for part in x.to(dtype).chunk(chunks)]
        values, indices = (torch.cat(columns) for columns in zip(*parts, strict=True))
        ctx.save_for_backward(x, weight, indices)
        ctx.mark_non_differentiable(indices)
        return values.to(x.dtype), indices

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, indices = ctx.saved_tensors
        by_x = mix(weight, indices, grad) if ctx.needs_input_grad[0] else None
        by_bias = grad.new_zeros(len(weight)).index_add_(0, indices.flatten(), grad.flatten())
        return by_x, -by_bias @ weight, spread(x, indices, grad, len(weight)), by_bias, None


def decode(table: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    """`mix`, with `spread` in place of torch's slower gradient for the table."""
    return _TableGradient.apply(mix(table.detach(), indices, values), table, indices, values)


class _TableGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mixed: Tensor, table: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        ctx.save_for_backward(indices, values)
        ctx.latents = len(table)
        return mixed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        indices, values = ctx.saved_tensors
        return grad, spread(grad.contiguous(), indices, values.detach(), ctx.latents), None, None
