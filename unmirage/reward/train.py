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
from unmirage.reward.calibrate import hold_out, report
from unmirage.settings import RewardSettings
from unmirage.storage import Place, read_joined
from unmirage.training import ALONE, Learner, Team, epochs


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
    scale: float,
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
        alignment=(weights * softplus(-scale * gaps)).sum() / triplets,
        margin=(weights * relu(margin - gaps)).sum() / triplets,
        consistency=(p_no[first] * p_no[second] * distances).sum() / pairs,
    )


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

        self.held_out, self.trained = hold_out(len(self.images), seed)
        self.steps = settings.epochs * math.ceil(len(self.trained) / settings.batch_size)
        self.learning_rate = settings.learning_rate

    def batches(self, start: int) -> Iterator[Tensor]:
        return islice(epochs(self.trained, self.settings.batch_size, self.seed), start, self.steps)

    def loss(self, batch: Tensor, team: Team) -> Tensor:
        rows, settings = self._phases_of(team.share(batch)), self.settings
        owners = self.owners[rows]
        cosines, texts = self.adapters(self.images[owners], self.texts[rows])
        labels = self.p_yes[rows], self.p_no[rows]
        if not settings.uncertainty:
            labels = (labels[0] > labels[1]).float(), (labels[0] <= labels[1]).float()
        losses = psrd_losses(cosines, texts, owners, *labels, settings.margin, settings.scale, team)
        self.gauges = {name: loss.detach() for name, loss in vars(losses).items()}
        return (
            settings.alignment_weight * losses.alignment
            + settings.margin_weight * losses.margin
            + settings.consistency_weight * losses.consistency
        )

    def finish(self, folder: Place) -> dict[str, Any]:
        (folder / WEIGHTS).write_tensors(self.adapters.state_dict())
        rows = self._phases_of(self.held_out)
        images, texts = self.images[self.owners[rows]], self.texts[rows]
        labels = (self.p_yes > self.p_no)[rows], self.natural[rows]
        untuned = report(100 * (images * texts).sum(-1), *labels)
        return {
            "backbone": self.settings.backbone,
            "phases": len(self.texts),
            "grounded_share": (self.p_yes > self.p_no).float().mean().item(),
            **report(self.adapters.reward(images, texts), *labels),
            "untuned_auroc": untuned["auroc"],
            "untuned_tau": untuned["tau"],
        }

    def _phases_of(self, images: Tensor) -> Tensor:
        return torch.isin(self.owners, images.to(self.owners.device)).nonzero()[:, 0]
