"""VISTA: steer along what the image adds, and blend in earlier layers (arXiv 2502.03628)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from unmirage.engine.feeds import Edit
from unmirage.engine.method import Method, Part, Step
from unmirage.engine.scene import Branch, Scene
from unmirage.methods.formulas import scaled_layers, turn
from unmirage.methods.kit import Kit
from unmirage.settings import Settings


@dataclass(frozen=True)
class Vista(Settings):
    alpha: float = 0.17
    """λ. Its authors take 0.17 for captions and 0.01 for POPE."""
    blend: float = 0.3
    """The earlier layers' share of the logits."""
    norm: bool = False
    """Read those layers through the final norm, for a model whose residuals are large."""
    first_layer: int = 25
    last_layer: int = 30

    def build(self, kit: Kit) -> Method:
        layers = scaled_layers((self.first_layer, self.last_layer), kit.engine.depth)
        return Method((_Steering(self, layers),))

    def steer(self, x: Tensor, direction: Tensor) -> Tensor:
        opposed = (-cosine_similarity(x, direction, dim=-1)).clamp(min=0)[:, None]
        return turn(x, self.alpha * (1 + opposed) * direction)


@dataclass(frozen=True)
class _Steering(Part):
    settings: Vista
    layers: tuple[int, ...]

    @property
    def taps(self) -> tuple[int, ...]:
        return self.layers

    async def prepare(self, scene: Scene, branch: Branch) -> Branch:
        blind = await scene.last_states(replace(branch, view=None))
        directions = normalize(await scene.last_states(branch) - blind, dim=-1)
        edit = Edit("mlp", tuple(range(len(directions))), directions, self.settings.steer)
        return replace(branch, edits=(*branch.edits, edit))

    async def adjust(self, logits: Tensor, step: Step) -> Tensor:
        # The head is linear, so the mean of the layers' logits is the logits of their mean.
        mean = torch.stack([step.taps[layer] for layer in self.layers]).mean(dim=0, keepdim=True)
        (early,) = await step.scene.engine.unembed(mean, self.settings.norm)
        return (1 - self.settings.blend) * logits + self.settings.blend * early
