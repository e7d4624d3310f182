"""DeCo: add the logits of the earlier layer that is surest of a candidate (arXiv 2410.11779)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unmirage.engine.method import Method, Part, Step
from unmirage.methods.formulas import scaled_layers
from unmirage.methods.kit import Kit
from unmirage.settings import Settings


@dataclass(frozen=True)
class Deco(Settings):
    alpha: float = 0.6
    top_k: int = 20
    top_p: float = 0.9
    first_layer: int = 20
    last_layer: int = 28

    def __post_init__(self) -> None:
        self.require_positive("top_k", "top_p")

    def build(self, kit: Kit) -> Method:
        layers = scaled_layers((self.first_layer, self.last_layer), kit.engine.depth)
        return Method((_Correction(self, layers),))


@dataclass(frozen=True)
class _Correction(Part):
    settings: Deco
    layers: tuple[int, ...]

    @property
    def taps(self) -> tuple[int, ...]:
        return self.layers

    async def adjust(self, logits: Tensor, step: Step) -> Tensor:
        settings = self.settings
        likely, tokens = logits.softmax(-1).topk(min(settings.top_k, len(logits)))
        outside = likely.cumsum(0) - likely >= settings.top_p

        states = torch.stack([step.taps[layer] for layer in self.layers])
        early = await step.scene.engine.unembed(states, norm=True)
        surest = early.softmax(-1)[:, tokens].masked_fill(outside, 0).amax(dim=1)
        confidence, layer = surest.max(dim=0, keepdim=True)

        corrected = logits[tokens] + settings.alpha * confidence * early[layer, tokens]
        forbidden = torch.full_like(logits, -torch.inf)
        return forbidden.scatter(0, tokens, corrected.masked_fill(outside, -torch.inf))
