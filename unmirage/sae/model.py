"""The TopK sparse autoencoder (SAVE, equations 1 and 2)."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from unmirage.sae.sparse import Decode, Encode
from unmirage.storage import Place


class Codes(NamedTuple):
    values: Tensor
    """[n, k] At least 0."""
    indices: Tensor
    """[n, k]"""


class Sae(nn.Module):
    """Takes and returns raw residuals: the scale that it works at is part of its state."""

    scale: Tensor
    median_norm: Tensor

    def __init__(self, width: int, latents: int, k: int) -> None:
        super().__init__()
        self.k = min(k, latents)
        self.W_enc = nn.Parameter(torch.empty(latents, width))
        self.b_enc = nn.Parameter(torch.zeros(latents))
        self.W_dec = nn.Parameter(torch.empty(latents, width))
        self.b_dec = nn.Parameter(torch.zeros(width))
        self.register_buffer("scale", torch.tensor(1.0))
        self.register_buffer("median_norm", torch.tensor(1.0))

    @classmethod
    def around(cls, x: Tensor, latents: int, k: int, random: torch.Generator) -> Self:
        """A new SAE, centred on the residuals `x` [n, d] and scaled to give them unit norm."""
        sae = cls(x.shape[1], latents, k)
        with torch.no_grad():
            sae.median_norm.copy_(x.norm(dim=1).median())
            sae.scale.copy_(x.var(dim=0, correction=0).sum().clamp(min=1e-12).rsqrt())
            sae.b_dec.copy_(sae.scale * x.mean(dim=0))
            sae.W_dec.copy_(normalize(torch.randn(sae.W_dec.shape, generator=random)))
            sae.W_enc.copy_(sae.W_dec)
            # The k directions overlap, so their plain sum overshoots: fit its length.
            target, guess = sae._centred(x), sae._centred(sae.decode(sae.encode(x)))
            sae.W_enc.mul_((target * guess).sum() / guess.square().sum().clamp(min=1e-12))
        return sae

    def encode(self, x: Tensor) -> Codes:
        values, indices = Encode.apply(self._centred(x), self.W_enc, self.b_enc, self.k)
        return Codes(values.relu(), indices)

    def decode(self, codes: Codes) -> Tensor:
        return (Decode.apply(self.W_dec, codes.indices, codes.values) + self.b_dec) / self.scale

    def revive(self, x: Tensor, dead: Tensor) -> Tensor:
        """What the best of the latents `dead` make of `x`, for the AuxK loss.

        It stands for the error of `decode`, so the decoder's bias is not added again.
        """
        scores = linear(self._centred(x), self.W_enc[dead], self.b_enc[dead])
        values, indices = scores.topk(min(len(dead), x.shape[1] // 2), sorted=False)
        return torch.zeros_like(scores).scatter(1, indices, values) @ self.W_dec[dead] / self.scale

    def direction(self, feature: int) -> Tensor:
        return normalize(self.W_dec[feature].detach(), dim=0)

    def save(self, place: Place) -> None:
        place.write_tensors({**self.state_dict(), "k": torch.tensor(self.k)})

    @classmethod
    def load(cls, place: Place) -> Self:
        tensors = place.read_tensors()
        latents, width = tensors["W_dec"].shape
        sae = cls(width, latents, int(tensors.pop("k")))
        sae.load_state_dict(tensors)
        return sae.requires_grad_(False)

    def _centred(self, x: Tensor) -> Tensor:
        return self.scale * x - self.b_dec


def sae_file(folder: Place, layer: int) -> Place:
    return folder / f"layer-{layer}.safetensors"
