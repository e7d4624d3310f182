"""Fits one SAE for each recorded layer, all from one stream of batches."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from unmirage.hardware import mixed_precision
from unmirage.sae.model import CHUNK, Codes, Sae, sae_file
from unmirage.settings import SaeSettings
from unmirage.storage import Place
from unmirage.training import WARM_UP, Learner, Team

CALIBRATION_ROWS = 8192


class Residuals(Protocol):
    """Where an SAE's tokens come from. Each is [layers, d]."""

    rows: int
    """In an epoch."""

    def calibration(self, seed: int, device: torch.device) -> Tensor:
        """A sample, for the centre and the scale."""

    def batches(
        self, size: int, seed: int, position: Tensor, device: torch.device
    ) -> Iterator[Tensor]:
        """Without end, from `position` [3] on, which is kept pointing at the next batch."""

    def held_out(self) -> Tensor: ...


class SaeLearner(Learner[Tensor]):
    """A batch is [tokens, layers, d]."""

    idle: Tensor
    """[layers, latents] Tokens since each latent last fired."""

    def __init__(
        self,
        data: Residuals,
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
        # A short run would end before any latent had been idle for long enough to be revived.
        self.dead_after = min(settings.dead_after, self.steps * self.batch_size // 16)

        first = data.calibration(seed, device).float()
        latents, random = settings.expansion * first.shape[2], torch.Generator().manual_seed(seed)
        k = settings.k if settings.kind == "topk" else 0
        self.saes = [Sae.around(x, latents, k, random) for x in first.unbind(1)]
        self.registered = nn.ModuleList(self.saes)
        self.register_buffer("idle", torch.zeros(len(layers), latents, dtype=torch.long))
        self.to(device)
        self.position: Tensor
        self.register_buffer("position", torch.zeros(3, dtype=torch.long))

    def batches(self, start: int) -> Iterator[Tensor]:
        batches = self.data.batches(self.batch_size, self.seed, self.position, self.idle.device)
        return islice(batches, self.steps - start)

    def loss(self, batch: Tensor, team: Team) -> Tensor:
        """The squared error as a share of the variance, plus the loss that shapes the codes."""
        rows = team.share(batch).float()
        total = rows.new_zeros(())
        for layer, sae, idle, x in zip(
            self.layers, self.saes, self.idle, rows.unbind(1), strict=True
        ):
            with mixed_precision(x.device, self.settings.dtype):
                codes = sae.encode(x)
                error = x - sae.decode(codes)
                shaping = self._auxk(sae, idle, x, error) if sae.k else self._sparsity(sae, codes)
            squared = error.square().sum() * sae.scale**2 / sae.width
            total = total + (squared + shaping) / len(batch)

            fired = team.sum(codes.firings(sae.latents))
            idle.add_(len(batch)).mul_(fired == 0)
            self.gauges[f"fvu/layer {layer}"] = squared.detach() / max(1, len(x))
            self.gauges[f"l0/layer {layer}"] = fired.sum() / len(batch)
            self.gauges[f"dead/layer {layer}"] = (idle >= self.dead_after).float().mean()
        return total

    def _auxk(self, sae: Sae, idle: Tensor, x: Tensor, error: Tensor) -> Tensor:
        """Gao et al.: dead latents learn what the live ones miss."""
        if not (self.settings.auxk_weight and len(dead := (idle >= self.dead_after).nonzero())):
            return x.new_zeros(())
        missed = error.detach() - sae.revive(x, dead[:, 0])
        return self.settings.auxk_weight * missed.square().sum() * sae.scale**2 / sae.width

    def _sparsity(self, sae: Sae, codes: Codes) -> Tensor:
        weight = self.settings.sparsity * min(1, self.step / (WARM_UP * self.steps))
        return weight / sae.width * codes.values.sum(dtype=torch.float32)

    def constrain(self) -> None:
        for sae, idle in zip(self.saes, self.idle, strict=True):
            sae.W_dec.div_(sae.W_dec.norm(dim=1, keepdim=True))
            if sae.k:  # AuxK gives an idle latent something to do, and this gets it into the top k
                lift = self.settings.lift * self.learning_rate * sae.width**0.5
                sae.b_enc.add_(idle >= self.dead_after // 2, alpha=lift)

    @torch.no_grad()
    def finish(self, folder: Place) -> dict[str, Any]:
        held_out = self.data.held_out().to(self.idle.device, torch.float32)
        measured = {}
        for layer, sae, x in zip(self.layers, self.saes, held_out.unbind(1), strict=True):
            sae.save(sae_file(folder, layer))
            measured[str(layer)] = measure(sae, x)
        return {"tokens": self.data.rows, "held_out_tokens": len(held_out), "layers": measured}


@torch.no_grad()
def measure(sae: Sae, x: Tensor) -> dict[str, float]:
    """The fraction of variance unexplained, the latents active on a token, and the share never."""
    squared, fired = x.new_zeros(()), x.new_zeros(sae.latents)
    for part in x.split(CHUNK):
        codes = sae.encode(part)
        squared += (part - sae.decode(codes)).square().sum()
        fired += codes.firings(sae.latents)
    return {
        "fvu": (squared / (x - x.mean(0)).square().sum()).item(),
        "l0": fired.sum().item() / len(x),
        "dead": (fired == 0).float().mean().item(),
    }
