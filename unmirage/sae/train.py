"""Fits one SAE for each recorded layer, all from one stream of batches."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from unmirage.sae.model import Sae, sae_file
from unmirage.sae.shards import Activations
from unmirage.settings import SaeSettings
from unmirage.storage import Place
from unmirage.training import Learner, Team

_CALIBRATION_ROWS = 8192


class SaeLearner(Learner[Tensor]):
    """A batch is [tokens, layers, d]."""

    idle: Tensor
    """[layers, latents] Tokens since each latent last fired."""

    def __init__(
        self,
        data: Activations,
        layers: Sequence[int],
        settings: SaeSettings,
        seed: int,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.data, self.layers, self.settings, self.seed = data, layers, settings, seed
        self.batch_size = min(settings.batch_size, data.rows)
        self.steps = math.ceil(settings.epochs * data.rows / self.batch_size)
        self.learning_rate = settings.learning_rate or min(3e-3, 0.04 / self.steps**0.5)

        first = next(data.batches(min(_CALIBRATION_ROWS, data.rows), seed)).float()
        latents, random = settings.expansion * first.shape[2], torch.Generator().manual_seed(seed)
        self.saes = [Sae.around(x, latents, settings.k, random) for x in first.unbind(1)]
        self.registered = nn.ModuleList(self.saes)
        self.register_buffer("idle", torch.zeros(len(layers), latents, dtype=torch.long))
        self.to(device)

    def batches(self, start: int) -> Iterator[Tensor]:
        return islice(self.data.batches(self.batch_size, self.seed), start, self.steps)

    def loss(self, batch: Tensor, team: Team) -> Tensor:
        """The squared error as a share of the variance, plus the AuxK loss of Gao et al."""
        rows = team.share(batch).to(self.idle.device, torch.float32)
        total = rows.new_zeros(())
        for sae, idle, x in zip(self.saes, self.idle, rows.unbind(1), strict=True):
            codes = sae.encode(x)
            error = x - sae.decode(codes)
            squared = error.square().sum()
            if len(dead := (idle >= self.settings.dead_after).nonzero()[:, 0]):
                missed = error.detach() - sae.revive(x, dead)
                squared = squared + self.settings.auxk_weight * missed.square().sum()
            total = total + squared * sae.scale**2 / len(batch)

            fired = torch.zeros_like(idle).index_add_(
                0, codes.indices.flatten(), (codes.values > 0).flatten().long()
            )
            idle.add_(len(batch)).mul_(team.sum(fired) == 0)
        return total

    def constrain(self) -> None:
        for sae in self.saes:
            sae.W_dec.div_(sae.W_dec.norm(dim=1, keepdim=True))

    @torch.no_grad()
    def finish(self, folder: Place) -> dict[str, Any]:
        held_out = self.data.held_out().to(self.idle.device, torch.float32)
        measured = {}
        for layer, sae, x in zip(self.layers, self.saes, held_out.unbind(1), strict=True):
            sae.save(sae_file(folder, layer))
            measured[str(layer)] = measure(sae, x)
        return {"tokens": self.data.rows, "held_out_tokens": len(held_out), "layers": measured}


def measure(sae: Sae, x: Tensor) -> dict[str, float]:
    """The fraction of variance unexplained, the latents active on a token, and the share never."""
    codes = sae.encode(x)
    active = codes.values > 0
    return {
        "fvu": ((x - sae.decode(codes)).square().sum() / (x - x.mean(0)).square().sum()).item(),
        "l0": active.sum(1).float().mean().item(),
        "dead": 1 - len(codes.indices[active].unique()) / len(sae.W_dec),
    }
