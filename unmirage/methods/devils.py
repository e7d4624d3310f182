"""Devils: lift the middle layers' attention to the image where heads agree (arXiv 2411.16724)."""

from dataclasses import dataclass

from torch import Tensor

from unmirage.engine.feeds import ScoreEdit
from unmirage.engine.method import Editing, Method
from unmirage.methods.formulas import scaled_layers
from unmirage.methods.kit import Kit
from unmirage.settings import Settings


@dataclass(frozen=True)
class Devils(Settings):
    alpha: float = 0.5
    first_layer: int = 5
    last_layer: int = 18

    def build(self, kit: Kit) -> Method:
        layers = scaled_layers((self.first_layer, self.last_layer), kit.engine.depth)
        return Method((Editing(ScoreEdit(layers, self.lift)),))

    def lift(self, scores: Tensor, on_image: Tensor) -> Tensor:
        lifted = scores + self.alpha * scores.abs().mean(dim=1, keepdim=True)
        return lifted.where(on_image, scores)
