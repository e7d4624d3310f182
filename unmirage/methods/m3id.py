"""M3ID: contrast with the text alone, more as the image recedes (arXiv 2403.14003)."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from unmirage.engine.method import Method, Part, Step
from unmirage.engine.scene import Branch
from unmirage.methods.formulas import contrast
from unmirage.methods.kit import Kit
from unmirage.settings import Settings

_SATURATED = 30.0
"""Past this exponent the contrast alone picks the token, and a larger one would overflow."""


@dataclass(frozen=True)
class M3id(Part, Settings):
    decay: float = 0.02
    """λ: how fast the model is taken to forget the image."""
    cutoff: float = 0.1

    def __post_init__(self) -> None:
        self.require_between(0, 1, "cutoff")

    def build(self, kit: Kit) -> Method:
        return Method((self,))

    def contrast(self, branch: Branch) -> Branch:
        return replace(branch, view=None)

    async def adjust(self, logits: Tensor, step: Step) -> Tensor:
        weight = math.expm1(min(self.decay * step.index, _SATURATED))  # (1 - γ) / γ
        return contrast(logits, step.contrast, weight, self.cutoff)
