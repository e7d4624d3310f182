"""The paper's two sparse autoencoders: TopK (SAVE, equations 1 and 2), and plain ReLU."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from unmirage.sae.sparse import Encode, decode
from unmirage.storage import Place

CHUNK = 4096
"""Rows to encode at a time, where all of them could take gigabytes."""
_JITTER = 0.43


class Codes(NamedTuple):
    values: Tensor
    """[n, k] At least 0."""
    indices: Tensor
    """[n, k]"""

    def of(self, feature: int) -> Tensor:
        """[n] One latent's activation."""
        return (self.values * (self.indices == feature)).sum(1)

    def firings(self, latents: int) -> Tensor:
        """[latents] The rows on which each latent is active."""
        counts = torch.zeros(latents, dtype=torch.long, device=self.values.device)
        return counts.index_add_(0, self.indices.flatten(), (self.values > 0).flatten().long())


class Sae(nn.Module):
    """Takes and returns raw residuals: the scale that it works at is part of its state."""

    scale: Tensor
    median_norm: Tensor
    """Of the residuals that it learnt from. Infinite where that is not known."""

    def __init__(self, width: int, latents: int, k: int) -> None:
        super().__init__()
        self.width, self.latents, self.k = width, latents, min(k, latents)
        self.W_enc = nn.Parameter(torch.empty(latents, width))
        self.b_enc = nn.Parameter(torch.zeros(latents))
        self.W_dec = nn.Parameter(torch.empty(latents, width))
        self.b_dec = nn.Parameter(torch.zeros(width))
        self.register_buffer("scale", torch.tensor(1.0))
        self.register_buffer("median_norm", torch.tensor(torch.inf))

    @staticmethod
    def blank(width: int, latents: int, k: int) -> "Sae":
        """A k of 0 means ReLU."""
        return (Sae if k else ReluSae)(width, latents, k)

    @staticmethod
    @torch.no_grad()
    def around(x: Tensor, latents: int, k: int, random: torch.Generator) -> "Sae":
        """A new SAE, centred on the residuals `x` [n, d] and scaled to give them unit variance."""
        sae = Sae.blank(x.shape[1], latents, k).to(x.device)
        sae.median_norm.copy_(x.norm(dim=1).median())
        sae.scale.copy_(x.var(dim=0, correction=0).mean().clamp(min=1e-12).rsqrt())
        sae.b_dec.copy_(sae.scale * x.mean(dim=0))
        # Each latent starts near a token, with the strong directions that all tokens share damped.
        centred = sae._centred(x)
        powers, axes = torch.linalg.eigh(centred.T @ centred)
        damping = powers.clamp(min=1e-12 + 1e-6 * powers[-1].abs()) ** -0.125
        damped = normalize(centred @ (axes * damping @ axes.T))
        tokens = torch.randperm(max(latents, len(x)), generator=random)[:latents] % len(x)
        noise = normalize(torch.randn(sae.W_dec.shape, generator=random).to(x.device))
        sae.W_dec.copy_(normalize(damped[tokens] + _JITTER * noise))
        sae.W_enc.copy_(sae.W_dec)
        # The active directions overlap, so their plain sum overshoots: fit its length.
        some = x[:512]
        target, guess = sae._centred(some), sae._centred(sae(some))
        sae.W_enc.mul_((target * guess).sum() / guess.square().sum().clamp(min=1e-12))
        return sae

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(self.encode(x))

    def encode(self, x: Tensor) -> Codes:
        values, indices = Encode.apply(self.scale * x, self.b_dec, self.W_enc, self.b_enc, self.k)
        return Codes(values.relu(), indices)

    def decode(self, codes: Codes) -> Tensor:
        return (decode(self.W_dec, codes.indices, codes.values) + self.b_dec) / self.scale

    def clamp(self, x: Tensor, features: list[int], values: Tensor) -> Tensor:
        """Equations 10 to 13: the reconstruction, with `features` set before the top k."""
        scores = linear(self._centred(x), self.W_enc, self.b_enc).relu()
        scores[:, features] = values
        return self.decode(self._select(scores))

    def revive(self, x: Tensor, dead: Tensor) -> Tensor:
        """What the best of the latents `dead` make of `x`, for the AuxK loss.

        It stands for the error of `decode`, so the decoder's bias is not added again.
        """
        weights, k = (self.W_enc[dead], self.b_enc[dead]), min(len(dead), self.k)
        values, indices = Encode.apply(self.scale * x, self.b_dec, *weights, k)
        return decode(self.W_dec[dead], indices, values) / self.scale

    def direction(self, feature: int) -> Tensor:
        return normalize(self.W_dec[feature].detach(), dim=0)

    def save(self, place: Place) -> None:
        place.write_tensors({**self.state_dict(), "k": torch.tensor(self.k)})

    @staticmethod
    def load(place: Place) -> "Sae":
        tensors = place.read_tensors()
        return Sae.holding(int(tensors.pop("k")), **tensors)

    @staticmethod
    def holding(k: int, **tensors: Tensor) -> "Sae":
        latents, width = tensors["W_dec"].shape
        sae = Sae.blank(width, latents, k)
        sae.load_state_dict(sae.state_dict() | tensors)
        return sae.requires_grad_(False)

    def _centred(self, x: Tensor) -> Tensor:
        return self.scale * x - self.b_dec

    def _select(self, scores: Tensor) -> Codes:
        return Codes(*scores.topk(self.k, sorted=False))


class ReluSae(Sae):
    """Its codes list every latent, and a penalty in the loss keeps most of them at 0."""

    def encode(self, x: Tensor) -> Codes:
        return self._select(linear(self._centred(x), self.W_enc, self.b_enc).relu())

    def decode(self, codes: Codes) -> Tensor:
        return (codes.values @ self.W_dec + self.b_dec) / self.scale

    def _select(self, scores: Tensor) -> Codes:
        return Codes(scores, torch.arange(self.latents, device=scores.device).expand_as(scores))


def sae_file(folder: Place, layer: int) -> Place:
    return folder / f"layer-{layer}.safetensors"
