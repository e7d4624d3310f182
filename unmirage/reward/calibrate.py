"""What every trained reward reports of itself, from self-labels that it has not learnt from."""

import math
from typing import Any

import torch
from torch import Tensor

from unmirage.metrics.statistics import auroc

_HELD_OUT = 0.15
_CAUTION = 3
"""The false claims that a threshold must stop for each true one. A retry costs time and detail."""


def hold_out(images: int, seed: int) -> tuple[Tensor, Tensor]:
    """The indices of the images that are held out, and of those to train on."""
    order = torch.randperm(images, generator=torch.Generator().manual_seed(seed))
    held = math.ceil(_HELD_OUT * images)
    return order[:held], order[held:]


def threshold(scores: Tensor, grounded: Tensor) -> float:
    """The τ that gains most, if scores up to it are rejected. A reward's scale is its own."""
    ordered, order = scores.sort()
    gains = torch.where(grounded[order], -_CAUTION, 1).cumsum(0)
    return ordered[gains.argmax()].item()


def report(scores: Tensor, grounded: Tensor, natural: Tensor | None = None) -> dict[str, Any]:
    """`natural` marks the claims like those that decoding meets, on which τ is set."""
    scores, grounded = scores.cpu(), grounded.cpu()
    met = natural.cpu() if natural is not None and natural.any() else torch.ones_like(grounded)
    return {
        "auroc": auroc(scores, grounded),
        "tau": threshold(scores[met], grounded[met]),
        "percentiles": scores[met].quantile(torch.linspace(0, 1, 101)).tolist(),
    }
