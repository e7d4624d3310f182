"""The steps that several methods share."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize


def contrast(logits: Tensor, other: Tensor | None, alpha: float, cutoff: float) -> Tensor:
    """(1 + α) z - α z', among the tokens at least `cutoff` times as likely as the likeliest."""
    assert other is not None
    implausible = logits < logits.max() + (math.log(cutoff) if cutoff else -math.inf)
    return (logits + alpha * (logits - other)).masked_fill(implausible, -torch.inf)


def turn(x: Tensor, towards: Tensor) -> Tensor:
    """|x| n(n(x) + towards), with n(v) = v / |v|: `x` [..., d] turns, and keeps its length."""
    wide = x.float()
    turned = normalize(normalize(wide, dim=-1) + towards, dim=-1)
    return (wide.norm(dim=-1, keepdim=True) * turned).to(x.dtype)


def scaled_layers(span: tuple[int, int], depth: int) -> tuple[int, ...]:
    """The layers that match `span`, first to last, of the 32-layer models in the papers."""
    first, last = (min(max(layer, 0), 31) * depth // 32 for layer in span)
    return tuple(range(first, max(first, last) + 1))
