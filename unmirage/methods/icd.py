"""ICD: contrast the logits with those under a disturbing instruction (arXiv 2403.18715)."""

from dataclasses import dataclass, replace

from torch import Tensor

from unmirage.engine.method import Method, Part, Step
from unmirage.engine.scene import Branch
from unmirage.methods.formulas import contrast
from unmirage.methods.kit import Kit
from unmirage.settings import Settings


@dataclass(frozen=True)
class Icd(Part, Settings):
    alpha: float = 1.0
    cutoff: float = 0.1
    role: str = (
        "You are a confused objects detector "
        "to provide a fuzzy overview or impression of the image."
    )
    """The method's own wording, put before the question."""

    def __post_init__(self) -> None:
        self.require_between(0, 1, "cutoff")

    def build(self, kit: Kit) -> Method:
        return Method((self,))

    def contrast(self, branch: Branch) -> Branch:
        return replace(branch, text=f"{self.role} {branch.text}")

    async def adjust(self, logits: Tensor, step: Step) -> Tensor:
        return contrast(logits, step.contrast, self.alpha, self.cutoff)
