"""VCD: contrast the logits with those for a noised image (arXiv 2311.16922)."""

from dataclasses import dataclass, replace

from torch import Tensor

from unmirage.engine.method import Method, Part, Step
from unmirage.engine.scene import Branch
from unmirage.engine.views import CLEAN
from unmirage.methods.formulas import contrast
from unmirage.methods.kit import Kit
from unmirage.settings import Settings


@dataclass(frozen=True)
class Vcd(Part, Settings):
    alpha: float = 1.0
    cutoff: float = 0.1
    diffusion_step: int = 500

    def __post_init__(self) -> None:
        self.require_between(0, 1, "cutoff")
        self.require_between(0, 999, "diffusion_step")

    def build(self, kit: Kit) -> Method:
        return Method((self,))

    def contrast(self, branch: Branch) -> Branch:
        view = replace(branch.view or CLEAN, diffusion_step=self.diffusion_step)
        return replace(branch, view=view)

    async def adjust(self, logits: Tensor, step: Step) -> Tensor:
        return contrast(logits, step.contrast, self.alpha, self.cutoff)
