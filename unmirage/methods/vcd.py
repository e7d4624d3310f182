"""VCD: contrast the logits with those for a noised image (arXiv 2311.16922)."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unmirage.engine.method import Method, Part, Step
from unmirage.engine.scene import Branch
from unmirage.engine.views import CLEAN
from unmirage.methods.kit import Kit
from unmirage.settings import Settings


def contrast(logits: Tensor, other: Tensor | None, alpha: float, cutoff: float) -> Tensor:
    """(1 + α) z - α z', among the tokens at least `cutoff` times as likely as the likeliest."""
    assert other is not None
    implausible = logits < logits.max() + math.log(cutoff)
    return (logits + alpha * (logits - other)).masked_fill(implausible, -torch.inf)


@dataclass(frozen=True)
class Vcd(Part, Settings):
    alpha: float = 1.0
    cutoff: float = 0.1
    diffusion_step: int = 500

    def build(self, kit: Kit) -> Method:
        return Method((self,))

    def contrast(self, branch: Branch) -> Branch:
        return replace(
            branch, view=replace(branch.view or CLEAN, diffusion_step=self.diffusion_step)
        )

    async def adjust(self, logits: Tensor, step: Step) -> Tensor:
        return contrast(logits, step.contrast, self.alpha, self.cutoff)
