"""The trained part of the CLIP reward."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

WEIGHTS = "adapters.safetensors"


class Adapters(nn.Module):
    """What training changes. At zero, they give untuned CLIP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.image = nn.Parameter(torch.zeros(width, width))
        self.text = nn.Parameter(torch.zeros(width, width))

    def forward(self, images: Tensor, texts: Tensor) -> tuple[Tensor, Tensor]:
        """From pairs of embeddings [n, d] to their cosines [n] and the adapted texts [n, d]."""
        images = normalize(images + images @ self.image, dim=-1)
        texts = normalize(texts + texts @ self.text, dim=-1)
        return (images * texts).sum(-1), texts

    def reward(self, images: Tensor, texts: Tensor) -> Tensor:
        return 100 * self(images, texts)[0].detach()
