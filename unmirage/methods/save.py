"""SAVE: steer the residual stream along a visual understanding feature (arXiv 2512.07730)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unmirage.engine.feeds import Edit
from unmirage.engine.method import Editing, Method
from unmirage.methods.kit import Kit
from unmirage.settings import Settings


@dataclass(frozen=True)
class Save(Settings):
    layer: int
    alpha: float
    """The strength, as a share of the layer's median norm."""
    feature: int | None = None
    """By default the one with the best separation score."""
    generated: bool = False
    """Steer generated tokens too. The paper steers the prompt alone."""
    random_seed: int | None = None
    """The control: a random direction in the feature's place."""

    def build(self, kit: Kit) -> Method:
        ranking = kit.ranking(self.layer)
        feature = ranking.grounded[0] if self.feature is None else self.feature
        direction = kit.direction(self.layer, feature)
        if self.random_seed is not None:
            random = torch.Generator().manual_seed(self.random_seed)
            direction = normalize(torch.randn(direction.shape, generator=random), dim=0)
        shift = self.alpha * ranking.median_norm * direction
        return steer(self.layer, shift.to(kit.engine.device), self.generated)


def steer(layer: int, shift: Tensor, generated: bool = False) -> Method:
    """Equation 9: adds `shift` [d] to the output of block `layer`."""
    return Method((Editing(Edit("residual", (layer,), shift[None], torch.add, generated)),))
