"""Fits the reward's adapters to the model's own labels, with PSRD's three losses."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import relu, softplus

from unmirage.errors import UnmirageError
from unmirage.reward.adapters import WEIGHTS, Adapters
from unmirage.settings import RewardSettings
from unmirage.storage import Place, read_joined
from unmirage.training import ALONE, Learner, Team

_HELD_OUT = 0.15


@dataclass(frozen=True)
class Losses:
    alignment: Tensor
    margin: Tensor
    consistency: Tensor


def psrd_losses(
    cosines: Tensor,
    texts: Tensor,
    owners: Tensor,
    p_yes: Tensor,
    p_no: Tensor,
    margin: float,
    team: Team = ALONE,
) -> Losses:
    """L_DA, L_margin and L_HC over all pairs of one image's phases.

    `texts` [n, d] are unit embeddings and the rest is [n]; `owners` are the phases' images.
    """
    grounded, same = p_yes > p_no, owners[:, None] == owners
    plus, minus = (same & grounded[:, None] & ~grounded).nonzero().T
    first, second = (same & ~grounded[:, None] & ~grounded).triu(1).nonzero().T
    triplets, pairs = team.sum(cosines.new_tensor([len(plus), len(first)])).clamp(min=1)

    weights, gaps = p_yes[plus] * p_no[minus], cosines[plus] - cosines[minus]
    distances = 1 - (texts @ texts.T)[first, second]
    return Losses(
        alignment=(weights * softplus(-gaps)).sum() / triplets,
        margin=(weights * relu(margin - gaps)).sum() / triplets,
        consistency=(p_no[first] * p_no[second] * distances).sum() / pairs,
    )


def auroc(scores: Tensor, positive: Tensor) -> float | None:
    """The chance that a positive outscores a negative, or None where one kind is missing."""
    from scipy.stats import mannwhitneyu

    high, low = scores[positive].tolist(), scores[~positive].tolist()
    return float(mannwhitneyu(high, low).statistic) / len(high) / len(low) if high and low else None


class RewardLearner(Learner[Tensor]):
    """A batch is the indices of some images."""

    def __init__(
        self, shards: Sequence[Place], settings: RewardSettings, seed: int, device: torch.device
    ) -> None:
        super().__init__()
        data = {name: tensor.to(device) for name, tensor in read_joined(shards).items()}
        if not data:
            raise UnmirageError("no caption named an object to learn from: check --prompt")
        self.images, self.texts = data["images"], data["texts"]
        self.p_yes, self.p_no, self.natural = data["p_yes"], data["p_no"], data["natural"]
        self.owners = torch.repeat_interleave(data["counts"])
        self.settings, self.seed = settings, seed
        self.adapters = Adapters(self.texts.shape[1]).to(device)

        order = torch.randperm(len(self.images), generator=torch.Generator().manual_seed(seed))
        held = math.ceil(_HELD_OUT * len(order))
        self.held_out, self.trained = order[:held], order[held:]
        self.steps = settings.epochs * math.ceil(len(self.trained) / settings.batch_size)
        self.learning_rate = settings.learning_rate

    def batches(self, start: int) -> Iterator[Tensor]:
        random = torch.Generator().manual_seed(self.seed)
        epochs = (
            self.trained[torch.randperm(len(self.trained), generator=random)]
            for _ in range(self.settings.epochs)
        )
        batches = (batch for epoch in epochs for batch in epoch.split(self.settings.batch_size))
        return islice(batches, start, self.steps)

    def loss(self, batch: Tensor, team: Team) -> Tensor:
        rows, settings = self._phases_of(team.share(batch)), self.settings
        owners = self.owners[rows]
        cosines, texts = self.adapters(self.images[owners], self.texts[rows])
        labels = self.p_yes[rows], self.p_no[rows]
        losses = psrd_losses(cosines, texts, owners, *labels, settings.margin, team)
        return (
            settings.alignment_weight * losses.alignment
            + settings.margin_weight * losses.margin
            + settings.consistency_weight * losses.consistency
        )

    def finish(self, folder: Place) -> dict[str, Any]:
        (folder / WEIGHTS).write_tensors(self.adapters.state_dict())
        rows = self._phases_of(self.held_out)
        images, texts = self.images[self.owners[rows]], self.texts[rows]
        rewards, grounded = self.adapters.reward(images, texts), (self.p_yes > self.p_no)[rows]
        # Decoding meets phases written for clean images and the user's own prompt.
        natural = rewards[self.natural[rows]] if self.natural[rows].any() else rewards
        return {
            "backbone": self.settings.backbone,
            "phases": len(self.texts),
            "grounded_share": (self.p_yes > self.p_no).float().mean().item(),
            "auroc": auroc(rewards, grounded),
            "untuned_auroc": auroc((images * texts).sum(-1), grounded),
            "percentiles": natural.cpu().quantile(torch.linspace(0, 1, 101)).tolist(),
        }

    def _phases_of(self, images: Tensor) -> Tensor:
        return torch.isin(self.owners, images.to(self.owners.device)).nonzero()[:, 0]
